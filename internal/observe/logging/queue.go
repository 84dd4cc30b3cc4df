package logging

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
)

const (
	// queueBytes is the most memory that unwritten lines take, at entryBytes each besides
	// their text.
	queueBytes = 4 << 20
	entryBytes = 128
	// A destination may take lineTime for each line. Once it is maxLag behind that pace,
	// nobody waits for it until it has caught up a little.
	lineTime = 100 * time.Microsecond
	maxLag   = time.Second
	// Idle time makes up for lag at one part in idlePerLag. A destination that is always slow
	// thus costs a program that logs now and then no more than that share of its time.
	idlePerLag = 20
	// closeTimeout is the most that a destination which is slow, but not blocked, adds to Close.
	closeTimeout = 5 * time.Second
)

// An entry is a call on the destination, which may block for ever.
type entry struct {
	write func()
	bytes int
}

// A queue makes its calls in order, on a goroutine that lasts while it has any.
//
// When it is full, add waits for room if the destination is keeping pace. Otherwise it drops
// every line until the queue has emptied, and the goroutine then reports how many.
type queue struct {
	// reportDropped writes a line to the destination.
	reportDropped func(lines int64)
	// busy is set while the goroutine exists.
	busy atomic.Bool

	mu      sync.Mutex
	entries fifo.Queue[entry]
	bytes   int
	// added and written count entries.
	added, written int64
	// dropped counts the lines whose loss is yet to be reported, and reporting those whose
	// report is being written.
	dropped, reporting int64
	closed             bool
	// lag is how far the destination was behind when its latest call ended, and began is when
	// the call in progress began, or zero.
	lag   time.Duration
	began time.Time
	// idleSince is when the goroutine last ended.
	idleSince time.Time
	// progress is closed when a call ends. It is nil while nobody waits.
	progress chan struct{}
}

// add queues a line of a length.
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

// call runs f without mu, and accounts for the time that it takes.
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

// patience returns how much longer the destination may be waited for. Time in which the
// goroutine only lacked a core does not count against the destination.
func (q *queue) waitLeft() time.Duration { return maxLag - q.lag - q.blockedFor() }

// waitUntil releases mu until done is true or left is no longer positive.
func (q *queue) waitUntil(done func() bool, left func() time.Duration) {
	for !done() {
		limit := left()
		if limit <= 0 {
			return
		}
		if q.progress == nil {
			q.progress = make(chan struct{})
		}
		progress, timer := q.progress, time.NewTimer(limit)
		q.mu.Unlock()
		select {
		case <-progress:
		case <-timer.C:
		}
		timer.Stop()
		q.mu.Lock()
	}
}

// sync waits for the entries so far, while the destination keeps pace. It returns how many
// lines are then still unwritten or unaccounted for.
func (q *queue) sync() (missing int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	target := q.added
	q.waitUntil(func() bool { return q.written >= target }, q.waitLeft)
	return max(target-q.written, 0) + q.dropped + q.reporting
}

// close takes no more lines, waits for those that it has unless the destination blocks, and
// drops the rest. It returns how many lines the log lacks without saying so.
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
