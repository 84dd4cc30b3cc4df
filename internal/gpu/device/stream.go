package device

import (
	"cmp"
	goruntime "runtime"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// AfterStream calls done once the work that is now on one of the application's streams has finished. done runs under
// the same rules as [Batch.Done], and is not called if AfterStream returns an error. A stream that is capturing gives
// [ErrCapturing].
func (d *Device) AfterStream(stream gpu.Stream, done func(error)) error {
	return d.callOnThisThread(func() error {
		if err := d.refuseCapturing(stream); err != nil {
			return err
		}
		return d.followStream(stream, applicationQueue, done)
	})
}

// followStream records an event on the stream, and has the worker poll it. The context must be current.
func (d *Device) followStream(stream gpu.Stream, q queue, done func(error)) error {
	event, err := d.cuda.CreateEvent()
	if err != nil {
		return err
	}
	err = d.cuda.RecordEvent(event, cuda.Handle(stream))
	if err == nil {
		b := &Batch{Done: done}
		b.job = job{batch: b, queue: q, stream: cuda.Handle(stream), event: event}
		if d.enqueue(&b.job) {
			return nil
		}
		err = errClosed
	}
	_ = d.cuda.DestroyEvent(event) // The first error is the more useful one.
	return err
}

// Run calls f on a locked thread, with the context current and a stream that nothing else uses. However f ends,
// Run then calls wait, which must not return before the stream's work has finished. f is the application's code,
// so Run does not change the thread's capture mode. If f leaves the stream capturing, Run returns [ErrCapturing].
func (d *Device) Run(f, wait func(gpu.Stream)) (err error) {
	if err := d.retain(); err != nil {
		return withOrdinal(d.ordinal, err)
	}
	defer d.contextUsers.Done()
	stream, err := d.borrowStream()
	if err != nil {
		return d.callError(err)
	}
	defer func() {
		wait(gpu.Stream(stream))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.spareStreams = append(d.spareStreams, stream)
	}()
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	if err := d.tracked(func() error { return d.cuda.PushContext(d.context) }); err != nil {
		return d.callError(err)
	}
	running := &d.health.queues[applicationQueue]
	running.submitted.Add(1)
	defer func() {
		running.finished.Add(1)
		err = withOrdinal(d.ordinal, cmp.Or(d.endForgottenCapture(stream), d.cuda.PopContext()))
	}()
	f(gpu.Stream(stream))
	return nil
}

// RunOwn is like Run, for Sluice's own calls, and uses relaxed capture mode. f must leave no work on the stream.
func (d *Device) RunOwn(f func(gpu.Stream)) error {
	return d.Relaxed(func() error { return d.Run(f, func(gpu.Stream) {}) })
}

func (d *Device) borrowStream() (stream cuda.Handle, err error) {
	d.mu.Lock()
	if last := len(d.spareStreams) - 1; last >= 0 {
		stream, d.spareStreams = d.spareStreams[last], d.spareStreams[:last]
	}
	d.mu.Unlock()
	if stream == 0 {
		err = d.inContext(func() (err error) {
			stream, err = d.cuda.CreateStream(false)
			return err
		})
	}
	return stream, err
}

// RawCopy calls cuMemcpyAsync the given number of times, and waits for the copies in the driver. It is the
// baseline with which "sluice doctor" compares Sluice's own copies.
func (d *Device) RawCopy(dst, src gpu.Pointer, bytes int64, times int) error {
	var copyErr, waitErr error
	err := d.RunOwn(func(stream gpu.Stream) {
		for i := 0; i < times && copyErr == nil; i++ {
			copyErr = d.cuda.Copy(dst, src, bytes, cuda.Handle(stream))
		}
		waitErr = d.cuda.Synchronize(cuda.Handle(stream))
	})
	return cmp.Or(err, withOrdinal(d.ordinal, cmp.Or(copyErr, waitErr)))
}
