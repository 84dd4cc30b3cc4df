package device

import (
	"sync"

	"github.com/sluice/sluice/internal/gpu/cuda"
)

// An inbox passes jobs from any goroutine to the worker.
type inbox struct {
	// wake holds a token if a job has arrived, or the inbox has closed, since the last take. It is never closed.
	wake chan struct{}

	mu     sync.Mutex // Never held across a driver call or a callback.
	jobs   jobList
	closed bool
}

func newInbox() *inbox { return &inbox{wake: make(chan struct{}, 1)} }

// put queues j, unless the inbox is closed. A job that it accepts always runs.
func (in *inbox) put(j *job) (accepted bool) {
	in.mu.Lock()
	accepted = !in.closed
	if accepted {
		in.jobs.push(j)
	}
	in.mu.Unlock()
	in.signal()
	return accepted
}

func (in *inbox) close() {
	in.mu.Lock()
	in.closed = true
	in.mu.Unlock()
	in.signal()
}

// take returns the queued jobs, and reports whether the inbox is closed, so that no more will come.
func (in *inbox) take() (jobs jobList, last bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	jobs, in.jobs = in.jobs, jobList{}
	return jobs, in.closed
}

func (in *inbox) signal() {
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

// A job is the device's state for a submitted batch.
type job struct {
	next  *job
	batch *Batch
	queue queue
	// A job of applicationQueue or gateQueue only waits for event, which was recorded on the application's stream.
	stream, event cuda.Handle
	// err is the batch's first failure.
	err error
}

// A jobList is a first-in, first-out list. It needs no limit, because the submitters own its nodes and limit their
// number.
type jobList struct{ head, tail *job }

func (l *jobList) empty() bool { return l.head == nil }

func (l *jobList) push(j *job) {
	if l.tail == nil {
		l.head = j
	} else {
		l.tail.next = j
	}
	l.tail = j
}

func (l *jobList) pop() *job {
	j := l.head
	l.head, j.next = j.next, nil
	if l.head == nil {
		l.tail = nil
	}
	return j
}
