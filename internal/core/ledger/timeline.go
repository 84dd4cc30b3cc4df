package ledger

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/base/fault"
)

// A Tracer turns timelines into spans. Only End always runs under the rank's lock, and only Begin may block.
type Tracer interface {
	// Begin returns a span if the operation is to be traced, or nil. now is the coarse clock, and task is a task's name.
	Begin(ctx context.Context, now time.Duration, kind Kind, task string) trace.Span
	// End takes ownership of a finished timeline.
	End(*Timeline)
	// TraceOf returns the trace in which an untraced operation is exported if it gets stuck.
	TraceOf(requester int, number uint64) trace.TraceID
}

// A Stage is a part of an operation's time on one rank. An operation may skip stages, but never goes back to one.
type Stage uint8

// The stages.
const (
	InAdmission Stage = iota
	InPreconditions
	InCredit
	InWorkerQueue
	InFlow // Queued for a peer, with no output buffer yet.
	InStaging
	OnTheWire
	AtPeer
	InCopier
	InGPU
	InTask
	Stages
)

// stageOf maps a wait to its stage. The waits that it omits map to the first stage, which Enter ignores.
var stageOf = [waits]Stage{
	OnPrecondition: InPreconditions, OnCredit: InCredit, OnWorker: InWorkerQueue, OnLink: InFlow,
	OnPeer: AtPeer, OnCopier: InCopier, OnGPU: InGPU, OnTask: InTask,
	OnSender: AtPeer, OnRequest: AtPeer, OnReceiver: AtPeer,
}

// A Role is a rank's part in an operation.
type Role uint8

// The roles.
const (
	Requester Role = iota
	Server         // The rank is the source of another rank's copy, or runs another rank's task.
	Piece          // The timeline is of one piece of a copy of many rows or fields, on its requester.
	Receiver       // The rank is the destination of a streamed copy. Its Info has only Kind, Src.Rank, Dst and the size.
)

// A Timeline holds the times of a traced operation on one rank. Only traced operations read the real clock. For the
// others, tracing costs a test for nil.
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

// Enter records the start of a stage, unless the operation has come that far already or t is nil.
func (t *Timeline) Enter(stage Stage) {
	if t != nil && stage > t.stage {
		t.enter(stage)
	}
}

// enter is a separate function, like sample and attach, so that its caller's test for nil can be inlined.
//
//go:noinline
func (t *Timeline) enter(stage Stage) { t.stage, t.Entered[stage] = stage, time.Now() }

func newTimeline(role Role, span trace.Span) *Timeline {
	t := &Timeline{Role: role, Span: span}
	t.enter(InAdmission)
	return t
}

// Sample returns a timeline if an operation that is being submitted is to be traced, or nil. Call it without the lock,
// and pass the result to Entry.Trace or Refused.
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
	return newTimeline(Requester, span)
}

// Trace gives a new entry its caller's span or, if t is not nil, the timeline and the operation's own span.
func (e *Entry) Trace(caller Span, t *Timeline) {
	e.Span = caller
	if t != nil {
		e.attach(t)
	}
}

func (e *Entry) attach(t *Timeline) {
	e.Timeline, e.Span = t, SpanFrom(t.Span.SpanContext())
	e.Span.Own = true
}

// Follow returns a timeline for this rank's part in an operation, or nil if its requester does not trace it.
func (l *Ledger) Follow(span *Span, role Role) *Timeline {
	if !span.Own || l.Tracer == nil {
		return nil
	}
	return newTimeline(role, nil)
}

// Refused ends the timeline, if there is one, of an operation that was not admitted.
func (l *Ledger) Refused(t *Timeline, err *fault.Error) {
	if t != nil {
		t.Err = err
		l.Deliver(t)
	}
}

// EndTimeline ends an entry's timeline, if it has one. Close does that too.
func (l *Ledger) EndTimeline(e *Entry, outcome Outcome) {
	if t := e.Timeline; t != nil {
		e.Timeline, t.Info, t.Outcome = nil, e.Info, outcome
		l.Deliver(t)
	}
}

// Deliver ends a timeline whose Info and Outcome are set.
func (l *Ledger) Deliver(t *Timeline) {
	t.Ended = time.Now()
	l.Tracer.End(t)
}

// SpanFrom returns the part of a span's context that ranks send to each other.
func SpanFrom(c trace.SpanContext) Span {
	return Span{Trace: c.TraceID(), ID: c.SpanID(), Flags: c.TraceFlags()}
}

// Under returns a context in which the span is the remote parent of new spans.
func (s Span) Under(ctx context.Context) context.Context {
	return trace.ContextWithRemoteSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: s.Trace, SpanID: s.ID, TraceFlags: s.Flags}))
}
