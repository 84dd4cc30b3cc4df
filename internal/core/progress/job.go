package progress

import "runtime"

// A Job is work that takes too long to do under the lock, but no longer than a poll may be put off. The goroutine that
// polls does it, so it costs no wake-up and competes with no polling thread for a core.
type Job interface {
	// Run does the work, without the lock.
	Run()
	// Done is called next, with the lock held.
	Done()
}

// Defer queues a job. Jobs start in order, with a poll between each two.
func (n *Node) Defer(j Job) { n.jobs.Push(j) }

// runJob runs the first job, and releases the lock meanwhile.
func (n *Node) runJob() {
	j := n.jobs.Pop()
	n.FlushAndUnlock()
	j.Run()
	if n.contenders.Load() > 0 {
		runtime.Gosched()
	}
	n.Lock()
	n.RunCompletions()
	j.Done()
}
