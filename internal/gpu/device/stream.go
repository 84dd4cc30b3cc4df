package device

import (
	"cmp"
	goruntime "runtime"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// Follow calls done, as a batch's Done is called, once the work that is on one of the
// application's streams now has finished. After an error it does not. A stream that is
// capturing gives [wiring.ErrCapturing].
func (d *Device) Follow(stream gpu.Stream, done func(error)) error {
	return d.callHere(func() error {
		if err := d.refuseCapturing(stream); err != nil {
			return err
		}
		return d.follow(stream, applicationQueue, done)
	})
}

// follow needs the context.
func (d *Device) follow(stream gpu.Stream, q queue, done func(error)) error {
	event, err := d.cuda.CreateEvent()
	if err != nil {
		return err
	}
	if err = d.cuda.RecordEvent(event, cuda.Handle(stream)); err == nil {
		b := &Batch{Done: done}
		b.job = job{batch: b, queue: q, stream: cuda.Handle(stream), event: event}
		if d.health.queues[q].given.Add(1); d.inbox.put(&b.job) {
			return nil
		}
		d.health.queues[q].finished.Add(1)
		err = errClosed
	}
	_ = d.cuda.DestroyEvent(event) // The first error says more.
	return err
}

// Run calls f on a locked thread, with the context current and a stream that nothing
// else uses. However f ends, Run then calls settle, which must not return before the
// stream's work has finished. f is the application's code, so the thread's capture mode
// stays as it is. If f leaves the stream capturing, that gives [wiring.ErrCapturing].
func (d *Device) Run(f, settle func(gpu.Stream)) (err error) {
	if err := d.admit(); err != nil {
		return onDevice(d.ordinal, err)
	}
	defer d.helpers.Done()
	stream, err := d.borrowStream()
	if err != nil {
		return d.explain(err)
	}
	defer func() {
		settle(gpu.Stream(stream))
		d.mu.Lock()
		defer d.mu.Unlock()
		d.spareStreams = append(d.spareStreams, stream)
	}()
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	if err := d.marked(func() error { return d.cuda.PushContext(d.context) }); err != nil {
		return d.explain(err)
	}
	running := &d.health.queues[applicationQueue]
	running.given.Add(1)
	defer func() {
		running.finished.Add(1)
		err = onDevice(d.ordinal, cmp.Or(d.endForgottenCapture(stream), d.cuda.PopContext()))
	}()
	f(gpu.Stream(stream))
	return nil
}

// RunOwn is Run for Sluice's own calls, which it makes in relaxed capture mode. f must
// leave no work on the stream.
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

// RawCopy makes some calls of cuMemcpyAsync and waits for them in the driver. It is the
// yardstick that Sluice's own copies are measured against.
func (d *Device) RawCopy(dst, src gpu.Pointer, bytes int64, times int) error {
	var copyErr, waitErr error
	err := d.RunOwn(func(stream gpu.Stream) {
		for i := 0; i < times && copyErr == nil; i++ {
			copyErr = d.cuda.Copy(dst, src, bytes, cuda.Handle(stream))
		}
		waitErr = d.cuda.Synchronize(cuda.Handle(stream))
	})
	return cmp.Or(err, onDevice(d.ordinal, cmp.Or(copyErr, waitErr)))
}
