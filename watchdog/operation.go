package watchdog

import (
	"fmt"
	"path"
	"strconv"
	"strings"
)

// A Wait is what an operation needs before it can go on.
type Wait string

// The waits. Later releases may add more.
const (
	WaitPrecondition Wait = "precondition" // events that have not fired
	WaitCredit       Wait = "credit"       // the peer's permission to send it more
	WaitBuffer       Wait = "buffer"       // an output buffer
	WaitLink         Wait = "link"         // its bytes to reach the peer and be acknowledged
	WaitPeer         Wait = "peer"         // the peer to do its part
	WaitCopier       Wait = "copier"       // a thread of this rank to copy its bytes
	WaitGPU          Wait = "gpu"          // a GPU of this rank
	WaitTrigger      Wait = "trigger"      // the application to trigger it
	WaitSetup        Wait = "setup"        // its rank's Setup function to return
	WaitWorker       Wait = "worker"       // a worker to run it
	WaitTask         Wait = "task"         // its function to return
	WaitEvent        Wait = "event"        // an event that its function waits for
	WaitAdmission    Wait = "admission"    // room for an operation that its function submits
	WaitKernel       Wait = "kernel"       // what the application has queued on a GPU
	WaitOwner        Wait = "owner"        // the peer to report that one of its events has fired
	WaitMember       Wait = "member"       // the other members of its group
	WaitCounter      Wait = "counter"      // signals to its counter
	WaitSender       Wait = "sender"       // a send that matches it
	WaitReceiver     Wait = "receiver"     // a receive that matches it
	WaitRequest      Wait = "request"      // a send that matches it, which may take any time
)

// An Operation describes unfinished work as one rank sees it.
type Operation struct {
	// Kind is "copy", "fill", "reduction", "task", "collective", "merge", "user event", "trigger", "cancel", "stream",
	// "counter wait", "signal", "send", "receive", or "event" for a wait on another rank's event. Later releases may add
	// more.
	Kind string `json:"kind"`
	// Requester and Number identify the operation within the job.
	Requester int    `json:"requester"`
	Number    uint64 `json:"number"`
	// Label is the application's name for the operation. TraceID identifies its trace, in hexadecimal.
	Label   string `json:"label,omitempty"`
	TraceID string `json:"trace_id,omitempty"`
	// Site is the file and line that called a collective, a send or a receive, or made a user event.
	Site string `json:"site,omitempty"`
	// Group describes the group of a collective, whose Label names the call. If the application has labelled the
	// collective, Call names the call instead.
	Group string `json:"group,omitempty"`
	Call  string `json:"call,omitempty"`
	// Rank is where the operation waits, and Peer is the rank that it waits on, or -1.
	Rank int  `json:"rank"`
	Wait Wait `json:"wait"`
	Peer int  `json:"peer"`
	// AgeSeconds is how long Rank has had the operation.
	AgeSeconds float64 `json:"age_seconds"`
	// Copy is set only for a copy, a fill or a reduction, and Task only for a task.
	Copy *Copy `json:"copy,omitempty"`
	Task *Task `json:"task,omitempty"`
	// Message is set only for an operation whose Kind is "send" or "receive".
	Message *Message `json:"message,omitempty"`
	// GPU is the GPU of an operation whose Kind is "stream".
	GPU *Place `json:"gpu,omitempty"`
	// Counter is set only for an operation whose Kind is "counter wait". Its Site is where the counter was made.
	Counter *Counter `json:"counter,omitempty"`
}

// A Counter holds the details of an [Operation] that waits for a counter.
type Counter struct {
	// Label is the application's name for the counter.
	Label string `json:"label,omitempty"`
	// Wanted is the count that the operation waits for. The other fields are set only while it is unfinished.
	Wanted  uint64 `json:"wanted"`
	Reached uint64 `json:"reached"`
	// Feeders has the ranks that may signal the counter, lowest count first. MoreFeeders counts any that it leaves out.
	Feeders     []Feeder `json:"feeders,omitempty"`
	MoreFeeders int      `json:"more_feeders,omitempty"`
}

// A Feeder is a rank that may signal a counter, and how much it has added.
type Feeder struct {
	Rank  int    `json:"rank"`
	Count uint64 `json:"count"`
}

// shownCounts is how many different counts of feeders a text lists.
const shownCounts = 4

