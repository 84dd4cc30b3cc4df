package logging

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
)

const (
	// queueBytes limits the memory of the unwritten lines. Each counts as its text plus entryBytes.
	queueBytes = 4 << 20
	entryBytes = 128
	// A destination is allowed lineTime for each line, and any further time adds to its lag. Once the lag reaches
	// maxLag, callers stop waiting for the destination until the lag has shrunk.
	lineTime = 100 * time.Microsecond
	maxLag   = time.Second
	// Idle time, divided by idlePerLag, is subtracted from the lag. A program that logs now and then to a destination
	// that is always slow therefore loses at most one part in idlePerLag of its time.
	idlePerLag = 20
	// closeTimeout is the longest that Close waits for a destination that is slow but not blocked.
	closeTimeout = 5 * time.Second
)

// An entry is one call to the destination. The call may block forever.
type entry struct {
	write func()
	bytes int
}

// A queue runs its entries in order, on a goroutine that exists only while there are any.
//
// When the queue is full, add waits for room as long as the destination keeps pace. After that it drops every line
// until the queue has emptied, and the goroutine then reports how many were dropped.
type queue struct {
	// reportDropped writes the count of dropped lines to the destination.
	reportDropped func(lines int64)
	// busy is set while the goroutine exists.
	busy atomic.Bool

	mu      sync.Mutex
	entries fifo.Queue[entry]
	bytes   int
	// added and written count entries.
	added, written int64
	// dropped counts the dropped lines that have not been reported. reporting counts those whose report is being
	// written.
	dropped, reporting int64
	closed             bool
	// lag is how far the destination was behind when its latest call ended. began is when the call in progress began,
	// or zero if there is none.
	lag   time.Duration
	began time.Time
	// idleSince is when the goroutine last ended.
	idleSince time.Time
	// progress is closed when a call ends. It is nil while no goroutine waits.
	progress chan struct{}
}

// add queues a line, or drops it.
func (q *queue) add(textBytes int, write func()) {
	bytes := textBytes + entryBytes
	q.mu.Lock()
	defer q.mu.Unlock()
	fits := func() bool { return q.bytes == 0 || q.bytes+bytes <= queueBytes }
	if q.dropped == 0 {
		q.waitUntil(fits, q.waitLeft)
	}
	switch {
	case q.closed:
	case q.dropped > 0 || !fits():
		q.dropped++
	default:
		q.push(entry{write, bytes})
	}
}

func (q *queue) push(e entry) {
	q.entries.Push(e)
	q.bytes += e.bytes
	q.added++
	if !q.busy.Load() {
		q.lag = max(q.lag-time.Since(q.idleSince)/idlePerLag, 0)
		q.busy.Store(true)
		go q.drain()
	}
}

func (q *queue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.entries.Len() > 0 || q.dropped > 0 {
		if q.entries.Len() > 0 {
			e := q.entries.Pop()
			q.bytes -= e.bytes
			q.call(e.write)
			q.written++
		} else {
			q.reportDrops()
		}
		if q.progress != nil {
			close(q.progress)
			q.progress = nil
		}
	}
	q.idleSince = time.Now()
	q.busy.Store(false)
}

func (q *queue) reportDrops() {
	lines := q.dropped
	q.dropped, q.reporting = 0, lines
	q.call(func() { q.reportDropped(lines) })
	q.reporting = 0
}

// call runs f with mu released, and adds the time that f takes to the lag.
func (q *queue) call(f func()) {
	q.began = time.Now()
	q.mu.Unlock()
	f()
	q.mu.Lock()
	q.lag = min(max(q.lag+q.blockedFor()-lineTime, 0), maxLag)
	q.began = time.Time{}
}

func (q *queue) blockedFor() time.Duration {
	if q.began.IsZero() {
		return 0
	}
	return time.Since(q.began)
}

// waitLeft returns how much longer a caller may wait for the destination. Time in which the queue's goroutine only
// waited for a core does not count against the destination.
func (q *queue) waitLeft() time.Duration { return maxLag - q.lag - q.blockedFor() }

// waitUntil waits, with mu released, until done returns true or left returns no more time.
func (q *queue) waitUntil(done func() bool, left func() time.Duration) {
	for !done() {
		limit := left()
		if limit <= 0 {
			return
		}
		if q.progress == nil {
			q.progress = make(chan struct{})
		}
		progress := q.progress
		q.mu.Unlock()
		select {
		case <-progress:
		case <-time.After(limit):
		}
		q.mu.Lock()
	}
}

// sync waits for the entries that are queued now, as long as the destination keeps pace. It returns the number of lines
// that are still unwritten, or were dropped and not yet reported.
func (q *queue) sync() (missing int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	target := q.added
	q.waitUntil(func() bool { return q.written >= target }, q.waitLeft)
	return max(target-q.written, 0) + q.dropped + q.reporting
}

// close stops accepting lines, waits for the queued ones unless the destination blocks, and drops any that remain. It
// returns the number of missing lines that the log itself does not report.
func (q *queue) close() (missing int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	deadline := time.Now().Add(closeTimeout)
	q.waitUntil(func() bool { return !q.busy.Load() }, func() time.Duration { return min(maxLag-q.blockedFor(), time.Until(deadline)) })
	missing = q.added - q.written + q.dropped + q.reporting
	q.written += int64(q.entries.Len())
	q.entries, q.bytes, q.dropped = fifo.Queue[entry]{}, 0, 0
	return missing
}
