package ledger

import (
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A Kind is a kind of operation.
type Kind uint8

// The kinds.
const (
	Copy Kind = iota
	Merge
	Collective
	Event // A local proxy for another rank's event.
	Fill
	Reduction
	Task
	UserEvent
	Trigger
	Cancel
	Stream // The application's own work on a stream of the GPU in Dst.
	CounterWait
	Send
	Receive
	Signal // An addition to a counter, without any data.
)

var kindNames = [...]string{
	Copy: "copy", Merge: "merge", Collective: "collective", Event: "event", Fill: "fill", Reduction: "reduction",
	Task: "task", UserEvent: "user event", Trigger: "trigger", Cancel: "cancel", Stream: "stream",
	CounterWait: "counter wait", Send: "send", Receive: "receive", Signal: "signal",
}

func (k Kind) String() string { return kindNames[k] }

// WithLabel names an operation that has no entry, such as one that was refused. The label may be empty.
func (k Kind) WithLabel(label string) string {
	if label == "" {
		return k.String()
	}
	return fmt.Sprintf("%v %q", k, label)
}

// MovesData reports whether the kind is a copy, a fill or a reduction.
func (k Kind) MovesData() bool { return k == Copy || k == Fill || k == Reduction }

// A State is how far an operation has come. A finished operation leaves the ledger.
type State uint8

// The states.
const (
	vacant  State = iota
	Created       // It waits for its preconditions.
	Ready         // It waits for a resource. A user event is Ready while something waits for it.
	Started       // It is under way.
)

// A Wait is what an operation needs next.
type Wait uint8

// The waits, which package watchdog describes. Waiting for an output buffer is a state of a whole flow; see [Link].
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
	OnCounter
	OnSender
	OnReceiver
	OnRequest
	waits
)

var waitNames = [waits]watchdog.Wait{
	OnPrecondition: watchdog.WaitPrecondition, OnCredit: watchdog.WaitCredit, OnLink: watchdog.WaitLink,
	OnPeer: watchdog.WaitPeer, OnCopier: watchdog.WaitCopier, OnGPU: watchdog.WaitGPU, OnTrigger: watchdog.WaitTrigger,
	OnWorker: watchdog.WaitWorker, OnTask: watchdog.WaitTask, OnEvent: watchdog.WaitEvent, OnAdmission: watchdog.WaitAdmission,
	OnOwner: watchdog.WaitOwner, OnMember: watchdog.WaitMember, OnKernel: watchdog.WaitKernel,
	OnCounter: watchdog.WaitCounter, OnSender: watchdog.WaitSender, OnReceiver: watchdog.WaitReceiver, OnRequest: watchdog.WaitRequest,
}

// NoPeer is the peer of a wait that is local.
const NoPeer = -1

// A Span is the trace context of the code that submitted an operation.
type Span struct {
	Trace trace.TraceID
	ID    trace.SpanID
	Flags trace.TraceFlags
	// Own is set if the operation is traced. This is then the operation's own span, and not its submitter's.
	Own bool
	// The padding lets the compiler copy a Span with two 16-byte moves, which do not stall on preceding stores.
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

	// These fields, and Dims, are for copies, fills and reductions. Messages store theirs here too (message.go).
	Src, Dst     region.Place
	Shape        [4]int64
	ElementBytes int64
}

// A Detail is the part of an Info that copies and tasks do not need.
type Detail struct {
	// Site is where the application called a collective, or made a user event or a counter.
	Site  Site
	Group *Group
	// Call names a collective on regions, whose Label may be the application's.
	Call string
	// Limit is set if the collective is expected. See snapshot.Expected.
	Limit time.Duration
	// Counter is what a CounterWait waits for.
	Counter *Counter
	// Target is the user event that a trigger fires.
	Target snapshot.Ref
	// sentTo is one more than SentTo, so that zero means NoPeer.
	sentTo atomic.Int32
}

// ManyRanks stands for more than one rank.
const ManyRanks = snapshot.ManyRanks

// SentTo returns the rank to which the application has sent a user event's handle, NoPeer or ManyRanks.
func (d *Detail) SentTo() int { return int(d.sentTo.Load()) - 1 }

