package task

import "github.com/sluice/sluice/internal/base/fifo"

const (
	// Once depthFirstThreshold started tasks are waiting, each on its own goroutine, the most deeply nested queued task
	// starts first. Its parent can then go on, whereas starting the oldest would expand a recursion breadth first.
	depthFirstThreshold = 32
	// Even then, one pick in oldestFirstPeriod takes the oldest task, so that none starves.
	oldestFirstPeriod = 256
	// Once rootThrottleThreshold tasks are waiting to submit, root tasks start only at the pace that ops.Core.OnPace
	// sets. That applies back-pressure to the code that spawns them.
	rootThrottleThreshold = 64
)

// A queue holds the tasks that wait for a worker. A higher priority always goes first.
type queue struct {
	// roots holds the root tasks. Every other task is in both oldest and deepest.
	roots, oldest, deepest fifo.Ranked[*run]
	pushes, pops           uint64
	// rootsAllowed is how many more root tasks may start while they are throttled.
	rootsAllowed int
}

func (s *spec) priorityKey() fifo.Key { return fifo.Key{Major: int64(s.priority)} }
func (s *spec) depthKey() fifo.Key    { return fifo.Key{Major: int64(s.priority), Minor: s.depth} }

func (q *queue) empty() bool { return q.roots.Empty() && q.oldest.Empty() }

func (q *queue) push(t *run) {
	q.pushes++
	t.arrival = q.pushes
	if t.depth == 0 {
		q.roots.Push(t.priorityKey(), &t.byAge, t)
		return
	}
	q.oldest.Push(t.priorityKey(), &t.byAge, t)
	q.deepest.Push(t.depthKey(), &t.byDepth, t)
}

func (q *queue) remove(t *run) {
	if t.depth == 0 {
		q.roots.Remove(t.priorityKey(), &t.byAge)
		return
	}
	q.oldest.Remove(t.priorityKey(), &t.byAge)
	q.deepest.Remove(t.depthKey(), &t.byDepth)
}

// pop returns the task to run next, or nil. waiting counts the started tasks that are blocked, and submitting those of
// them that are blocked at -ll:inflight.
func (q *queue) pop(waiting, submitting int) *run {
	q.pops++
	depthFirst := waiting >= depthFirstThreshold && q.pops%oldestFirstPeriod != 0
	var next *run
	switch {
	case q.oldest.Empty():
	case depthFirst:
		next = q.deepest.First()
	default:
		next = q.oldest.First()
	}
	if !q.roots.Empty() && (submitting < rootThrottleThreshold || q.rootsAllowed > 0) {
		root := q.roots.First()
		if next == nil || root.priority > next.priority || root.priority == next.priority && !depthFirst && root.arrival < next.arrival {
			next = root
			q.rootsAllowed = max(q.rootsAllowed-1, 0)
		}
	}
	if next != nil {
		q.remove(next)
	}
	return next
}
