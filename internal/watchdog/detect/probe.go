package detect

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// starved reports whether flows wait for buffers that nothing will give back.
// With reclaiming on, those that a GPU is filling come back unasked.
func starved(s snapshot.Snapshot) bool {
	return s.Pool.Waiting > 0 && (!s.Pool.Reclaim || !s.GPU.Pending)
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
	Link  snapshot.Link
}
