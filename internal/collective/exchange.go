package collective

import (
	"cmp"
	"fmt"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/wire"
)

// An exchange combines one value from each member of a group, and gives every member the result.
//
// Both sides of a swap combine the same two values in the same order, so every rank ends with the same bits, whatever
// the timing. Every exchange of a group has the same rounds, so ranks that make different calls still finish them, and
// all learn of the mismatch.
type exchange struct {
	engine *Engine
	group  *Group
	// validDuringClose is set if a rank that is closing may still join the exchange.
	validDuringClose bool
	merge            merge

	// rounds holds the unfinished rounds. sent is set once the step of the first of them has been sent.
	rounds []round
	sent   bool
	// arrived counts the members, from the first, whose steps to all have arrived.
	arrived int
	// unpulled holds, by rank, the rest of each long step that its receiver has yet to ask for.
	unpulled map[int][]byte
	// awaited is the rank that the exchange waits for.
	awaited int
	partial
	router router
	// source and destination pin the application's regions while the exchange may use their memory.
	source, destination mem.Ref
}

// A merge says how the members' values combine. The zero merge concatenates them.
type merge struct {
	kernel  arith.Kernel
	combine func(lower, upper []byte) []byte
	// result, unless it is nil, is where the kernel's last combination goes. The calls are known to match by then.
	result []byte
	// routes is set if there is a value for each pair of members, which the router passes on (route.go).
	routes bool
}

// A partial is the combined result of a range of adjacent members.
type partial struct {
	// callers holds the first member of the range, and then a member whose call differs, if there is one.
	callers [2]caller
	// number is that of the first member's operation.
	number uint64
	lacks  lack
	// err is the first failure of a member.
	err *fault.Error
	// value is a buffer from the engine's pool, or else is borrowed from one of the application's regions and must
	// not be reused. It is empty unless hasValue.
	value    []byte
	borrowed bool
}

func (p *partial) dropValue(pool *bufferPool) {
	if !p.borrowed {
		pool.put(p.value)
	}
	p.value, p.borrowed = nil, false
}

func swapValues(a, b *partial) {
	a.value, b.value = b.value, a.value
	a.borrowed, b.borrowed = b.borrowed, a.borrowed
}

// A lack is a set of reasons why members have given no value.
type lack uint8

const (
	notReady lack = 1 << iota // A precondition has not fired.
	notEager                  // The data is too large for a step or is on a GPU, or the member has no room for it now.
	// Unlike the others, sourceFreed arises during an exchange, so only some members may learn of it. It must not change
	// which exchanges follow.
	sourceFreed
)

// A caller is a member, and the name of the call that it made.
type caller struct {
	rank int32
	call string
	// culprits is set only if the member called Close in place of the collective. It is its countCulprits at the time.
	culprits int32
}

func (p *partial) mismatched() bool { return p.callers[1].call != "" }

func (p *partial) hasValue() bool { return !p.mismatched() && p.lacks == 0 && p.err == nil }

func (p *partial) describeMismatch() string {
	a, b := p.callers[0], p.callers[1]
	return fmt.Sprintf("rank %d called %s while rank %d called %s", a.rank, a.call, b.rank, b.call)
}

var errOtherValues = fault.New(fault.Mismatch, "another member sent values that do not fit the call: %w", wire.ErrMalformed)

// reset discards what is left of the previous exchange.
func (x *exchange) reset() {
	x.dropValue(&x.engine.buffers)
	x.source.Release()
	x.destination.Release()
	x.router.reset(&x.engine.buffers)
	clear(x.unpulled)
	x.partial, x.merge = partial{}, merge{}
	x.rounds, x.sent, x.arrived = x.group.rounds, false, 0
}

// checkBorrowed withholds the exchange's value if the application has freed a source from which it borrows.
func (x *exchange) checkBorrowed() {
	if !x.source.Intact() {
		x.lacks |= sourceFreed
	}
}

// advance runs as many rounds as it can, and reports whether the exchange has no more to send or receive.
func (x *exchange) advance(ch *channel) bool {
	if len(x.rounds) > 0 && x.rounds[0].role == toAll {
		if done := x.doOneRound(ch); !done {
			return false
		}
	}
	for len(x.rounds) > 0 {
		r := x.rounds[0]
		x.awaited = x.group.ranks[r.member]
		if !x.sent && r.send {
			x.send(ch, r.member, r.role)
		}
		x.sent = true
		if r.receive {
			at := x.engine.findWhole(ch, x.awaited)
			if at < 0 {
				return false
			}
			x.receive(r, ch.remove(at))
		}
		x.rounds, x.sent = x.rounds[1:], false
	}
	if len(x.unpulled) == 0 {
		return true
	}
	for x.awaited = range x.unpulled {
		break
	}
	return false
}

func (x *exchange) receive(r round, s *step) {
	x.routeIn(s)
	switch {
	case r.role == foldIn: // The step is an announcement, which has no value.
	case r.role == foldOut:
		x.partial, s.partial = s.partial, x.partial
	case r.member < x.group.index:
		x.partial, s.partial = s.partial, x.partial
		fallthrough
	default:
		x.join(&x.partial, &s.partial)
	}
	x.engine.recycleStep(s)
}

// join adds the result of a range of members to that of the range before it.
func (x *exchange) join(lower, upper *partial) {
	switch {
	case lower.mismatched():
	case upper.mismatched():
		lower.callers = upper.callers
	case upper.callers[0].call != lower.callers[0].call:
		lower.callers[1] = upper.callers[0]
	}
	lower.lacks |= upper.lacks
	lower.err = cmp.Or(lower.err, upper.err)
	m, pool := &x.merge, &x.engine.buffers
	if m.kernel != 0 && lower.hasValue() && len(lower.value) != len(upper.value) {
		lower.err = errOtherValues
	}
	switch {
	case !lower.hasValue():
		lower.dropValue(pool)
	case len(x.rounds) == 1 && m.result != nil && len(m.result) == len(lower.value):
		m.kernel.Combine(m.result, lower.value, upper.value)
		lower.dropValue(pool)
		lower.value, lower.borrowed = m.result, true
	case m.kernel != 0 && lower.borrowed:
		m.kernel.Combine(upper.value, lower.value, upper.value)
		swapValues(lower, upper)
	case m.kernel != 0:
		m.kernel.Apply(lower.value, upper.value)
	case m.combine != nil:
		lower.value = append(lower.value[:0], m.combine(lower.value, upper.value)...)
	case len(lower.value) == 0:
		swapValues(lower, upper)
	case len(upper.value) > 0 && lower.borrowed:
		lower.value, lower.borrowed = append(append(pool.get(), lower.value...), upper.value...), false
	default:
		lower.value = append(lower.value, upper.value...)
	}
}
