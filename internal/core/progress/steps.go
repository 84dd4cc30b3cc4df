package progress

import (
	"runtime"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/net/link"
)

// The large reads and writes of the links are steps, which run without the lock. The goroutine that polls does one between
// two polls, so a single stream of them costs no wake-up. If more are ready at once, it wakes link threads for the others.

// threadSpin is how long a link thread polls for another step before it sleeps. Being woken takes about that long.
const threadSpin = 50 * time.Microsecond

// linkThreads are goroutines that do nothing but steps. Each starts when it is first needed, and ends at Close.
type linkThreads struct {
	goroutines      sync.WaitGroup
	started, asleep int
	// wake has room for one value for each thread. stop closes it.
	wake     chan struct{}
	stopOnce sync.Once
}

// stop ends the threads of a Node whose links have closed.
func (t *linkThreads) stop() {
	t.stopOnce.Do(func() { close(t.wake) })
	t.goroutines.Wait()
}

// runStep does one step, if any is ready, and releases the lock meanwhile. It reports whether it did.
func (n *Node) runStep() bool {
	if !n.HasSteps() {
		return false
	}
	n.TakeUrgentStep()
	step := n.takeStep()
	if step == nil {
		n.Flush()
		return false
	}
	n.mu.Unlock()
	n.runAndRelock(step)
	n.RunCompletions()
	n.Flush()
	return true
}

// takeStep is TakeStep, but leaves any further steps to a link thread.
func (n *Node) takeStep() *link.Step {
	step := n.TakeStep()
	if n.HasSteps() {
		n.wakeThread()
	}
	return step
}

func (n *Node) runAndRelock(step *link.Step) {
	step.Run()
	if n.contenders.Load() > 0 {
		runtime.Gosched()
	}
	n.Lock()
	step.Done()
}

// placeSteps decides who does the steps that are ready as the lock is released. It returns one for the caller, if mayRun
// is set and no goroutine is polling. The first write of a large copy then starts as soon as that of a small one.
func (n *Node) placeSteps(mayRun bool) *link.Step {
	switch urgent := n.TakeUrgentStep(); {
	case n.completions.polling.Load() > 0:
	case urgent && mayRun:
		return n.takeStep()
	case n.wakeThread():
	case urgent && !n.poller.waitersPoll():
		n.bell.Ring()
	}
	return nil
}

// wakeThread wakes or starts a link thread, and reports false if there is none to spare.
func (n *Node) wakeThread() bool {
	t := &n.threads
	switch {
	case n.Closed():
		return false
	case t.asleep > 0:
		t.asleep--
		t.wake <- struct{}{}
	case t.started < n.config.LinkThreads:
		t.started++
		t.goroutines.Go(n.runThread)
	default:
		return false
	}
	return true
}

func (n *Node) runThread() {
	for awake := true; awake; {
		n.Lock()
		n.stepWhileBusy()
		n.threads.asleep++
		n.flushAndUnlock(false)
		_, awake = <-n.threads.wake
	}
}

// stepWhileBusy does steps, and the polls that find them, until there has been none for threadSpin.
func (n *Node) stepWhileBusy() {
	n.completions.polling.Add(1)
	defer n.completions.polling.Add(-1)
	var idle idleTimer
	for !n.Closed() {
		n.Poll()
		moved := n.runStep() && n.Busy()
		if sleep := n.recordPoll(&idle, moved || n.HasSteps(), min(n.Spin(), threadSpin)); sleep {
			return
		}
		if !moved {
			n.flushAndYield(&idle, false)
		}
	}
}
