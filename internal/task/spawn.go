package task

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
)

// A Call is the arguments of Spawn.
type Call struct {
	Definition *Definition
	Rank       int
	// Argument passes to the engine.
	Argument []byte
	// Result, unless it is nil, is set before the task's event succeeds.
	Result   *[]byte
	Label    string
	Priority int32
	// GPU is the one that it runs on, or -1.
	GPU int32
	// Refusal is what the caller has found wrong with it, if anything.
	Refusal *fault.Error
}

// An order is what a rank needs to run a task.
type order struct {
	definition    *Definition
	argument      []byte
	priority, gpu int32
	family        ops.Family
	depth         int64
}

// set copies an order field by field. Wider moves would stall on the stores that have
// just made it.
func (o *order) set(from *order) {
	o.definition, o.argument, o.priority, o.gpu = from.definition, from.argument, from.priority, from.gpu
	o.family, o.depth = from.family, from.depth
}

// A spawn is a task as its requester sees it.
type spawn struct {
	ops.Op
	order
	engine    *Engine
	target    int
	result    *[]byte
	inStarted fifo.Link[*spawn]

	// run is set for a task of this rank, and the rest for one of another.
	run      *run
	inUnsent fifo.Link[*spawn]
	// letter is a long argument that has not been acknowledged.
	letter *link.Message
	// stopped is why the task is to end early, if it is.
	stopped *fault.Error
	// answered is set once err is final.
	answered bool
	err      *fault.Error
}

// Spawn submits a task. It takes the lock.
func (e *Engine) Spawn(ctx context.Context, call *Call, after []event.ID) event.ID {
	caller, span, trail := e.core.CallerOf(ctx), ops.SpanOf(ctx), e.core.Ledger.Sample(ctx, ledger.Task, call.Definition.Name)
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	var (
		ticket ops.Ticket
		err    *fault.Error
	)
	switch {
	case call.Rank < 0 || call.Rank >= e.node.Ranks():
		err = fault.New(fault.Invalid, "the job has no rank %d; use one from 0 to %d", call.Rank, e.node.Ranks()-1)
	case call.Refusal != nil:
		err = call.Refusal
	case len(call.Argument) > MaxValueBytes:
		err = fault.New(fault.Invalid, "its argument has %d B, and the limit is %d; put the data in a region and pass its handle",
			len(call.Argument), MaxValueBytes)
	default:
		ticket, err = e.core.AdmitFor(ctx, caller, e.node.Rank(), call.Rank, len(call.Argument))
	}
	if err != nil {
		e.core.Ledger.Refused(trail, err)
		return e.core.Failed(err.In(fmt.Sprintf("task %s (requested by rank %d)", call.Definition.Name, e.node.Rank())))
	}

	s := e.spare.Get()
	id := e.core.Open(&s.Op, s, ledger.Task, ticket)
	s.engine, s.target, s.result = e, call.Rank, call.Result
	s.definition, s.argument, s.priority, s.gpu = call.Definition, call.Argument, call.Priority, call.GPU
	if s.family, s.depth = (ops.Family{Rank: id.Rank, Number: id.Number}), 0; caller != nil {
		s.family, s.depth = caller.Family, caller.Depth+1
	}
	info := &s.Entry.Info
	info.Task, info.Dst.Rank, info.Label = call.Definition.Name, int32(call.Rank), call.Label
	s.Entry.Trace(span, trail)
	e.core.Launch(&s.Op, after)
	return id
}

// Start implements ops.Body.
func (s *spawn) Start() {
	e := s.engine
	e.started.Push(&s.inStarted, s)
	switch err := e.core.LocalPairError(s.target, s.target); {
	case err != nil:
		s.finish(err)
	case s.target == e.node.Rank():
		s.run = e.newRun(s.Entry)
		s.run.set(&s.order)
		s.run.spawn, s.argument = s, nil
		e.enqueue(s.run)
	default:
		e.partner(s.target).offer(s)
	}
}

// Stop implements ops.Stopper.
func (s *spawn) Stop(err *fault.Error) {
	if s.run != nil {
		s.run.stop(err)
	} else {
		s.engine.partner(s.target).recall(s, err)
	}
}

// chainBytes is the length beyond which an error that passes up through nested
// tasks gains no more of their names.
const chainBytes = 1024

func (s *spawn) finish(err *fault.Error) {
	s.engine.started.Remove(&s.inStarted)
	if err != nil && (len(err.Text) < chainBytes || s.depth == 0 || err.Code == fault.Task) {
		err = err.In(s.Name())
	}
	s.engine.core.Finish(&s.Op, err)
}

func (s *spawn) deliver(result []byte) {
	if s.result != nil && !s.Abandoned() {
		*s.result = result
	}
}

// Recycle implements ops.Body.
func (s *spawn) Recycle() {
	s.argument, s.result, s.run, s.stopped, s.answered, s.err = nil, nil, nil, nil, false, nil
	s.engine.spare.Put(s)
}
