package ledger

import (
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A Kind is a sort of operation.
type Kind uint8

// The kinds.
const (
	Copy Kind = iota
	Merge
	Collective
	// Event stands for another rank's event.
	Event
	Fill
	Reduction
	Task
	UserEvent
	Trigger
	Cancel
	// Stream stands for the application's work on the GPU that is its Dst.
	Stream
)

var kindNames = [...]string{
	Copy: "copy", Merge: "merge", Collective: "collective", Event: "event", Fill: "fill", Reduction: "reduction",
	Task: "task", UserEvent: "user event", Trigger: "trigger", Cancel: "cancel", Stream: "stream",
}

func (k Kind) String() string { return kindNames[k] }

// MovesData reports whether operations of the kind are copies of some sort.
func (k Kind) MovesData() bool { return k == Copy || k == Fill || k == Reduction }

// A State is how far an operation has come. A completed one leaves the ledger.
type State uint8

// The states.
const (
	vacant State = iota
	// Created operations wait for their preconditions.
	Created
	// Ready operations wait for a resource. A user event is Ready while it is awaited.
	Ready
	// Started operations are under way.
	Started
)

// A Wait is what an operation needs next.
type Wait uint8

// The waits; package watchdog describes them. A wait for a buffer is not among
// them, because it is the state of a whole flow: see [Link].
const (
	OnPrecondition Wait = iota
	OnCredit
	OnLink
	OnPeer
	OnCopier
	OnGPU
	OnTrigger
	OnWorker
	OnTask
	OnEvent
	OnAdmission
	OnOwner
	OnMember
	OnKernel
	waits
)

var waitNames = [waits]watchdog.Wait{
	OnPrecondition: watchdog.WaitPrecondition, OnCredit: watchdog.WaitCredit, OnLink: watchdog.WaitLink,
	OnPeer: watchdog.WaitPeer, OnCopier: watchdog.WaitCopier, OnGPU: watchdog.WaitGPU, OnTrigger: watchdog.WaitTrigger,
	OnWorker: watchdog.WaitWorker, OnTask: watchdog.WaitTask, OnEvent: watchdog.WaitEvent, OnAdmission: watchdog.WaitAdmission,
	OnOwner: watchdog.WaitOwner, OnMember: watchdog.WaitMember, OnKernel: watchdog.WaitKernel,
}

// NoPeer is the peer of a wait that is local.
const NoPeer = -1

// A Span is the trace context of whoever asked for an operation.
type Span struct {
	Trace trace.TraceID
	ID    trace.SpanID
	Flags trace.TraceFlags
	// Own is set if it is the operation's own span instead, because that was sampled.
	Own bool
	// The padding lets a copy be two moves, which do not stall on the stores before them.
	_ [6]byte
}

// Info is what stays the same over an operation's life.
type Info struct {
	Kind      Kind
	Dims      uint8
	Requester int32
	Number    uint64
	Label     string
	Span      Span
	// Task is the name of a task, which runs on rank Dst.Rank.
	Task   string
	Detail *Detail

	// A copy also has these, and Dims.
	Src, Dst     region.Place
	Shape        [4]int64
	ElementBytes int64
}

// A Detail is the part of an Info that copies and tasks do without.
type Detail struct {
	// Site called a collective or made a user event.
	Site  Site
	Group *Group
	// Target is the user event of a trigger.
	Target snapshot.Ref
	// sentTo is one more than SentTo.
	sentTo atomic.Int32
}

// ManyRanks stands for more than one.
const ManyRanks = snapshot.ManyRanks

// SentTo returns the rank to which the application has sent a user event's handle, NoPeer or ManyRanks.
func (d *Detail) SentTo() int { return int(d.sentTo.Load()) - 1 }

// NoteSent adds to SentTo.
func (d *Detail) NoteSent(to int) {
	if before := d.SentTo(); before != NoPeer && before != to {
		to = ManyRanks
	}
	d.sentTo.Store(int32(to + 1))
}

func (i *Info) ref() snapshot.Ref { return snapshot.Ref{Rank: int(i.Requester), Number: i.Number} }

// Bytes returns the size of a copy.
func (i *Info) Bytes() int64 {
	return (&watchdog.Copy{Shape: i.Shape[:i.Dims], ElementBytes: i.ElementBytes}).Bytes()
}

// Describe returns the part of an operation's description that Info holds.
func (i *Info) Describe() watchdog.Operation {
	op := watchdog.Operation{Kind: kindNames[i.Kind], Requester: int(i.Requester), Number: i.Number, Label: i.Label, Peer: NoPeer}
	if i.Span.Trace.IsValid() {
		op.TraceID = i.Span.Trace.String()
	}
	if d := i.Detail; d != nil {
		op.Site, op.Group = d.Site.String(), d.Group.String()
	}
	if i.Kind == Task {
		op.Task = &watchdog.Task{Name: i.Task, Rank: int(i.Dst.Rank)}
	}
	if i.Kind == Stream {
		op.GPU = &watchdog.Place{Rank: int(i.Dst.Rank), GPU: int(i.Dst.GPU)}
	}
	if i.Kind.MovesData() {
		op.Copy = &watchdog.Copy{
			Src:   watchdog.Place{Rank: int(i.Src.Rank), GPU: int(i.Src.GPU)},
			Dst:   watchdog.Place{Rank: int(i.Dst.Rank), GPU: int(i.Dst.GPU)},
			Shape: append([]int64(nil), i.Shape[:i.Dims]...), ElementBytes: i.ElementBytes,
		}
	}
	return op
}

// An Entry is one unfinished operation. Its owner fills in Info and then calls
// Set, which shows the entry to the observer; Info and After must not change after that.
type Entry struct {
	Info
	// After holds the preconditions that had not fired at first.
	After []snapshot.Ref
	// firstAfter spares the usual single precondition an allocation.
	firstAfter [1]snapshot.Ref
	created    time.Duration
	chunk      *chunk
	// status lies in the chunk.
	status *cpu.Word
	// Timeline is nil unless the operation is traced. The observer never reads it.
	Timeline *Timeline

	// Unwritten counts the bytes of a copy that remote writes have yet to deliver.
	Unwritten atomic.Int64

	// Goroutine runs a task. Awaited is the event that the task waits for, if nothing
	// else can end that wait. Each means something only in the matching state.
	Goroutine cpu.Word
	Awaited   atomic.Pointer[snapshot.Ref]

	// Outcome may be set until Close. The observer reads it and these only after that.
	Outcome      Outcome
	began, ended time.Duration
	serial       uint64
}

// A Flag is a lasting fact about an entry.
type Flag uint64

const (
	// Shared says that another rank waits for it.
	Shared Flag = 4 << iota
	// Disowned says that a verdict has failed it, and that it may never end.
	Disowned
	// Partial says that it is one of the pieces of a copy, which all have that copy's number.
	Partial Flag = 1 << 31
)

// Raise sets a flag.
func (e *Entry) Raise(flag Flag) { e.status.Store(e.status.Load() | uint64(flag)) }

func (e *Entry) set(s status) {
	e.status.Store(e.status.Load()&uint64(Shared|Disowned|Partial) | uint64(s))
}

// Set records the operation's state, and what it waits on.
func (e *Entry) Set(state State, wait Wait, peer int) {
	e.set(newStatus(state, wait, peer))
	if e.Timeline != nil {
		e.follow(wait)
	}
}

// follow is apart so that Set is inlined.
//
//go:noinline
func (e *Entry) follow(wait Wait) { e.Timeline.Enter(stageOf[wait]) }

// SetItem records that the operation is the item with a number in the flow to a
// peer. That flow's marks then tell how much of it has left. It implements link.Entry.
func (e *Entry) SetItem(peer int, number uint64) (traced bool) {
	e.set(newStatus(Started, OnLink, peer) | status(number<<32))
	e.Timeline.Enter(InFlow)
	return e.Timeline != nil
}

// TracePack implements link.Entry.
func (e *Entry) TracePack() { e.Timeline.Enter(InStaging) }

// TraceWrite implements link.Entry.
func (e *Entry) TraceWrite() { e.Timeline.Enter(OnTheWire) }

// A status is a state, the flags, a wait, a peer of 23 bits and the low half of an item's
// number, in one word.
type status uint64

func newStatus(state State, wait Wait, peer int) status {
	return status(state) | status(wait)<<4 | status(peer+1)<<8
}

func (s status) state() State       { return State(s & 3) }
func (s status) vacant() bool       { return s.state() == vacant }
func (s status) has(flag Flag) bool { return Flag(s)&flag != 0 }
func (s status) unwanted() bool     { return s.state() == Created && s.wait() == OnTrigger }
func (s status) wait() Wait         { return Wait(s>>4) & 0xf }
func (s status) peer() int          { return int(uint32(s)<<1>>9) - 1 }
func (s status) item() uint32       { return uint32(s >> 32) }
