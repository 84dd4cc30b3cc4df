// Package progress has a rank's lock, and decides which goroutine polls the rank's links and for how long.
//
// The one lock guards all protocol state of a rank, in package link and in the packages above. Its holder waits for
// nothing but the end of a step. Frame handlers run under it and only queue their output. The writes happen in a poll or
// in [Node.FlushAndUnlock], so no handler is ever re-entered.
//
//   - progress.go has the lock.
//   - completion.go passes results to the lock's holder from threads that must not wait for it.
//   - job.go has work that is too long for the lock, which is done between two polls.
//   - steps.go has the links' large reads and writes, and the threads that share them.
//   - waiter.go has the goroutines that wait for something. They poll for a while, and then sleep.
//   - poller.go has the background poller, which polls when no waiter does.
//   - spin.go decides when to stop polling, and what to do between two polls.
//   - yield.go offers the core to other threads.
package progress

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
)

// Config says how a rank polls. The zero value never spins, as testing/synctest requires.
type Config struct {
	// Spin is how long to poll an idle network before sleeping.
	Spin time.Duration
	// Oversubscribed says that ranks outnumber cores. A goroutine that polls then yields its core after each poll that
	// finds nothing.
	Oversubscribed bool
	// HomeCore, if it is set, is the core on which an oversubscribed rank should poll.
	HomeCore *int
	// OneCore makes a goroutine that polls let the process's other goroutines run between polls.
	OneCore bool
	// LinkThreads is how many goroutines may do the links' steps besides the one that polls.
	LinkThreads int
}

// A Node is a rank's links together with its lock. Unless they say otherwise, its methods need the lock.
type Node struct {
	*link.Node
	config Config
	bell   transport.Bell
	assist func() bool

	// contenders counts the goroutines that are queued for mu. A spinning goroutine gives way to them.
	contenders  atomic.Int32
	mu          sync.Mutex
	completions completions
	jobs        fifo.Queue[Job]
	poller      poller
	threads     linkThreads
}

// NewNode returns a Node that does nothing until Start. Register the handlers first.
func NewNode(links link.Config, config Config) *Node {
	n := &Node{config: config, bell: links.Bell, assist: func() bool { return false }}
	links.WithholdCredit = config.Oversubscribed
	links.ShareAcks = config.Spin > 0 && !config.Oversubscribed
	n.Node = link.NewNode(links, n)
	n.threads.wake = make(chan struct{}, config.LinkThreads)
	n.poller.timer, n.poller.epoch = time.NewTimer(flushDelay), time.Now()
	return n
}

// SetAssist sets a function that waiters call between polls, without the lock, to do a piece of the rank's work. It
// reports whether there was any.
func (n *Node) SetAssist(f func() bool) { n.assist = f }

// Start begins to accept connections and to poll. It needs no lock.
func (n *Node) Start() {
	n.Node.Start()
	n.poller.goroutine.Go(n.runPoller)
}

// Close drops every peer with err, and returns once the Node's goroutines have ended. Call it without the lock.
func (n *Node) Close(err *fault.Error) {
	n.Node.Close(err)
	n.poller.goroutine.Wait()
	n.threads.stop()
	n.poller.timer.Stop()
}

// Lock takes the rank's lock. It does not run the pending completions; see RunCompletions.
func (n *Node) Lock() {
	if !n.mu.TryLock() {
		n.contenders.Add(1)
		n.mu.Lock()
		n.contenders.Add(-1)
	}
}

// FlushAndUnlock does the work that was queued while the lock was held, and releases the lock. It runs the pending
// completions, writes the urgent output, and makes sure that a poll will write the rest soon. After a large write it
// may do that poll itself, and so run handlers. If the urgent output is a step, it does that too, without the lock.
func (n *Node) FlushAndUnlock() { n.flushAndUnlock(true) }

func (n *Node) flushAndUnlock(mayRunStep bool) {
	for {
		n.RunCompletions()
		n.Flush()
		if large := n.TakeLargeWrite(); large {
			n.poller.movedMuch = true
			n.pollAfterLargeWrite()
		}
		var step *link.Step
		if n.HasSteps() {
			step = n.placeSteps(mayRunStep)
			if step == nil {
				n.Flush() // Looking for a step may have made a lane urgent.
			}
		}
		if n.HasActivePeers() || n.jobs.Len() > 0 {
			n.poller.wakeSoon()
		}
		n.mu.Unlock()
		if step != nil {
			n.runAndRelock(step)
			mayRunStep = false
		} else if locked := n.tryLockForCompletions(); !locked {
			return
		}
	}
}
