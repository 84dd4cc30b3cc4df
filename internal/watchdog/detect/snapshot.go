package detect

import (
	"time"

	"github.com/sluice/sluice/watchdog"
)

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

// Waiters counts the goroutines that wait inside Sluice, apart from the one in Close. That
// only serves the other ranks, as a service does that listens for work.
func (s Snapshot) Waiters() int {
	waiters := s.Waits.Endless + s.Waits.AtLimit + s.Waits.Timed
	if s.ClosedAt != "" {
		return max(waiters-1, 0)
	}
	return waiters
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

// starved reports whether flows wait for buffers that nothing will give back.
// With reclaiming on, those that a GPU is filling come back unasked.
func (s Snapshot) starved() bool {
	return s.Pool.Waiting > 0 && (!s.Pool.Reclaim || !s.GPU.Pending)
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

// A Probe is what asking another rank has shown so far.
type Probe struct {
	// Lost says why the rank's process is known to have ended, if it is.
	Lost string
	// Refusal is set from a dial that was refused, Refused ago, until one gets through.
	Refusal string
	Refused time.Duration
	// Connected is set while the watchdog has a connection to or from the rank, even a silent one.
	Connected bool
	// Heard is when the latest watchdog message came from it, on any connection.
	Heard time.Duration
	// Vouched is when a third rank last had data or a message from it, if one has said so.
	Vouched time.Duration
	// Silence is how long the latest question has gone unanswered.
	Silence time.Duration
	// Asked is when the latest answered question was put, or 0 before the
	// first answer, and Link is that answer: the rank's view of its link to us.
	Asked time.Duration
	Link  Link
}

// A Finding is one rank's reason to call for a verdict, or to warn.
type Finding struct {
	Cause    watchdog.Cause `json:"cause"`
	Culprits []int          `json:"culprits"`
	Stalled  time.Duration  `json:"stalled_ns,omitzero"`
	Evidence string         `json:"evidence,omitzero"`
	// Unreachable is set if a stalled rank's host does not answer either.
	Unreachable bool `json:"unreachable,omitzero"`
	// Group is the one whose collectives differ.
	Group string `json:"group,omitzero"`
	// Cycle is the start of a deadlock that has CycleLength edges.
	Cycle       []Edge `json:"cycle,omitzero"`
	CycleLength int    `json:"cycle_length,omitzero"`
	// GPU is the one that is at fault.
	GPU *watchdog.GPUFault `json:"gpu,omitzero"`
	// Reason is the error that was given to Abort.
	Reason string `json:"reason,omitzero"`
	// Proved is set for a standstill in which every goroutine waits inside Sluice.
	Proved bool `json:"proved,omitzero"`
	// Warning is set while the stall may yet clear.
	Warning bool `json:"warning,omitzero"`
}
