package device

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// Small batches share one event, up to a total of groupBytes.
const groupBytes = 128 << 10

// A worker is the state of the goroutine that queues and polls a device's copies. No other goroutine accesses it,
// so it has no lock.
type worker struct {
	*Device
	// severalGPUs is set if the process sees other GPUs, whose kernels may read this one's memory.
	severalGPUs bool
	// relaxed is set once setUp has changed the thread's capture mode, and current once it has pushed the context.
	relaxed, current bool
	modeBefore       cuda.CaptureMode
	// streams holds our own streams, indexed by queue, and then the application's streams whose work we wait for.
	streams     []*streamState
	spareEvents []cuda.Handle // Bounded by the peak number of groups in flight.
	// drained is set once our streams have stopped after a sticky error.
	drained bool

	issuing queue // The queue of the job whose transfers are being issued.
}

// A streamState is a stream and its unfinished jobs, in order.
type streamState struct {
	stream cuda.Handle
	jobs   jobList
	groups fifo.Queue[group]
	// The last openJobs jobs, which move openBytes, are not in a group yet.
	openJobs  int
	openBytes int64
}

// A group is a run of consecutive jobs, and the event that was recorded after them.
type group struct {
	// event is 0 if there is nothing to wait for.
	event cuda.Handle
	jobs  int
	err   error
}

// setUp must be followed by tearDown on the same thread, even if it fails.
func (w *worker) setUp() (err error) {
	w.info, err = w.cuda.Describe(w.ordinal)
	if err != nil {
		return err
	}
	w.health.uuid.Store(&w.info.UUID)
	w.rdma, err = w.cuda.DescribeRDMA(w.info.ID, w.severalGPUs)
	if err != nil {
		return err
	}
	w.modeBefore, err = w.cuda.RelaxCapture()
	if err != nil {
		return err
	}
	w.relaxed = true
	w.context, err = w.cuda.RetainContext(w.info.ID)
	if err != nil {
		return err
	}
	if err := w.cuda.PushContext(w.context); err != nil {
		return err
	}
	w.current = true
	for range ownStreams {
		// Other ranks wait for our copies, so those that need the GPU's cores get the highest priority.
		stream, err := w.cuda.CreateStream(true)
		if err != nil {
			return err
		}
		w.streams = append(w.streams, &streamState{stream: stream})
	}
	return nil
}

