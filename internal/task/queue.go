package task

import "github.com/sluice/sluice/internal/base/fifo"

const (
	// crowd is how many tasks may be waiting, each on a goroutine, before the
	// deepest go first. That ends the waits of their parents, where the oldest would
	// unfold a recursion breadth first.
	crowd = 32
	// fairTurn is how often the oldest goes first even so.
	fairTurn = 256
	// jam is how many tasks may be waiting to submit before roots are started only at
	// the pace that ops.Core.OnPace sets. That passes the pressure back to whoever spawns them.
	jam = 64
)

// A queue holds the tasks that wait for a worker. A higher priority always goes first.
type queue struct {
	// Each nested task is in both oldest and deepest.
	roots, oldest, deepest fifo.Ranked[*run]
	pushed, picked         uint64
	// rootsLetThrough is how many more may start despite a jam.
	rootsLetThrough int
}

func (t *run) depthRank() fifo.Key { return fifo.Key{Major: int64(t.priority), Minor: t.depth} }

func (q *queue) empty() bool { return q.roots.Empty() && q.oldest.Empty() }

func (q *queue) push(t *run) {
	q.pushed++
	if t.arrival = q.pushed; t.depth == 0 {
		q.roots.Push(t.rank(), &t.byAge, t)
		return
	}
	q.oldest.Push(t.rank(), &t.byAge, t)
	q.deepest.Push(t.depthRank(), &t.byDepth, t)
}

func (q *queue) remove(t *run) {
	if t.depth == 0 {
		q.roots.Remove(t.rank(), &t.byAge)
		return
	}
	q.oldest.Remove(t.rank(), &t.byAge)
	q.deepest.Remove(t.depthRank(), &t.byDepth)
}

// pop returns the task to run next, or nil, given how many tasks are waiting and
// how many of those wait to submit.
func (q *queue) pop(waiting, submitting int) *run {
	q.picked++
	depthFirst := waiting >= crowd && q.picked%fairTurn != 0
	var next *run
	switch {
	case q.oldest.Empty():
	case depthFirst:
		next = q.deepest.First()
	default:
		next = q.oldest.First()
	}
	if !q.roots.Empty() && (submitting < jam || q.rootsLetThrough > 0) {
		root := q.roots.First()
		if next == nil || root.priority > next.priority || root.priority == next.priority && !depthFirst && root.arrival < next.arrival {
			next, q.rootsLetThrough = root, max(q.rootsLetThrough-1, 0)
		}
	}
	if next != nil {
		q.remove(next)
	}
	return next
}
