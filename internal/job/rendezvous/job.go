// Package rendezvous tells a process its rank, and lets the ranks of a job exchange their addresses.
//
// A launcher is the program that started the ranks, such as `sluice run`, srun or mpirun. Ranks in separate processes
// exchange their addresses through one [Server], which can therefore name the ranks that are missing. `sluice run` has
// its own Server. In any other job rank 0 runs it, and the code calls that rank the root. A rank starts in these
// stages:
//
//  1. [Claim] reserves the rank, so that the process's children cannot join in its name (claim.go).
//  2. [Detect] recognizes the launcher from the environment and returns a [Job] (detect.go, with env.go,
//     mpilaunchers.go, slurm.go and envlaunchers.go for the kinds of launcher). [FromAllGather] and
//     [InProcess] make a Job without a launcher.
//  3. Under PMI-1, PMIx or an application's all-gather, rank 0 broadcasts the job's secret and its own
//     addresses (bootstrap.go). Otherwise both come from the environment.
//  4. The rank connects to the Server (client.go; root.go and findroot.go if that is at rank 0),
//     and both ends authenticate themselves (handshake.go).
//  5. The Server (server.go, serverconn.go, protocol.go) collects every rank's addresses and sends them
//     to all ranks (round.go).
//
// [Watch] prints the stage at which a slow rank is waiting (progress.go, tcpstate.go). After start-up, a rank
// keeps its connection only to `sluice run`, to report verdicts (evidence.go) and to learn of other ranks'
// exits.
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
	// JournalTime is the longest that a rank spends writing its journal, between reporting a verdict to the launcher
	// and reporting that the verdict is fatal.
	JournalTime = 10 * time.Second

	// maxAddrsBytes is the size limit on the encoded addresses that one rank passes to Exchange.
	maxAddrsBytes = 4 << 10

	// MaxRanks is the size of the largest job. It keeps every message that lists ranks within one frame.
	MaxRanks = 4096
)

var errClosed = errors.New("the connection to the launcher has been closed")

// A Job is one rank's view of the job it belongs to.
type Job struct {
	Rank, Size int

	// Node is empty, or the group in which -nodes put this rank. Ranks of different groups act as separate hosts.
	Node string

	// Origin names the launcher, for messages. It is empty if there is none.
	Origin string

	// Notice is "", or a warning for the user.
	Notice string

	// MultiHost is set if the ranks may be on several hosts.
	MultiHost bool

	// Unsupervised is set if the application started the job by its own means, so that no launcher can be asked to
	// kill a rank.
	Unsupervised bool

	// Secret is known only to the ranks of this job. It may be nil until the bootstrap broadcast has finished.
	Secret []byte

	// Launcher is never nil. The Job's owner must close it.
	Launcher Launcher

	// Ports are the TCP ports on which this rank may listen.
	Ports transport.Ports

	// root is set if the other ranks look for rank 0 at ports that they know beforehand.
	root *rootPorts
}

// Started tells `sluice run` that Init has succeeded, and gives it the job's ID for `sluice status` and the rank's
// -wd:grace. From then on, the launcher counts the rank as failed if it exits without closing its Launcher.
func (j *Job) Started(id string, grace time.Duration) {
	if c, ok := j.Launcher.(*client); ok {
		c.started.Store(true)
		c.notify(kindStarted, encodeStarted(id, grace))
	}
}

// A Launcher is a rank's connection to whatever started the job. It is safe for concurrent use.
type Launcher interface {
	// Exchange sends this rank's encoded addresses, and returns those of every rank, indexed by rank. Each call
	// is a new round, which all ranks must join. If a rank has exited, Exchange fails at once and names the
	// rank and its exit status. When ctx ends, the error wraps ctx's and names the ranks that have not joined.
	//
	// outlives is true if this rank intends to keep running when a peer dies.
	Exchange(ctx context.Context, addrs []byte, outlives bool) ([][]byte, error)

	// Verdict tells the launcher that the watchdog has given a verdict. culprits are the ranks that may never
	// exit by themselves. fatal promises that every rank that is able to run exits after its -wd:grace. Verdict
	// never blocks for long. Once it has returned, the launcher gets the message even if this process exits.
	Verdict(culprits []int, fatal bool)

	// Fate returns how a rank's process ended ("exited with status 3", "was killed by SIGKILL"), if the
	// launcher has reported that. It never blocks.
	Fate(rank int) (string, bool)

	// Close fails a waiting Exchange, and leaves no goroutine or descriptor. Calling it again does nothing.
	Close() error
}

// nodeName returns the name of the group of `sluice run -nodes` that a rank is in. The groups are contiguous blocks
// of ranks whose sizes differ by at most one.
func nodeName(rank, size, nodes int) string {
	if nodes <= 1 {
		return ""
	}
	return "node" + strconv.Itoa(rank*min(nodes, size)/size)
}

// newSecret returns random text, which can be put in an environment variable without encoding.
func newSecret() []byte { return []byte(rand.Text() + rand.Text()) }

func checkAddrsSize(addrs []byte) error {
	if len(addrs) > maxAddrsBytes {
		return fmt.Errorf("this rank's addresses take %d bytes, and the limit is %d", len(addrs), maxAddrsBytes)
	}
	return nil
}