// loop serves jobs until the inbox is closed and all of them have finished.
func (w *worker) loop() {
	wait := backoff{spin: w.options.Spin}
	iterations := &w.health.queues[workerQueue]
	for {
		iterations.submitted.Add(1)
		jobs, last := w.inbox.take()
		for !jobs.empty() {
			w.start(jobs.pop())
		}
		busy := false
		for _, s := range w.streams {
			w.endGroup(s)
			for s.groups.Len() > 0 && w.reached(s.groups.At(0).event) {
				w.finish(s, s.groups.Pop())
				wait.reset()
			}
			busy = busy || !s.jobs.empty()
		}
		followed := slices.DeleteFunc(w.streams[ownStreams:], func(s *streamState) bool { return s.jobs.empty() })
		w.streams = w.streams[:int(ownStreams)+len(followed)]
		iterations.finished.Add(1)
		switch {
		case busy:
			wait.pause(w.inbox.wake)
		case last:
			return
		case !wait.spinOnce():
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
	if j.queue >= ownStreams {
		w.startFollowing(j)
		return
	}
	s, bytes := w.streams[j.queue], int64(0)
	for i := range j.batch.Transfers {
		bytes += j.batch.Transfers[i].bytes()
	}
	if s.openBytes+bytes > groupBytes {
		w.endGroup(s)
	}
	s.jobs.push(j)
	s.openJobs++
	s.openBytes += bytes
	w.issuing = j.queue
	for i := 0; i < len(j.batch.Transfers) && j.err == nil && w.health.contextErr.Load() == nil; i++ {
		t := &j.batch.Transfers[i]
		j.err = t.validate()
		if j.err == nil && t.Width > 0 {
			j.err = w.issue(*t, s.stream)
		}
	}
	w.health.checkSticky(j.err)
}

func (w *worker) startFollowing(j *job) {
	at := slices.IndexFunc(w.streams[ownStreams:], func(s *streamState) bool { return s.stream == j.stream })
	if at < 0 {
		at = len(w.streams[ownStreams:])
		w.streams = append(w.streams, &streamState{stream: j.stream})
	}
	s := w.streams[ownStreams:][at]
	s.jobs.push(j)
	s.groups.Push(group{event: j.event, jobs: 1})
}

// endGroup records an event after a stream's open jobs, which makes them a group. It does so after a failure too,
// because the transfers before the failed one still run, and must finish before their batch completes.
func (w *worker) endGroup(s *streamState) {
	if s.openJobs == 0 {
		return
	}
	g := group{jobs: s.openJobs}
	s.openJobs, s.openBytes = 0, 0
	if w.health.contextErr.Load() == nil {
		g.event, g.err = w.recordEvent(s.stream)
		if g.err != nil {
			// Without an event, only a blocking wait tells us when the memory is no longer in use. If that fails
			// too, the context is dead and runs nothing.
			w.health.setContextErr(w.cuda.Synchronize(s.stream))
		}
	}
	s.groups.Push(g)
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

// reached reports whether the driver has finished the work before an event, or will never run it.
func (w *worker) reached(event cuda.Handle) bool {
	if event == 0 || w.health.contextErr.Load() != nil {
		return true
	}
	reached, err := w.cuda.QueryEvent(event)
	// The error may come from any work in the context, so treat the whole context as failed.
	w.health.setContextErr(err)
	return reached || err != nil
}

func (w *worker) finish(s *streamState, g group) {
	if w.health.contextErr.Load() != nil {
		g.err = w.drain()
	}
	if g.event != 0 && s.jobs.head.queue < ownStreams {
		w.spareEvents = append(w.spareEvents, g.event)
	} else if g.event != 0 {
		w.deferError(w.cuda.DestroyEvent(g.event))
	}
	for range g.jobs {
		j := s.jobs.pop()
		w.complete(j, cmp.Or(g.err, j.err))
	}
}

func (w *worker) complete(j *job, err error) {
	b := j.batch
	w.health.queues[j.queue].finished.Add(1)
	*j = job{} // Before Done, which may submit b again.
	if isClosed(w.health.failed) && err != nil {
		b.Done(w.health.verdict)
	} else {
		b.Done(withOrdinal(w.ordinal, err))
	}
}

// drain waits until our streams have stopped, and returns the context's error. The first call also gives the
// watchdog time to report the fault, because an application that sees a failure may exit at once.
func (w *worker) drain() error {
	if !w.drained {
		w.drained = true
		for _, s := range w.streams[:ownStreams] {
			_ = w.cuda.Synchronize(s.stream) // Its error could only repeat the fault.
		}
		select {
		case <-w.health.failed:
		case <-w.closing:
		case <-time.After(w.options.VerdictTime):
		}
	}
	return *w.health.contextErr.Load()
}

// tearDown releases everything that the device holds, and continues after a failure.
func (w *worker) tearDown() {
	if w.current {
		w.releaseMemory()
		w.gates.release()
		for _, event := range w.spareEvents {
			w.deferError(w.cuda.DestroyEvent(event))
		}
		for _, s := range w.streams {
			w.spareStreams = append(w.spareStreams, s.stream)
		}
		for _, stream := range w.spareStreams {
			w.deferError(w.cuda.DestroyStream(stream))
		}
		w.deferError(w.cuda.PopContext()) // Other goroutines get this thread next.
	}
	if w.context != 0 {
		w.deferError(w.cuda.ReleaseContext(w.info.ID))
	}
	if w.relaxed {
		w.deferError(w.cuda.RestoreCapture(w.modeBefore))
	}
}
