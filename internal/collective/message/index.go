package message

import (
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A pattern is a rank and a tag, either of which may be a wildcard.
type pattern struct{ rank, tag int }

// patternsPerMessage is how many patterns match a message.
const patternsPerMessage = 4

// patternsOf returns the patterns that match a message, with the exact one first.
func patternsOf(source, tag int) [patternsPerMessage]pattern {
	return [...]pattern{{source, tag}, {source, AnyTag}, {AnySource, tag}, {AnySource, AnyTag}}
}

func (p pattern) hasWildcard() bool { return p.rank == AnySource || p.tag == AnyTag }

// An index has a queue for each pattern that is in use. The zero value is empty.
//
// A receive is queued under its one pattern, and a message under all four of its own. So matching takes constant time
// in both directions, whatever is pending.
type index[T any] struct {
	queues map[pattern]*queue[T]
	spare  fifo.FreeList[queue[T]]
}

// An index keeps a queue that has become empty while it has at most keptQueues, since programs use a few patterns again
// and again.
const keptQueues = 64

type queue[T any] struct {
	fifo.List[T]
	pattern pattern
}

// A place is where a value is in an index.
type place[T any] struct {
	fifo.Link[T]
	queue *queue[T]
}

func (x *index[T]) push(p pattern, at *place[T], value T) {
	q := x.queues[p]
	if q == nil {
		if x.queues == nil {
			x.queues = map[pattern]*queue[T]{}
		}
		q = x.spare.Get()
		q.pattern, x.queues[p] = p, q
	}
	at.queue = q
	q.Push(&at.Link, value)
}

func (x *index[T]) remove(at *place[T]) {
	q := at.queue
	q.Remove(&at.Link)
	if q.Empty() && len(x.queues) > keptQueues {
		delete(x.queues, q.pattern)
		x.spare.Put(q)
	}
}

// first returns the oldest value of a pattern, or the zero value if it has none.
func (x *index[T]) first(p pattern) (oldest T) {
	if q := x.queues[p]; q != nil && !q.Empty() {
		return q.First()
	}
	return oldest
}

func sourceName(rank int) string {
	if rank == AnySource {
		return "any source"
	}
	return "rank " + strconv.Itoa(rank)
}

func tagName(tag int) string {
	if tag == AnyTag {
		return "any tag"
	}
	return "tag " + strconv.Itoa(tag)
}

// callName names an operation that has no ledger entry.
func callName(kind ledger.Kind, call *Call) string {
	name, direction := kind.String(), "from"
	if kind == ledger.Send {
		direction = "to"
	}
	if call.Label != "" {
		name += " " + strconv.Quote(call.Label)
	}
	return fmt.Sprintf("%s %s %s with %s", name, direction, sourceName(call.Peer), tagName(call.Tag))
}