// String returns a text such as "at 7 of 8: 3 from rank 2, 4 from rank 1". Its wording may change.
func (c *Counter) String() string {
	if len(c.Feeders) == 0 {
		return fmt.Sprintf("for a count of %d", c.Wanted)
	}
	var parts []string
	rest := c.Feeders
	for len(rest) > 0 && len(parts) < shownCounts {
		count := rest[0].Count
		var ranks []int
		for ; len(rest) > 0 && rest[0].Count == count; rest = rest[1:] {
			ranks = append(ranks, rest[0].Rank)
		}
		each := ""
		if len(ranks) > 1 {
			each = " each"
		}
		parts = append(parts, fmt.Sprintf("%d%s from %s", count, each, NameRanks(ranks)))
	}
	if more := len(rest) + c.MoreFeeders; more > 0 {
		parts = append(parts, "at least as many from "+count(more, "other rank"))
	}
	return fmt.Sprintf("at %d of %d: %s", c.Reached, c.Wanted, strings.Join(parts, ", "))
}

// A Task holds the details of an [Operation] that is a task.
type Task struct {
	// Name is the name that the task was registered with, and Rank is where it runs.
	Name string `json:"name"`
	Rank int    `json:"rank"`
	// Goroutine is the number of the goroutine that runs it, once one does.
	Goroutine uint64 `json:"goroutine,omitempty"`
}

// A Copy holds the details of an [Operation] that is a copy, a fill or a
// reduction. A fill's Src is its Dst.
type Copy struct {
	Src Place `json:"src"`
	Dst Place `json:"dst"`
	// Shape counts elements of ElementBytes each.
	Shape        []int64 `json:"shape"`
	ElementBytes int64   `json:"element_bytes"`
	// SentBytes have left the source, but may not have arrived. Only the source's rank counts them.
	SentBytes int64 `json:"sent_bytes"`
}

// Bytes returns the size of the copy.
func (c *Copy) Bytes() int64 {
	bytes := c.ElementBytes
	for _, extent := range c.Shape {
		bytes *= extent
	}
	return bytes
}

// A Place is a memory of a rank.
type Place struct {
	Rank int `json:"rank"`
	// GPU is the device's number, or -1 for host memory.
	GPU int `json:"gpu"`
}

// String returns a text such as "rank 0 host" or "rank 7 gpu0".
func (p Place) String() string {
	if p.GPU < 0 {
		return fmt.Sprintf("rank %d host", p.Rank)
	}
	return fmt.Sprintf("rank %d gpu%d", p.Rank, p.GPU)
}

// Name identifies the operation in reports, errors and logs. Its wording may change, as
// may that of [Operation.String].
func (o Operation) Name() string {
	name := fmt.Sprintf("%s %d:%d", o.Kind, o.Requester, o.Number)
	if o.Task != nil {
		name += " " + o.Task.Name
	}
	if o.Call != "" {
		name += " " + o.Call
	}
	if o.Label != "" {
		name += " " + strconv.Quote(o.Label)
	}
	switch {
	case o.Task != nil:
		name += fmt.Sprintf(" on rank %d", o.Task.Rank)
	case o.Counter != nil && o.Counter.Label != "":
		name += " on " + strconv.Quote(o.Counter.Label)
	case o.Message != nil:
		name += " " + o.Message.name(o.Kind)
	case o.GPU != nil:
		name += " on " + o.GPU.String()
	case o.Copy != nil && o.Kind == "fill":
		name += fmt.Sprintf(" (requested by rank %d), %s", o.Requester, o.Copy.Dst)
	case o.Copy != nil:
		name += fmt.Sprintf(" (requested by rank %d), %s -> %s", o.Requester, o.Copy.Src, o.Copy.Dst)
	}
	return name
}

// String adds the operation's size and progress to its name.
func (o Operation) String() string {
	text := o.Name()
	if o.Message != nil && o.Kind == "send" {
		text += fmt.Sprintf(", %d B", o.Message.Bytes)
	}
	if c := o.Copy; c != nil {
		text += fmt.Sprintf(", %s x %d B", join(c.Shape, "x"), c.ElementBytes)
		if o.Rank == c.Src.Rank && o.Kind != "fill" {
			text += fmt.Sprintf(", %d of %d B sent", c.SentBytes, c.Bytes())
		}
	}
	if o.Counter != nil {
		text += " (" + o.Counter.String() + ")"
	}
	if o.Site != "" {
		text += ", from " + path.Base(o.Site)
	}
	switch o.Wait {
	case WaitPeer:
		text += fmt.Sprintf(", waits on rank %d", o.Peer)
	case WaitCredit:
		text += fmt.Sprintf(", waits for credit from rank %d", o.Peer)
	}
	if o.TraceID != "" {
		text += ", trace " + o.TraceID
	}
	return text
}
