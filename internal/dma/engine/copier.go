package engine

import (
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

const (
	// lockedBytes is the most that is copied while holding the rank's lock.
	lockedBytes = 32 << 10
	// chunkBytes is the most that a thread copies at a time. A memmove cannot be
	// preempted, so a longer one would hold up the collector and the watchdog.
	chunkBytes      = 256 << 10
	leastChunkBytes = 32 << 10
	// narrowBytes is the length below which a run costs more to reach than to move.
	narrowBytes = 256
	// lingerTime is how long a goroutine looks out for the next copy. To sleep and be woken
	// would cost it about as much, and the submitter as much as copying a chunk does.
	lingerTime = 20 * time.Microsecond
)

// A copier shares large copies between mapped ends among its goroutines, and
// among whoever is waiting for an event.
type copier struct {
	// mu guards what follows, up to done, and left and err of the copies in the queue.
	// It may be taken while holding the node's lock.
	mu sync.Mutex
	// queue holds the copies that have chunks to give out.
	queue fifo.Queue[*copyOp]
	// Of its first, the positions from front up to back are still to be given out, in
	// chunks of step, which is a power of two.
	front, back, step int64
	// done holds the copies that wait for the node's lock. Each has been announced once.
	done     fifo.Queue[*copyOp]
	announce func(error)
	// queued is set while the queue is not empty.
	queued atomic.Bool
	marks  *ledger.Work
	// wake has room for one value for each goroutine. stop closes it.
	wake       chan struct{}
	goroutines errgroup.Group
	// unfinished counts its copies, and the goroutines of series.
	unfinished sync.WaitGroup
}

func (k *copier) start(goroutines int, node *progress.Node, marks *ledger.Work) {
	k.wake, k.announce, k.marks = make(chan struct{}, goroutines), node.Locked(k.finishOne), marks
	node.SetAssist(k.assist)
	patience := min(node.Spin(), lingerTime)
	for range goroutines {
		k.goroutines.Go(func() error {
			for range k.wake {
				for worked := true; worked; {
					worked = k.work(true) || k.linger(patience)
				}
			}
			return nil
		})
	}
}

// linger reports whether a copy came within a time.
func (k *copier) linger(patience time.Duration) bool {
	if patience == 0 {
		return false
	}
	goruntime.Gosched()
	for began := time.Now(); !k.queued.Load(); {
		if time.Since(began) > patience {
			return false
		}
	}
	return true
}

// stop needs that no more copies start.
func (k *copier) stop() {
	k.unfinished.Wait()
	close(k.wake)
	_ = k.goroutines.Wait()
}

// startMemcpy needs both ends pinned.
func (c *copyOp) startMemcpy() {
	e := c.engine
	c.path = c.memcpyPath()
	if c.bytes <= lockedBytes {
		c.finish(e.move(&c.plan, &c.to, &c.from, 0, c.bytes))
		return
	}
	c.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	e.ledger.Copier.Given.Add(uint64(c.bytes))
	k := &e.copier
	k.unfinished.Add(1)
	k.mu.Lock()
	c.left = c.bytes
	if k.queue.Push(c); k.queue.Len() == 1 {
		k.cut()
	}
	k.mu.Unlock()
	for range min(int64(cap(k.wake)), (c.bytes-1)/chunkBytes+1) {
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

// cut starts on the first copy of the queue, if there is one.
func (k *copier) cut() {
	if k.queued.Store(k.queue.Len() > 0); k.queue.Len() == 0 {
		return
	}
	c := k.queue.At(0)
	k.front, k.back, k.step = 0, c.bytes, chunkBytes
	// Threads end together only if each gets several chunks, and none of those takes long.
	// A transpose needs large ones, to be tiled.
	to, from := &c.dst.layout, &c.src.layout
	narrow := (to.Run < narrowBytes || c.pattern == nil && from.Run < narrowBytes) && !to.Transposed() && !from.Transposed()
	for k.step > leastChunkBytes && (narrow || 4*k.step > c.bytes) {
		k.step /= 2
	}
}

// take gives out a chunk of the first copy, or all the rest of one that has failed.
func (k *copier) take(fromBack bool) (c *copyOp, at, n int64) {
	c, at, n = k.queue.At(0), k.front, k.back-k.front
	switch {
	case c.err != nil || n <= k.step:
		k.queue.Pop()
		k.cut()
	case fromBack:
		at = (k.back - 1) &^ (k.step - 1)
		n, k.back = k.back-at, at
	default:
		n = k.step
		k.front += n
	}
	return c, at, n
}

// assist is a waiter's share of the work.
func (k *copier) assist() bool { return k.work(false) }

// work copies up to chunkBytes, and reports whether there were any. Waiters start at the
// front of a copy and the goroutines at its back, so that when it is repeated each core
// finds its part in its own cache.
func (k *copier) work(fromBack bool) bool {
	if !k.queued.Load() {
		return false
	}
	moved, last := int64(0), false
	k.mu.Lock()
	for moved < chunkBytes && k.queue.Len() > 0 && !last {
		c, at, n := k.take(fromBack)
		skip := c.err != nil
		k.mu.Unlock()
		if !skip {
			if err := c.engine.move(&c.plan, &c.to, &c.from, at, n); err != nil {
				k.abort(c, err)
			}
		}
		moved += n
		k.mu.Lock()
		if c.left -= n; c.left == 0 {
			k.done.Push(c)
			last = true
		}
	}
	k.mu.Unlock()
	if k.marks.Finished.Add(uint64(moved)); last {
		k.announce(nil)
	}
	return moved > 0
}

// finishOne ends a copy that is done. It needs the node's lock.
func (k *copier) finishOne(error) {
	k.mu.Lock()
	c := k.done.Pop()
	k.mu.Unlock()
	c.finish(c.err)
	k.unfinished.Done()
}

// abort makes the threads skip the rest of a copy.
func (k *copier) abort(c *copyOp, err *fault.Error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c.err = err
}
