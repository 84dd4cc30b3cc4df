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
	queues map[pattern]*fifo.List[T]
	spare  fifo.FreeList[fifo.List[T]]
}

func (x *index[T]) push(p pattern, link *fifo.Link[T], value T) {
	queue := x.queues[p]
	if queue == nil {
		if x.queues == nil {
			x.queues = map[pattern]*fifo.List[T]{}
		}
		queue = x.spare.Get()
		x.queues[p] = queue
	}
	queue.Push(link, value)
}

func (x *index[T]) remove(p pattern, link *fifo.Link[T]) {
	queue := x.queues[p]
	queue.Remove(link)
	if queue.Empty() {
		delete(x.queues, p)
		x.spare.Put(queue)
	}
}

// first returns the oldest value of a pattern, or the zero value if it has none.
func (x *index[T]) first(p pattern) (oldest T) {
	if queue := x.queues[p]; queue != nil {
		return queue.First()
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
