package device

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// groupBytes is how much in small batches shares one event.
const groupBytes = 128 << 10

// A worker is the state of a device's goroutine. Nothing else touches it, so
// it has no lock.
type worker struct {
	*Device
	// severalGPUs is set if the process has others, whose kernels may read this one's memory.
	severalGPUs bool
	// relaxed and current say that setUp has changed the thread's capture mode, and its context.
	relaxed, current bool
	modeBefore       cuda.CaptureMode
	// lanes has our own streams, by queue, and then those of the application's that
	// are being followed.
	lanes       []*lane
	spareEvents []cuda.Handle // At most as many as groups were ever in flight.
	// drained is set once a fault has been seen, and our streams run nothing more.
	drained bool

	issuing queue
}

// A lane is a stream and the unfinished jobs on it, in order.
type lane struct {
	stream cuda.Handle
	jobs   jobList
	groups fifo.Queue[group]
	// The last openJobs jobs, with openBytes, are in no group yet.
	openJobs  int
	openBytes int64
}

// A group is some jobs, and the event that follows them.
type group struct {
	// event is 0 if there is nothing to wait for.
	event cuda.Handle
	jobs  int
	err   error
}

// setUp must be followed by tearDown on the same thread, even if it fails.
func (w *worker) setUp() (err error) {
	if w.info, err = w.cuda.Describe(w.ordinal); err != nil {
		return err
	}
	w.health.uuid.Store(&w.info.UUID)
	if w.rdma, err = w.cuda.DescribeRDMA(w.info.ID, w.severalGPUs); err != nil {
		return err
	}
	if w.modeBefore, err = w.cuda.RelaxCapture(); err != nil {
		return err
	}
	w.relaxed = true
	if w.context, err = w.cuda.RetainContext(w.info.ID); err != nil {
		return err
	}
	if err = w.cuda.PushContext(w.context); err != nil {
		return err
	}
	w.current = true
	for range ownQueues {
		// Other ranks wait for our copies, so those that need the GPU's cores go first.
		stream, err := w.cuda.CreateStream(true)
		if err != nil {
			return err
		}
		w.lanes = append(w.lanes, &lane{stream: stream})
	}
	return nil
}

// loop serves jobs until the inbox is closed and all of them have finished.
func (w *worker) loop() {
	wait := backoff{spin: w.options.Spin}
	marks := &w.health.queues[workerQueue]
	for {
		marks.given.Add(1)
		jobs, last := w.inbox.take()
		for !jobs.empty() {
			w.start(jobs.pop())
		}
		busy := false
		for _, l := range w.lanes {
			for w.seal(l); l.groups.Len() > 0 && w.reached(l.groups.At(0).event); wait.reset() {
				w.finish(l, l.groups.Pop())
			}
			busy = busy || !l.jobs.empty()
		}
		followed := slices.DeleteFunc(w.lanes[ownQueues:], func(l *lane) bool { return l.jobs.empty() })
		w.lanes = w.lanes[:int(ownQueues)+len(followed)]
		switch marks.finished.Add(1); {
		case busy:
			wait.pause(w.inbox.wake)
		case last:
			return
		case !wait.spins():
			<-w.inbox.wake
			wait.reset()
		}
	}
}

func (w *worker) start(j *job) {
	if j.queue == callQueue {
		w.flush(j)
		return
	}
	if j.queue >= ownQueues {
		w.follow(j)
		return
	}
	l, bytes := w.lanes[j.queue], int64(0)
	for i := range j.batch.Transfers {
		bytes += j.batch.Transfers[i].bytes()
	}
	if l.openBytes+bytes > groupBytes {
		w.seal(l)
	}
	l.jobs.push(j)
	l.openJobs, l.openBytes, w.issuing = l.openJobs+1, l.openBytes+bytes, j.queue
	for i := 0; i < len(j.batch.Transfers) && j.err == nil && w.health.broken.Load() == nil; i++ {
		t := &j.batch.Transfers[i]
		if j.err = t.validate(); j.err == nil && t.Width > 0 {
			j.err = w.issue(*t, l.stream)
		}
	}
	w.health.inspect(j.err)
}

