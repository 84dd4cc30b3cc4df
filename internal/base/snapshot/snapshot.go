// Package snapshot has the plain values in which the parts of a rank describe their state to
// the watchdog, and in which the watchdog answers.
package snapshot

import (
	"strings"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// Goroutines counts those of the application in one process.
type Goroutines struct {
	// Process is the same for ranks that share one.
	Process string
	// Unseen is set if there are threads or goroutines that could not be looked at.
	Unseen bool `json:",omitempty"`
	// All counts them. Joining counts those that only another goroutine can wake, as on a
	// sync.WaitGroup, and Running those that have a CPU or want one.
	All, Joining, Running int
	// FreeInTasks counts those that do not wait inside Sluice, and either run a task or may
	// have been started by one.
	FreeInTasks int
}

// CloseCall is the name of the collectives that Close makes.
const CloseCall = "Close"

// A GPU is the state of one that a rank has opened.
type GPU struct {
	Ordinal int    `json:"ordinal"`
	UUID    string `json:"uuid,omitzero"`
	// Lost is NVML's word, and Xid the latest error that it has seen, or 0.
	Lost bool `json:"lost,omitzero"`
	Xid  int  `json:"xid,omitzero"`
	// Error is a failure that has ruined the context. KernelFault says that it is of a
	// kind which kernels cause.
	Error       string `json:"error,omitzero"`
	KernelFault bool   `json:"kernel_fault,omitzero"`
	// Uploads, Downloads and Within are our copies and fills. Polls are the driver calls
	// for those, and Calls all others.
	Uploads   Work `json:"uploads,omitzero"`
	Downloads Work `json:"downloads,omitzero"`
	Within    Work `json:"within,omitzero"`
	Polls     Work `json:"polls,omitzero"`
	Calls     Work `json:"calls,omitzero"`
	// Computing is set while the application has work on it. Idle is NVML's word that no
	// kernel runs, so that such work can only be waiting, perhaps for a copy of ours.
	Computing bool `json:"computing,omitzero"`
	Idle      bool `json:"idle,omitzero"`
	// Held is set while one of its streams may be waiting for us.
	Held bool `json:"held,omitzero"`
}

// LocalFailure opens the Failure of a Link whose own end failed, as for want of memory.
const LocalFailure = "a call failed on its own host: "

// FailedLocally reports whether the link broke for a reason that lies at this end.
func (l Link) FailedLocally() bool { return strings.HasPrefix(l.Failure, LocalFailure) }

// A Snapshot is the state of one rank at one moment. Journals keep its JSON, and that of
// a [Finding], so those names never change.
type Snapshot struct {
	Rank int `json:"rank"`
	watchdog.State
	// Progress grows whenever an operation ends or a byte moves.
	Progress uint64 `json:"progress,omitzero"`
	// Blocked counts the operations that wait for events.
	Blocked int  `json:"blocked,omitzero"`
	Pool    Pool `json:"pool"`
	// Links holds the peers that this rank has dealt with or waits on.
	Links []Link `json:"links,omitzero"`
	// Copier and GPU are the work that needs no peer.
	Copier Work  `json:"copier,omitzero"`
	GPU    Work  `json:"gpu,omitzero"`
	GPUs   []GPU `json:"gpus,omitzero"`
	// Waits counts the application's goroutines that wait inside Sluice.
	Waits Waits `json:"waits,omitzero"`
	// Disowned counts the operations that a verdict has failed, and that may yet end.
	Disowned int `json:"disowned,omitzero"`
	// LockHeld is how long the rank's lock has been out of reach.
	LockHeld time.Duration `json:"lock_held_ns,omitzero"`

	// The rest is only filled in for a report.

	// Still is how long the rank has made no progress.
	Still time.Duration `json:"still_ns,omitzero"`
	// Idle is how much of that time the application has used neither a CPU nor a GPU.
	Idle time.Duration `json:"idle_ns,omitzero"`
	// Pending holds the oldest unfinished operations of each kind of wait, and
	// Backlog counts all of them.
	Pending []watchdog.Operation `json:"pending,omitzero"`
	Backlog []watchdog.Backlog   `json:"backlog,omitzero"`
	// Members holds the ranks of each group with a pending collective, but for the
	// group of all.
	Members map[string][]int `json:"members,omitzero"`
	// Bound holds other ranks' user events for which this rank has a trigger that is waiting.
	// Only older journals have it: a rank leaves such events out of Pending.
	Bound []Ref `json:"bound,omitzero"`
	// Sent holds the user events in Pending whose handles the application has sent to other ranks.
	Sent []SentEvent `json:"sent,omitzero"`
	// Edges holds those of a suspected cycle that this rank can vouch for.
	Edges []Edge `json:"edges,omitzero"`
	// Paths holds what lies between the ends of those edges, where anything does.
	Paths []Path `json:"paths,omitzero"`
	// Evidence is what the rank knows of a suspected link.
	Evidence []string `json:"evidence,omitzero"`
	// Seen holds what it last heard from the suspected ranks.
	Seen []watchdog.Suspect `json:"seen,omitzero"`
}

// ManyRanks stands for more than one.
const ManyRanks = -2

// A SentEvent is a user event, and the rank that was given its handle, or ManyRanks.
type SentEvent struct {
	Number uint64 `json:"number"`
	To     int    `json:"to"`
}

// Waits counts goroutines: those that wait with no deadline, for an event or in Close; those
// that wait with none at -ll:inflight; and those that have one.
type Waits struct {
	Endless int `json:"endless,omitzero"`
	AtLimit int `json:"at_limit,omitzero"`
	Timed   int `json:"timed,omitzero"`
	// Begun grows with every wait.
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
	// Grants counts the buffers handed out so far, and Reclaims the times that
	// some were taken back.
	Grants   uint64 `json:"grants,omitzero"`
	Reclaims uint64 `json:"reclaims,omitzero"`
}

// A Link is one rank's view of its connection to a peer.
type Link struct {
	Peer int `json:"peer"`
	// Sent and Received count bytes.
	Sent     uint64 `json:"sent,omitzero"`
	Received uint64 `json:"received,omitzero"`
	// Awaited is set while an operation waits on the peer, and Sending while
	// one waits for its own bytes to arrive there.
	Awaited bool `json:"awaited,omitzero"`
	Sending bool `json:"sending,omitzero"`
	// Owed is set while one waits for credit or an answer, which the peer may
	// withhold only while it is Serving: has unfinished operations of this rank's.
	Owed    bool `json:"owed,omitzero"`
	Serving bool `json:"serving,omitzero"`
	// OnGPU is set while this end waits for one of its GPUs, which it watches itself.
	OnGPU bool `json:"on_gpu,omitzero"`
	// Locked is set while this end cannot get its rank's lock, which it watches itself.
	Locked bool `json:"locked,omitzero"`
	// Connecting is set until the handshake has ended.
	Connecting bool `json:"connecting,omitzero"`
	// Paused is set while this end leaves bytes unread until a GPU catches up.
	Paused bool `json:"paused,omitzero"`
	// GPUDirect is set while this end has the network read or write a GPU's memory.
	GPUDirect bool `json:"gpudirect,omitzero"`
	// Failure says why the connection broke, if it did.
	Failure string `json:"failure,omitzero"`
}

// Work is a queue of local operations.
type Work struct {
	Pending bool `json:"pending,omitzero"`
	// Marks grows whenever the queue makes progress.
	Marks uint64 `json:"marks,omitzero"`
}

// Waiters counts the goroutines that wait inside Sluice, apart from the one in Close. That
// only serves the other ranks, as a service does that listens for work.
func (s Snapshot) Waiters() int {
	waiters := s.Waits.Endless + s.Waits.AtLimit + s.Waits.Timed
	if s.ClosedAt != "" {
		return max(waiters-1, 0)
	}
	return waiters
}

// LongestGap is twice the longest interval between two of the watchdog's samples. A longer gap
// means that the process was not running.
const LongestGap = 500 * time.Millisecond

// A Silence describes a peer that has not answered this rank's ping, and for how long.
type Silence struct {
	watchdog.Suspect
	For time.Duration `json:"for_ns"`
}
