package ledger

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/base/fault"
)

// A Tracer makes spans of trails. Only Begin is called without the owner's lock, and
// only it may block.
type Tracer interface {
	// Begin returns the span of an operation that is to be traced, or nil. now is the
	// coarse clock, and task is "" for other kinds.
	Begin(ctx context.Context, now time.Duration, kind Kind, task string) trace.Span
	// End takes a trail for good.
	End(*Timeline)
	// TraceOf returns the trace that an operation with none is exported in, if it sticks.
	TraceOf(requester int, number uint64) trace.TraceID
}

// A Stage is a part of an operation's time on one rank. It may skip stages, but never
// goes back to one.
type Stage uint8

// The stages.
const (
	InAdmission Stage = iota
	InPreconditions
	InCredit
	InWorkerQueue
	// InFlow is queued for a peer, with no buffer yet.
	InFlow
	InStaging
	OnTheWire
	AtPeer
	InCopier
	InGPU
	InTask
	Stages
)

// stageOf has the first stage, which changes nothing, for the other waits.
var stageOf = [waits]Stage{
	OnPrecondition: InPreconditions, OnCredit: InCredit, OnWorker: InWorkerQueue, OnLink: InFlow,
	OnPeer: AtPeer, OnCopier: InCopier, OnGPU: InGPU, OnTask: InTask,
}

// A Role is what a rank has to do with an operation.
type Role uint8

// The roles.
const (
	Requester Role = iota
	// Server is the source of another rank's copy, or runs its task.
	Server
	// Piece is a part of a copy of many rows or fields, on its requester.
	Piece
	// Receiver is the destination of a stream. Of the Info it knows only Kind, Src.Rank,
	// Dst and the size.
	Receiver
)

// A Timeline is the times of a sampled operation on one rank. The few that have one read
// the real clock; for the rest, tracing is a test for nil.
type Timeline struct {
	Role Role
	// Span is set on the requester.
	Span trace.Span
	// Entered is zero for the stages that were skipped.
	Entered [Stages]time.Time
	stage   Stage

	// These are set by the time of Tracer.End.
	Info Info
	Outcome
	Ended time.Time
}

// Enter records the start of a stage, unless the operation has come that far already.
// A nil Trail ignores it.
func (t *Timeline) Enter(stage Stage) {
	if t != nil && stage > t.stage {
		t.enter(stage)
	}
}

// enter is apart, like sample and carry, so that the tests for nil are inlined.
//
//go:noinline
func (t *Timeline) enter(stage Stage) { t.stage, t.Entered[stage] = stage, time.Now() }

func newTrail(role Role, span trace.Span) *Timeline {
	t := &Timeline{Role: role, Span: span}
	t.enter(InAdmission)
	return t
}

// Sample returns the trail of an operation that is being submitted, or nil. Call it
// without the lock, and pass the trail to Entry.Trace or Refused.
func (l *Ledger) Sample(ctx context.Context, kind Kind, task string) *Timeline {
	if l.Tracer == nil {
		return nil
	}
	return l.sample(ctx, kind, task)
}

func (l *Ledger) sample(ctx context.Context, kind Kind, task string) *Timeline {
	span := l.Tracer.Begin(ctx, time.Duration(l.clock.Load()), kind, task)
	if span == nil {
		return nil
	}
	return newTrail(Requester, span)
}

// Trace gives a new entry its caller's span, or with a trail its own.
func (e *Entry) Trace(caller Span, t *Timeline) {
	if e.Span = caller; t != nil {
		e.carry(t)
	}
}

func (e *Entry) carry(t *Timeline) {
	e.Timeline, e.Span = t, SpanFrom(t.Span.SpanContext())
	e.Span.Own = true
}

// Follow returns a trail for this rank's part in an operation that was sampled, or nil.
func (l *Ledger) Follow(span *Span, role Role) *Timeline {
	if !span.Own || l.Tracer == nil {
		return nil
	}
	return newTrail(role, nil)
}

// Refused ends the trail, if there is one, of an operation that was not admitted.
func (l *Ledger) Refused(t *Timeline, err *fault.Error) {
	if t != nil {
		t.Err = err
		l.Deliver(t)
	}
}

// EndTimeline ends an entry's trail, if it has one. Close does that too.
func (l *Ledger) EndTimeline(e *Entry, outcome Outcome) {
	if t := e.Timeline; t != nil {
		e.Timeline, t.Info, t.Outcome = nil, e.Info, outcome
		l.Deliver(t)
	}
}

// Deliver ends a trail whose Info and Outcome are set.
func (l *Ledger) Deliver(t *Timeline) {
	t.Ended = time.Now()
	l.Tracer.End(t)
}

// SpanFrom keeps what ranks pass on of a span's context.
func SpanFrom(c trace.SpanContext) Span {
	return Span{Trace: c.TraceID(), ID: c.SpanID(), Flags: c.TraceFlags()}
}

// Under returns a context in which the span is the parent, as from another process.
func (s Span) Under(ctx context.Context) context.Context {
	return trace.ContextWithRemoteSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: s.Trace, SpanID: s.ID, TraceFlags: s.Flags}))
}
