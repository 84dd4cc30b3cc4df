// Package snapshot has the plain values that pass between the watchdog and the other parts of a rank.
// snapshot.go and lane.go have the state that those parts report, finding.go has what the watchdog
// concludes, and graph.go has the graph of which event waits for which.
package snapshot

import (
	"math"
	"strings"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// A Snapshot is the state of one rank at one moment. Journals store it and [Finding] as JSON, so
// their keys must never change.
type Snapshot struct {
	Rank int `json:"rank"`
	watchdog.State
	// Progress grows whenever an operation ends or a byte moves.
	Progress uint64 `json:"progress,omitzero"`
	// Blocked counts the operations that wait for events.
	Blocked int  `json:"blocked,omitzero"`
	Pool    Pool `json:"pool"`
	// Links has the link to each peer that this rank has communicated with or waits on.
	Links []Link `json:"links,omitzero"`
	// Copier and GPU are the queues of the rank's copier threads and of its GPUs, whose work needs no peer.
	Copier Work  `json:"copier,omitzero"`
	GPU    Work  `json:"gpu,omitzero"`
	GPUs   []GPU `json:"gpus,omitzero"`
	Waits  Waits `json:"waits,omitzero"`
	// Expected holds the expected operations that wait for other ranks, except those that are queued behind another.
	Expected []Expected `json:"expected,omitzero"`
	// Disowned counts the operations that a verdict has failed, but that may still be running.
	Disowned int `json:"disowned,omitzero"`
	// LockHeld is how long the watchdog has been unable to take the rank's lock.
	LockHeld time.Duration `json:"lock_held_ns,omitzero"`

	// The fields below are filled in only for a report or a journal.

	// Still is how long the rank has made no progress.
	Still time.Duration `json:"still_ns,omitzero"`
	// Idle is how much of that time the application has used neither a CPU nor a GPU.
	Idle time.Duration `json:"idle_ns,omitzero"`
	// Pending holds the oldest unfinished operations of each kind of wait, and
	// Backlog counts all of them.
	Pending []watchdog.Operation `json:"pending,omitzero"`
	Backlog []watchdog.Backlog   `json:"backlog,omitzero"`
	// Members holds the ranks of each group that has a pending collective, except the world.
	Members map[string][]int `json:"members,omitzero"`
	// Bound holds other ranks' user events for which this rank has a waiting trigger. Only older
	// journals have it, since ranks now leave such events out of Pending.
	Bound []Ref `json:"bound,omitzero"`
	// Sent holds the user events in Pending whose handles the application has sent to other ranks.
	Sent []SentEvent `json:"sent,omitzero"`
	// Edges holds the edges of a suspected cycle that this rank has confirmed.
	Edges []Edge `json:"edges,omitzero"`
	// Paths holds the operations between the ends of those edges, where there are any.
	Paths []Path `json:"paths,omitzero"`
	// Evidence describes this rank's end of a suspected link.
	Evidence []string `json:"evidence,omitzero"`
	// Seen holds the latest states that this rank has received from the suspected ranks.
	Seen []watchdog.Suspect `json:"seen,omitzero"`
}

// Waiters counts the goroutines that wait inside Sluice. It leaves out the one in Close, which needs no result of its
// own and only stays to serve the other ranks. An expected operation counts as one, since the application may be
// waiting for it elsewhere.
func (s Snapshot) Waiters() int {
	waiters := s.Waits.Endless + s.Waits.AtLimit + s.Waits.Timed
	if s.ClosedAt != "" {
		waiters = max(waiters-1, 0)
	}
	return waiters + len(s.Expected)
}

// An Expected is a collective, a send or a receive whose partners the application expects, with runtime.Expect.
type Expected struct {
	Number uint64 `json:"number"`
	// Limit is how long it may wait for them before a verdict, or NoLimit. Waited is how long it has.
	Limit  time.Duration `json:"limit_ns"`
	Waited time.Duration `json:"waited_ns,omitzero"`
	// Partner is the other end of a send or a receive, or -1. PartnerClosed is set once the operation has a limit, and
	// has outlasted the partner's call of Close by a while.
	Partner       int  `json:"partner"`
	PartnerClosed bool `json:"partner_closed,omitzero"`
}

// NoLimit is the limit of an expected operation that can only cause a warning.
const NoLimit time.Duration = math.MaxInt64

// Overdue reports whether the operation has waited for as long as it may, or seems to wait in vain.
func (e Expected) Overdue() bool { return e.Waited >= e.Limit || e.PartnerClosed }

// CloseCall is the name of the collectives that Close makes.
const CloseCall = "Close"

// ManyRanks is the recipient of a handle that was sent to more than one rank.
const ManyRanks = -2

// A SentEvent is a user event, and the rank that was given its handle, or ManyRanks.
type SentEvent struct {
	Number uint64 `json:"number"`
	To     int    `json:"to"`
}

// Waits counts waiting goroutines. Endless ones wait for an event or in Close, and AtLimit ones at
// -ll:inflight, both with no deadline. Timed ones have a deadline.
type Waits struct {
	Endless int `json:"endless,omitzero"`
	AtLimit int `json:"at_limit,omitzero"`
	Timed   int `json:"timed,omitzero"`
	// Begun grows with every wait before which the application may have done something new.
	Begun uint64 `json:"-"`
}

// A Pool is the state of a rank's output buffers.
type Pool struct {
	Count       int   `json:"count"`
	BufferBytes int64 `json:"buffer_bytes,omitzero"`
	Reclaim     bool  `json:"reclaim,omitzero"`
	// Holders are the peers whose flows hold buffers.
	Holders []int `json:"holders,omitzero"`
	// Waiting is how many flows wait for a buffer.
	Waiting int `json:"waiting,omitzero"`
	// Grants counts the buffers handed out so far, and Reclaims the times that buffers were reclaimed.
	Grants   uint64 `json:"grants,omitzero"`
	Reclaims uint64 `json:"reclaims,omitzero"`
}

// A Link is one rank's view of its connection to a peer.
type Link struct {
	Peer int `json:"peer"`
	// Sent and Received count bytes.
	Sent     uint64 `json:"sent,omitzero"`
	Received uint64 `json:"received,omitzero"`
	// Awaited is set while an operation waits on the peer, and Sending while an operation waits
	// for its own bytes to arrive there.
	Awaited bool `json:"awaited,omitzero"`
	Sending bool `json:"sending,omitzero"`
	// Owed is set while an operation waits for the peer's credit or answer. Serving is set in the answer to a ping,
	// unless the peer asked and this rank has none of its operations. Only a Serving rank may withhold what it owes.
	Owed    bool `json:"owed,omitzero"`
	Serving bool `json:"serving,omitzero"`
	// OnGPU is set while this end waits for one of its GPUs, and Locked while it cannot take its rank's lock. Its own
	// watchdog checks both.
	OnGPU  bool `json:"on_gpu,omitzero"`
	Locked bool `json:"locked,omitzero"`
	// Connecting is set until the handshake has ended.
	Connecting bool `json:"connecting,omitzero"`
	// Paused is set while this end leaves bytes unread until a GPU catches up.
	Paused bool `json:"paused,omitzero"`
	// GPUDirect is set while this end has the network read or write a GPU's memory.
	GPUDirect bool `json:"gpudirect,omitzero"`
	// Failure says why the link has broken for good, so that it does not reconnect.
	Failure string `json:"failure,omitzero"`
	// Lanes lists the link's connections, the main lane first. The byte counts above are their sums.
	Lanes []Lane `json:"lanes,omitzero"`
}

// LocalFailure comes before the error in Link.Failure or Lane.Cause if the link's own end failed, for example for lack
// of memory.
const LocalFailure = "a call failed on its own host: "

// LocalError returns the error with which this end broke the link, or keeps a lane from working. It is "" if there is none.
func (l Link) LocalError() string {
	_, text, _ := strings.Cut(l.Failure, LocalFailure)
	for _, lane := range l.Lanes {
		if text == "" && (lane.Reconnecting || lane.Fruitless > 0) {
			_, text, _ = strings.Cut(lane.Cause, LocalFailure)
		}
	}
	return text
}

// FailedLocally reports whether the link does not work for a reason that lies at this end.
func (l Link) FailedLocally() bool { return l.LocalError() != "" }

// A GPU is the state of a GPU that a rank has opened.
type GPU struct {
	Ordinal int    `json:"ordinal"`
	UUID    string `json:"uuid,omitzero"`
	// Lost is set if NVML cannot reach the GPU. Xid is the latest error that NVML has seen, or 0.
	Lost bool `json:"lost,omitzero"`
	Xid  int  `json:"xid,omitzero"`
	// Error is a sticky error, which has made the context unusable. KernelFault is set if it is
	// of a kind that kernels cause.
	Error       string `json:"error,omitzero"`
	KernelFault bool   `json:"kernel_fault,omitzero"`
	// Uploads, Downloads and Within are Sluice's copies and fills. Polls are the driver calls that
	// start and poll those, and Calls are all other driver calls.
	Uploads   Work `json:"uploads,omitzero"`
	Downloads Work `json:"downloads,omitzero"`
	Within    Work `json:"within,omitzero"`
	Polls     Work `json:"polls,omitzero"`
	Calls     Work `json:"calls,omitzero"`
	// Computing is set while the application has work on the GPU. Idle is set while NVML shows no
	// running kernel, so that such work can only be waiting, perhaps for one of Sluice's copies.
	Computing bool `json:"computing,omitzero"`
	Idle      bool `json:"idle,omitzero"`
	// Held is set while one of the application's streams may be waiting for Sluice.
	Held bool `json:"held,omitzero"`
}

// Work is the state of a queue of local operations.
type Work struct {
	Pending bool `json:"pending,omitzero"`
	// Marks grows whenever the queue makes progress.
	Marks uint64 `json:"marks,omitzero"`
}

// Goroutines counts the application's goroutines in one process.
type Goroutines struct {
	// Process identifies the process, which several ranks may share.
	Process string
	// Unseen is set if the process has threads or goroutines that could not be inspected.
	Unseen bool `json:",omitempty"`
	// All counts every goroutine. Joining counts those that only another goroutine can wake, such as
	// in a sync.WaitGroup, and Running counts those that are running or runnable.
	All, Joining, Running int
	// FreeInTasks counts the goroutines that do not wait inside Sluice, and that run a task or may
	// have been started by one.
	FreeInTasks int
}

// LongestGap is twice the longest interval between two of the watchdog's samples. A longer gap
// means that the process was not running.
const LongestGap = 500 * time.Millisecond

// A Silence describes a peer that has not answered this rank's ping, and for how long.
type Silence struct {
	watchdog.Suspect
	For time.Duration `json:"for_ns"`
}