// NoteSent records that the application has sent the user event's handle to a rank.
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
		if d.Call != i.Label {
			op.Call = d.Call
		}
	}
	if i.Kind == CounterWait {
		op.Counter = &watchdog.Counter{Label: i.Detail.Counter.Label, Wanted: i.wanted()}
	}
	if i.Kind == Task {
		op.Task = &watchdog.Task{Name: i.Task, Rank: int(i.Dst.Rank)}
	}
	if i.Kind.isMessage() {
		i.describeMessage(&op)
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

// An Entry is one unfinished operation. The data path fills in Info and then calls Set, which makes the entry visible
// to observers. Info and After must not change after that.
type Entry struct {
	Info
	// After holds the preconditions that had not fired when the operation was submitted.
	After []snapshot.Ref
	// firstAfter is the initial array of After, so that the usual single precondition needs no allocation.
	firstAfter [1]snapshot.Ref
	created    time.Duration
	chunk      *chunk
	// status points into the chunk.
	status *cpu.Word
	// Timeline is nil unless the operation is traced. Observers never read it.
	Timeline *Timeline

	// Unwritten counts the bytes of a copy that bulk lanes have yet to write, or RDMA writes to deliver.
	Unwritten atomic.Int64

	// Goroutine is the goroutine of a task that has started. While the task's wait is OnEvent, Awaited is that event,
	// or nil if something else could end the wait too.
	Goroutine cpu.Word
	Awaited   atomic.Pointer[snapshot.Ref]

	// matchedSend and matchedSource name the send that a receive is matched with (message.go).
	matchedSend, matchedSource cpu.Word

	// Agreed is a collective's Number while it is not waiting to compare itself with the other members' calls.
	Agreed cpu.Word

	// Outcome may be set until Ledger.Close. Observers read these fields only after that.
	Outcome      Outcome
	began, ended time.Duration
	serial       uint64
}

// A Flag is a fact about an entry that stays true until the operation ends.
type Flag uint64

const (
	// Shared says that another rank waits for the operation.
	Shared Flag = 4 << iota
	// Disowned says that a verdict has failed the operation, and that it may never end.
	Disowned
	// Partial says that the entry is one piece of a copy. All the pieces have that copy's number.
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
		e.enterStage(wait)
	}
}

// enterStage is a separate function so that Set can be inlined.
//
//go:noinline
func (e *Entry) enterStage(wait Wait) { e.Timeline.Enter(stageOf[wait]) }

// SetItem implements link.Entry. It records the operation's item number in the flow to a peer, so that the link's
// counters show how much of the operation has been sent.
func (e *Entry) SetItem(peer int, number uint64) (traced bool) {
	e.set(newStatus(Started, OnLink, peer) | status(number<<32))
	e.Timeline.Enter(InFlow)
	return e.Timeline != nil
}

// SetUnwritten implements link.Entry.
func (e *Entry) SetUnwritten(bytes int64) { e.Unwritten.Store(bytes) }

// TracePack implements link.Entry.
func (e *Entry) TracePack() { e.Timeline.Enter(InStaging) }

// TraceWrite implements link.Entry.
func (e *Entry) TraceWrite() { e.Timeline.Enter(OnTheWire) }

// A status packs what changes about an entry into one word: the State in bits 0 and 1, the flags in bits 2, 3 and 31,
// the Wait in bits 4 to 8, the peer plus one in bits 9 to 30, and the low half of an item number in the top 32 bits.
type status uint64

func newStatus(state State, wait Wait, peer int) status {
	return status(state) | status(wait)<<4 | status(peer+1)<<9
}

func (s status) state() State       { return State(s & 3) }
func (s status) vacant() bool       { return s.state() == vacant }
func (s status) has(flag Flag) bool { return Flag(s)&flag != 0 }
func (s status) wait() Wait         { return Wait(s>>4) & 0x1f }
func (s status) peer() int          { return int(uint32(s)<<1>>10) - 1 }
func (s status) item() uint32       { return uint32(s >> 32) }

// unwatched reports whether the entry is a user event that nothing waits for.
func (s status) unwatched() bool { return s.state() == Created && s.wait() == OnTrigger }

// mismatched reports whether the entry is a collective that waits for the verdict on a mismatch.
func (s status) mismatched() bool {
	return s.state() == Started && s.wait() == OnMember && s.peer() == NoPeer
}