func (w *worker) follow(j *job) {
	at := slices.IndexFunc(w.lanes[ownQueues:], func(l *lane) bool { return l.stream == j.stream })
	if at < 0 {
		at, w.lanes = len(w.lanes[ownQueues:]), append(w.lanes, &lane{stream: j.stream})
	}
	l := w.lanes[ownQueues:][at]
	l.jobs.push(j)
	l.groups.Push(group{event: j.event, jobs: 1})
}

// seal ends a lane's open group with an event. It does so after a failure too: the
// transfers before the failed one still run, and must have before their batch ends.
func (w *worker) seal(l *lane) {
	if l.openJobs == 0 {
		return
	}
	g := group{jobs: l.openJobs}
	if l.openJobs, l.openBytes = 0, 0; w.health.broken.Load() == nil {
		if g.event, g.err = w.recordEvent(l.stream); g.err != nil {
			// Without an event, only a blocking wait tells when the memory is
			// safe. If that fails too, the context is dead and runs nothing.
			w.health.fail(w.cuda.Synchronize(l.stream))
		}
	}
	l.groups.Push(g)
}

func (w *worker) recordEvent(stream cuda.Handle) (cuda.Handle, error) {
	if len(w.spareEvents) == 0 {
		event, err := w.cuda.CreateEvent()
		if err != nil {
			return 0, err
		}
		w.spareEvents = append(w.spareEvents, event)
	}
	last := len(w.spareEvents) - 1
	event := w.spareEvents[last]
	if err := w.cuda.RecordEvent(event, stream); err != nil {
		return 0, err
	}
	w.spareEvents = w.spareEvents[:last]
	return event, nil
}

// reached reports whether the driver has finished with what precedes an event.
func (w *worker) reached(event cuda.Handle) bool {
	if event == 0 || w.health.broken.Load() != nil {
		return true
	}
	reached, err := w.cuda.QueryEvent(event)
	// The failure may be that of any work in the context, so none can be trusted.
	w.health.fail(err)
	return reached || err != nil
}

func (w *worker) finish(l *lane, g group) {
	if w.health.broken.Load() != nil {
		g.err = w.drain()
	}
	if g.event != 0 && l.jobs.head.queue < ownQueues {
		w.spareEvents = append(w.spareEvents, g.event)
	} else if g.event != 0 {
		w.keep(w.cuda.DestroyEvent(g.event))
	}
	for range g.jobs {
		j := l.jobs.pop()
		w.complete(j, cmp.Or(g.err, j.err))
	}
}

func (w *worker) complete(j *job, err error) {
	b := j.batch
	w.health.queues[j.queue].finished.Add(1)
	*j = job{} // Before Done, which may submit b again.
	if isClosed(w.health.condemned) && err != nil {
		b.Done(w.health.verdict)
	} else {
		b.Done(onDevice(w.ordinal, err))
	}
}

// drain returns the fault, once nothing of ours is running. It gives the watchdog time
// to report it first: an application that sees a failure may exit at once.
func (w *worker) drain() error {
	if !w.drained {
		w.drained = true
		for _, l := range w.lanes[:ownQueues] {
			_ = w.cuda.Synchronize(l.stream) // Its error could only repeat the fault.
		}
		timer := time.NewTimer(w.options.VerdictTime)
		defer timer.Stop()
		select {
		case <-w.health.condemned:
		case <-w.closing:
		case <-timer.C:
		}
	}
	return *w.health.broken.Load()
}

// tearDown gives back all that the device holds, carrying on past failures.
func (w *worker) tearDown() {
	if w.current {
		w.releaseMemory()
		w.gates.release()
		for _, event := range w.spareEvents {
			w.keep(w.cuda.DestroyEvent(event))
		}
		for _, l := range w.lanes {
			w.spareStreams = append(w.spareStreams, l.stream)
		}
		for _, stream := range w.spareStreams {
			w.keep(w.cuda.DestroyStream(stream))
		}
		w.keep(w.cuda.PopContext()) // Other goroutines get this thread next.
	}
	if w.context != 0 {
		w.keep(w.cuda.ReleaseContext(w.info.ID))
	}
	if w.relaxed {
		w.keep(w.cuda.RestoreCapture(w.modeBefore))
	}
}
