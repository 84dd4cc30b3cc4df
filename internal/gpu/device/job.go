package device

import "github.com/sluice/sluice/internal/gpu/cuda"

// A job is a batch as its device sees it.
type job struct {
	next  *job
	batch *Batch
	queue queue
	// A job of the applicationQueue only waits for an event that was recorded on one of
	// the application's streams.
	stream, event cuda.Handle
	// err is the batch's first failure.
	err error
}

// A jobList is a first-in, first-out list. It has no capacity of its own: its
// nodes belong to the submitters, who bound how many there are.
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
