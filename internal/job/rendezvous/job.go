// Package rendezvous tells a rank its place in the job, and lets the ranks find each
// other.
//
// A rank calls [Detect], or is handed a Job made by [InProcess] or [Gathered]. The ranks
// always meet at a [Server], which knows who is missing. `sluice run` has one of its own.
// In any other job rank 0 runs it, and the others learn where from their environment
// (root.go, slurm.go, conventions.go) or from a note that their launcher passes on (handout.go).
// [Claim] keeps a rank's children from taking its place.
// [Watch] says at which of these steps a rank is waiting.
package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// JournalTime is the longest that a rank waits for its journal, after it has told the
	// launcher of a verdict and before it says that the verdict is fatal.
	JournalTime = 10 * time.Second

	// MaxCardBytes is the longest card that Exchange takes.
	MaxCardBytes = 4 << 10

	// MaxRanks is the largest job that a [Server] takes. It keeps every message
	// that lists ranks within one frame.
	MaxRanks = 4096
)

var errClosed = errors.New("the connection to the launcher has been closed")

// A Job is one rank's view of the job it belongs to.
type Job struct {
	Rank, Size int

	// Node is empty, or the group that -nodes put this rank in. Ranks whose
	// Node differs treat each other as separate hosts.
	Node string

	// Origin says what started the job, for people. It is empty for a job in one process.
	Origin string

	// Notice is "", or a warning for the user.
	Notice string

	// Spread is set if the ranks may be on several machines.
	Spread bool

	// Secret is known to the ranks of this job and to nobody else. It may be nil
	// until Introduce has returned.
	Secret []byte

	// Launcher is never nil. The Job's holder closes it.
	Launcher Launcher

	// Ports are those on which this rank may listen. See [Job.Confine].
	Ports transport.Ports

	// root is set if the others find rank 0 at a port that they know beforehand.
	root *rootPorts
}

// Started tells `sluice run` that Init has succeeded, and the ID by which `sluice status`
// knows the job. From then on the rank has failed if it ends without closing its Launcher.
func (j *Job) Started(id string) {
	if c, ok := j.Launcher.(*client); ok {
		c.started.Store(true)
		c.tell(kindStarted, []byte(id))
	}
}

// A Launcher is a rank's line to whatever started the job. It is safe for
// concurrent use.
type Launcher interface {
	// Exchange gives every rank's card, by rank. Each call is a new round,
	// which all ranks must join. It fails at once, naming the rank and its
	// status, if one has exited. When ctx ends it fails with an error that
	// wraps ctx's and names the ranks that have not joined.
	//
	// outlives says that this rank means to carry on when a peer dies.
	Exchange(ctx context.Context, card []byte, outlives bool) ([][]byte, error)

	// Verdict tells the launcher that the watchdog spoke. culprits are the ranks
	// that may never end by themselves. fatal promises that every rank that can
	// run exits within 3 s. It never blocks for long, and once it returns the
	// launcher will know even if this process exits.
	Verdict(culprits []int, fatal bool)

	// Fate says how a rank's process ended ("exited with status 3", "was killed
	// by SIGKILL"), if that is known yet. It never blocks.
	Fate(rank int) (string, bool)

	// Close fails a waiting Exchange, and leaves no goroutine or descriptor.
	// Calling it again does nothing.
	Close() error
}

// NodeOf says which of nodes groups a rank falls in. The groups are contiguous
// blocks of ranks whose sizes differ by at most one.
func NodeOf(rank, size, nodes int) int {
	if nodes <= 1 {
		return 0
	}
	return rank * min(nodes, size) / size
}

func nodeName(rank, size, nodes int) string {
	if nodes <= 1 {
		return ""
	}
	return "node" + strconv.Itoa(NodeOf(rank, size, nodes))
}

// newSecret is text, so that it can travel in the environment as it is.
func newSecret() []byte { return []byte(rand.Text() + rand.Text()) }

func checkCard(card []byte) error {
	if len(card) > MaxCardBytes {
		return fmt.Errorf("this rank's card is %d bytes, and the limit is %d", len(card), MaxCardBytes)
	}
	return nil
}
