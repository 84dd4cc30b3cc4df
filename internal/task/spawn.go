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

// An error that passes up through nested tasks gains each task's name, until it is maxErrorChainBytes long.
const maxErrorChainBytes = 1024

// A Call holds the arguments of Spawn.
type Call struct {
	Definition *Definition
	Rank       int
	// Spawn takes ownership of Argument.
	Argument []byte
	// Result, unless it is nil, is set before the task's event succeeds.
	Result   *[]byte
	Label    string
	Priority int32
	// GPU is the ordinal of the GPU that the task runs on, or -1.
	GPU int32
	// Refusal is set if the caller has found the call invalid. The task then fails with it.
	Refusal *fault.Error
}

// A spec is what a rank needs in order to run a task.
type spec struct {
	definition    *Definition
	argument      []byte
	priority, gpu int32
	family        ops.Family
	// depth counts the task's ancestors. It is 0 for a root task, which no task has spawned.
	depth int64
}

// A spawn is a task on its requester. It implements ops.Body and ops.Stopper.
type spawn struct {
	ops.Op
	spec
	engine    *Engine
	target    int
	result    *[]byte
	inStarted fifo.Link[*spawn]

	// run is set if the task runs on this rank. The fields after it are for a task that runs on another rank.
	run      *run
	inUnsent fifo.Link[*spawn]
	// message carries a long argument, and is set until the link has finished with it.
	message *link.Message
	// stopErr is set once the task has been asked to stop.
	stopErr *fault.Error
	// completed is set once err is the task's final outcome.
	completed bool
	err       *fault.Error
}

// Spawn submits a task. It takes the lock.
func (e *Engine) Spawn(ctx context.Context, call *Call, after []event.ID) event.ID {
	caller, span := e.core.CallerOf(ctx), ops.SpanOf(ctx)
	timeline := e.core.Ledger.Sample(ctx, ledger.Task, call.Definition.Name)
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	var ticket ops.Ticket
	var err *fault.Error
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
		e.core.Ledger.Refused(timeline, err)
		return e.core.Failed(err.In(fmt.Sprintf("task %s (requested by rank %d)", call.Definition.Name, e.node.Rank())))
	}

	s := e.spareSpawns.Get()
	id := e.core.Open(&s.Op, s, ledger.Task, ticket)
	s.engine, s.target, s.result = e, call.Rank, call.Result
	s.definition, s.argument, s.priority, s.gpu = call.Definition, call.Argument, call.Priority, call.GPU
	s.family, s.depth = ops.Family{Rank: id.Rank, Number: id.Number}, 0
	if caller != nil {
		s.family, s.depth = caller.Family, caller.Depth+1
	}
	s.Entry.Task, s.Entry.Dst.Rank, s.Entry.Label = call.Definition.Name, int32(call.Rank), call.Label
	s.Entry.Trace(span, timeline)
	e.core.Launch(&s.Op, after)
	return id
}

func (s *spawn) Start() {
	e := s.engine
	e.started.Push(&s.inStarted, s)
	switch err := e.core.RankError(s.target); {
	case err != nil:
		s.finish(err)
	case s.target == e.node.Rank():
		s.run = e.newRun(s.Entry, &s.spec)
		s.run.spawn = s
		s.argument = nil
		e.enqueue(s.run)
	default:
		e.peer(s.target).queueSpawn(s)
	}
}

func (s *spawn) Stop(err *fault.Error) {
	if s.run != nil {
		s.run.stop(err)
	} else {
		s.engine.peer(s.target).stop(s, err)
	}
}

func (s *spawn) deliver(result []byte) {
	if s.result != nil && !s.Abandoned() {
		*s.result = result
	}
}

func (s *spawn) finish(err *fault.Error) {
	s.engine.started.Remove(&s.inStarted)
	if err != nil && (len(err.Text) < maxErrorChainBytes || s.depth == 0 || err.Code == fault.Task) {
		err = err.In(s.Name())
	}
	s.engine.core.Finish(&s.Op, err)
}

func (s *spawn) Recycle() {
	s.argument, s.result, s.run, s.stopErr, s.completed, s.err = nil, nil, nil, nil, false, nil
	s.engine.spareSpawns.Put(s)
}
