// Package testpeer runs real ranks against peers that a test scripts, on an in-memory network and
// under testing/synctest.
//
// A real [Rank] has links, a lock, a poller, a pool and a ledger, and no watchdog. The test adds the
// layers that it is about, such as an ops.Core or an engine. Every other rank of the job is a [Peer],
// through which the test reads, delays and injects frames:
//
//	testpeer.Run(t, testpeer.Config{Ranks: 2}, func(t *testing.T, job *testpeer.Job) {
//		rank, peer := job.Rank(0), job.Peer(1)
//		core := ops.NewCore(rank.Node, rank.Ledger, job.Incarnations, 64)
//		job.Start()
//
//		wait := job.Go(func() error { return core.WaitFor(t.Context(), eventOfRank1) })
//		body := peer.Expect(wire.Subscribe)
//		peer.ExpectNothing()
//		wait.ExpectBlocked()
//
//		peer.Send(wire.Trigger, answerTo(body))
//		if err := wait.Result(); err != nil {
//			t.Fatal(err)
//		}
//	})
//
// If several ranks are real, their frames to each other pass through a [Relay], which can hold them.
//
// Each step of a script lets the job settle, so what a test sees does not depend on scheduling. Only
// the test's own goroutine may take steps, and it must not hold a rank's lock when it does.
package testpeer

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// Config describes a job. Every field has a default.
type Config struct {
	// Ranks is the size of the job, by default 2.
	Ranks int
	// Real lists the real ranks, by default only rank 0.
	Real []int
	// Buffers and BufferBytes size each real rank's pool, by default 4 buffers of 64 KiB.
	Buffers     int
	BufferBytes int64
	// NoReclaim is -gex:reclaim 0.
	NoReclaim bool
	// LinkBytes is how many bytes a real rank can write to a peer that does not read, by default 256 KiB.
	LinkBytes int
}

// A Job is the ranks of one test.
type Job struct {
	// Incarnations has a different number for each rank, as ops.NewCore needs.
	Incarnations []uint32

	t       *testing.T
	config  Config
	network *sim.Network
	ranks   map[int]*Rank
	// peers and relays are by a real rank and the rank that it sends to.
	peers  map[[2]int]*Peer
	relays map[[2]int]*Relay
	// goroutines are those of the peers. They end with the test's context.
	goroutines sync.WaitGroup
}

// Run calls script with a new job, in a synctest bubble. Afterwards it closes the real ranks, and
// checks that their output buffers have all come back.
func Run(t *testing.T, config Config, script func(t *testing.T, job *Job)) {
	t.Helper()
	if config.Real == nil {
		config.Real = []int{0}
	}
	testenv.Bubble(t, func(t *testing.T) {
		j := &Job{
			t: t, config: config, network: sim.NewNetwork(cmp.Or(config.LinkBytes, 256<<10)),
			ranks: map[int]*Rank{}, peers: map[[2]int]*Peer{}, relays: map[[2]int]*Relay{},
		}
		for rank := range cmp.Or(config.Ranks, 2) {
			j.Incarnations = append(j.Incarnations, uint32(100+rank))
		}
		t.Cleanup(j.goroutines.Wait)
		for _, rank := range config.Real {
			j.addRank(rank)
		}
		for pair, from := range j.peers {
			if to := j.peers[[2]int{pair[1], pair[0]}]; to != nil {
				j.relays[pair] = newRelay(from, to)
			}
		}
		script(t, j)
	})
}

func (j *Job) identity(rank int) auth.Identity {
	return auth.Identity{Rank: rank, Incarnations: j.Incarnations, Secret: []byte("testpeer")}
}

// Start starts the real ranks. Register their handlers first.
func (j *Job) Start() {
	for _, r := range j.ranks {
		r.Node.Start()
	}
	for _, relay := range j.relays {
		relay.from.Dial()
	}
	j.Settle()
}

// Settle returns once every goroutine is blocked and all output that can leave has left. It advances
// the clock by a millisecond, which is longer than a rank keeps a burst of output back.
func (*Job) Settle() {
	time.Sleep(time.Millisecond)
	synctest.Wait()
}

// A Rank is a real rank.
type Rank struct {
	Node   *progress.Node
	Ledger *ledger.Ledger
	Pool   *link.Pool

	job    *Job
	addr   string
	broken atomic.Int32
}

// ErrClosed is the error with which a Rank's Close finishes its items.
var ErrClosed = fault.New(fault.Closed, "the test has closed the rank")

