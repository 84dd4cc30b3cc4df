package collective

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// MaxValueBytes limits one rank's encoded value, except in a reduction.
const MaxValueBytes = 64 << 20

// minLargeValueBytes keeps handles and other short values eager in a group of any size.
const minLargeValueBytes = 4 << 10

// A Call is one rank's part in a collective on encoded Go values.
type Call struct {
	// Name describes the call, and must be the same on all ranks.
	Name string
	Site ledger.Site
	// Kind is Barrier, Broadcast, AllReduce or AllGather. Root is a broadcast's, as an index in the group.
	Kind plan.Kind
	Root int
	// Value becomes the engine's. It is empty in a broadcast, except on the root.
	Value  []byte
	Kernel arith.Kernel
	// Combine, unless it is nil, merges the short values of two adjacent ranges of members in a call of no other kind.
	Combine func(lower, upper []byte) []byte
}

// A valueCall is what a call on values has in place of regions. If the values are too large to be eager, the call
// attaches its result, and becomes a collective on that region, in place. It implements progress.Job, to allocate the
// result.
type valueCall struct {
	Call
	call     *call
	result   []byte
	attached region.Handle
}

// Run makes a collective call, and returns the combination of every rank's value. If ctx ends first, the collective
// still takes place, so that the ranks' later calls match up. It takes the lock.
func (e *Engine) Run(ctx context.Context, g *Group, call Call) ([]byte, error) {
	e.node.Lock()
	ticket, err := e.admit(ctx, g, len(call.Value))
	if err != nil {
		e.node.FlushAndUnlock()
		return nil, err.In(call.Name)
	}
	return e.runAndUnlock(ctx, g, call, ticket)
}

// runAndUnlock starts a call, releases the lock, and waits for the result. Close's own calls pass a zero ticket.
func (e *Engine) runAndUnlock(ctx context.Context, g *Group, call Call, ticket ops.Ticket) ([]byte, error) {
	g.prepare(e.topology)
	v := &valueCall{Call: call}
	s := callState{name: call.Name, values: v, eager: true}
	if ticket != (ops.Ticket{}) {
		s.failure = g.checkOrder()
	}
	s.shape = plan.Shape{Kind: call.Kind, Members: len(g.ranks), Self: g.index, Root: call.Root, Kernel: call.Kernel}
	id := e.launch(&s, g, ticket, &callInfo{
		detail: &ledger.Detail{Site: call.Site, Group: &g.description}, span: ops.SpanOf(ctx),
		validDuringClose: ticket == ops.Ticket{} || e.core.CallerOf(ctx) != nil,
	}, nil)
	e.node.FlushAndUnlock()
	err := e.core.WaitFor(ctx, id)
	if failure, ok := errors.AsType[*event.Failure](err); ok {
		return nil, failure.Err // The call has used none of the application's memory.
	}
	if err != nil {
		return nil, err
	}
	return v.result, nil
}

func (c *call) giveValue() {
	v, limit := c.values, maxEagerBytes
	if v.Kind == plan.AllGather {
		limit = max(limit/c.shape.Members, minLargeValueBytes)
	}
	if len(v.Value) > limit {
		c.lacks = notEager
		return
	}
	c.merge.combine = v.Combine
	c.value = append(c.value, v.Value...)
}

func (c *call) giveValueSize() {
	c.value = binary.LittleEndian.AppendUint64(c.value, uint64(len(c.values.Value)))
}

// allocateValues makes room for the result, once an exchange has brought the size of every member's value.
func (c *call) allocateValues() {
	s, v := &c.shape, c.values
	if len(c.value) != 8*s.Members {
		c.end(errOtherValues)
		return
	}
	s.DstAt = make([]int64, s.Members+1)
	for member := range s.Members {
		size := binary.LittleEndian.Uint64(c.value[8*member:])
		if size > uint64(max(MaxValueBytes, len(v.Value))) {
			c.end(errOtherValues)
			return
		}
		s.Bytes = max(s.Bytes, int64(size))
		s.DstAt[member+1] = s.DstAt[member] + int64(size)
	}
	v.call = c
	c.engine.node.Defer(v)
}

// Run implements progress.Job.
func (v *valueCall) Run() {
	switch s := &v.call.shape; {
	case s.Kind == plan.AllGather:
		v.result = make([]byte, s.DstAt[s.Members])
		copy(v.result[s.DstAt[s.Self]:], v.Value)
	case int64(len(v.Value)) == s.Bytes:
		v.result = v.Value
	default:
		v.result = make([]byte, s.Bytes)
	}
}

// Done implements progress.Job.
func (v *valueCall) Done() {
	c := v.call
	whole, err := c.engine.dma.AttachOwn(v.result)
	v.attached, v.Value = whole.Handle, nil
	c.own = buffers{src: whole, dst: whole, inPlace: true}
	if err != nil {
		c.failure = err
	} else if c.shape.Kind == plan.AllGather {
		c.own.src = whole.Window(c.shape.DstBlock(c.shape.Self))
	}
	c.offer()
}

func (c *call) releaseValues() {
	if v := c.values; v.attached != (region.Handle{}) {
		c.engine.dma.DetachOwn(v.attached, int64(len(v.result)))
	}
}