func (j *Job) addRank(number int) {
	pool, err := link.NewPool(cmp.Or(j.config.Buffers, 4), cmp.Or(j.config.BufferBytes, 64<<10), !j.config.NoReclaim)
	if err != nil {
		j.t.Fatal(err)
	}
	bell := transport.NewBell()
	endpoint := j.network.Listen(bell)
	r := &Rank{Ledger: ledger.New(number, len(j.Incarnations)), Pool: pool, job: j, addr: endpoint.Addr()}
	r.Node = progress.NewNode(link.Config{
		Identity: j.identity(number), Transports: []transport.Transport{endpoint}, Bell: bell,
		Routes: func(peer int) []link.Route {
			return []link.Route{{Transport: endpoint, Addr: j.peers[[2]int{number, peer}].listener.Addr()}}
		},
		Pool: pool, Counters: r.Ledger.LinkCounters, CreditStalls: &r.Ledger.CreditStalls,
		Log: slog.New(slog.NewTextHandler(j.t.Output(), nil)).With("rank", number), Unshared: new(sync.Once),
		Batch: true, Broken: func() { r.broken.Add(1) },
	}, progress.Config{})
	j.ranks[number] = r
	for other := range j.Incarnations {
		if other != number {
			j.peers[[2]int{number, other}] = newPeer(r, other)
		}
	}
	j.t.Cleanup(func() {
		r.Close()
		if err := pool.Close(); err != nil {
			j.t.Errorf("rank %d: %v", number, err)
		}
	})
}

// Rank returns a real rank.
func (j *Job) Rank(number int) *Rank {
	j.t.Helper()
	if j.ranks[number] == nil {
		j.t.Fatalf("rank %d is not in Config.Real", number)
	}
	return j.ranks[number]
}

// Peer returns a scripted rank's connection to the first real rank.
func (j *Job) Peer(number int) *Peer {
	j.t.Helper()
	return j.Rank(j.config.Real[0]).Peer(number)
}

// Peer returns a scripted rank's connection to this rank.
func (r *Rank) Peer(number int) *Peer {
	j := r.job
	j.t.Helper()
	p := j.peers[[2]int{r.Node.Rank(), number}]
	if p == nil || slices.Contains(j.config.Real, number) {
		j.t.Fatalf("rank %d is not a scripted rank", number)
	}
	return p
}

// Do calls f with the rank's lock, and then lets the job settle.
func (r *Rank) Do(f func()) {
	func() {
		r.Node.Lock()
		defer r.Node.FlushAndUnlock()
		f()
	}()
	r.job.Settle()
}

// BrokenLinks returns how many of the rank's connections have failed.
func (r *Rank) BrokenLinks() int { return int(r.broken.Load()) }

// Close closes the rank's links. The end of the test does that too.
func (r *Rank) Close() { r.Node.Close(ErrClosed) }

// A Call is a function that runs on a goroutine of its own, because it may block.
type Call struct {
	job *Job
	// returned is set after err.
	returned atomic.Bool
	err      error
}

// Go starts f, and lets the job settle. f must return by the end of the test, which it will if it
// waits under t.Context().
func (j *Job) Go(f func() error) *Call {
	c := &Call{job: j}
	go func() {
		defer c.returned.Store(true)
		c.err = f()
	}()
	j.Settle()
	return c
}

// ExpectBlocked ends the test if the function has returned.
func (c *Call) ExpectBlocked() {
	c.job.t.Helper()
	c.job.Settle()
	if c.returned.Load() {
		c.job.t.Fatalf("the call should still be blocked, but it has returned %v", c.err)
	}
}

// Result returns the function's result. It ends the test if the function is still blocked.
func (c *Call) Result() error {
	c.job.t.Helper()
	c.job.Settle()
	if !c.returned.Load() {
		c.job.t.Fatal("the call should have returned, but it is still blocked")
	}
	return c.err
}

// ExpectSuccess ends the test unless the function has returned nil.
func (c *Call) ExpectSuccess() {
	c.job.t.Helper()
	if err := c.Result(); err != nil {
		c.job.t.Fatalf("the call should have succeeded, but it has returned %v", err)
	}
}

// ExpectError ends the test unless the function has returned an error that wraps target and contains all the texts.
func (c *Call) ExpectError(target error, texts ...string) {
	c.job.t.Helper()
	err := c.Result()
	if !errors.Is(err, target) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		c.job.t.Fatalf("the call should have failed with %q and the texts %q, but it has returned %v", target, texts, err)
	}
}

// NoEntry is the link.Entry of an item that belongs to no operation.
type NoEntry struct{}

// SetItem implements link.Entry.
func (NoEntry) SetItem(int, uint64) bool { return false }

// SetUnwritten implements link.Entry.
func (NoEntry) SetUnwritten(int64) {}

// TracePack implements link.Entry.
func (NoEntry) TracePack() {}

// TraceWrite implements link.Entry.
func (NoEntry) TraceWrite() {}
