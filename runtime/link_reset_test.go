package runtime

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// These tests reset the links in ways that the simulator does not: without end, and with memory that is allocated or on a GPU.

// linksOn is for spec.adjust. It puts the links, and not the watchdog, on a network with two interfaces for each rank.
func linksOn(network *sim.Network) func(int, *environment) {
	return func(_ int, env *environment) {
		wrapListeners(env, func(l *networks.Listeners, config networks.Config) {
			l.Data = []transport.Transport{network.ListenOn(config.Bell, 2)}
		})
	}
}

// resetAtRandom breaks every connection after its handshake, within a number of bytes.
func resetAtRandom(network *sim.Network, withinBytes int) {
	random := rand.New(rand.NewPCG(1, 2))
	network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
		b := sim.RandomReset(random, withinBytes)
		b.AfterBytes += handshakeBytes + 1
		return b
	})
}

// A fitfulTransport resets every connection. The seventh of each lane first delivers 10,000 B, and the others nothing.
type fitfulTransport struct {
	transport.Transport
	mu     sync.Mutex
	opened map[int]int
	healed atomic.Bool
}

type fitfulConn struct {
	transport.Conn
	healed *atomic.Bool
	left   int
}

func (f *fitfulTransport) Open(s transport.Stream, id int, dialed bool) (transport.Conn, error) {
	conn, err := f.Transport.Open(s, id, dialed)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened[id]++
	c := &fitfulConn{Conn: conn, healed: &f.healed}
	if f.opened[id]%7 == 0 {
		c.left = 10_000
	}
	return c, nil
}

func (c *fitfulConn) Read(p []byte) (int, error) {
	switch {
	case c.healed.Load():
		return c.Conn.Read(p)
	case c.left == 0:
		return 0, syscall.ECONNRESET
	}
	n, err := c.Conn.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}

func TestLinkThatDeliversBetweenResetsGetsNoVerdict(t *testing.T) {
	const size = 1 << 20
	network, fitful := sim.NewNetwork(16<<10), &fitfulTransport{opened: map[int]int{}}
	adjust := func(rank int, env *environment) {
		linksOn(network)(rank, env)
		if rank == 1 {
			wrapListeners(env, func(l *networks.Listeners, _ networks.Config) { fitful.Transport, l.Data[0] = l.Data[0], fitful })
		}
	}
	simulate(t, spec{ranks: 2, args: "-wd:warn 1 -wd:timeout 2 -wd:action error", adjust: adjust}, func(t *testing.T, j *job) {
		// Most connections deliver nothing, so the lanes are down whenever the watchdog looks.
		rt, dst, began := j.ranks[0], j.zeros(1, size), time.Now()
		check(t, rt.Wait(bg, rt.Copy(bg, dst, j.filled(0, 1, size))))
		if took := time.Since(began); took < 3*time.Second {
			t.Errorf("the copy took only %v", took)
		}
		fitful.healed.Store(true)
		j.want(dst, testenv.Noise(1, size))
		check(t, errors.Join(j.close()...))
		wantNoPhrase(t, j.stderr.String(), "warning")
	})
}

// Bytes keep crossing the network, but a part of a frame or of a record of the checksums is of no use.
func TestLinkThatIsAlwaysResetInsideTheSameFrameGetsAVerdict(t *testing.T) {
	for args, start := range map[string]func(j *job) Event{
		"-gex:cksum false": func(j *job) Event { return echoTask.Spawn(bg, j.ranks[0], 1, testenv.Noise(1, 3000)).Event() },
		"-gex:cksum true":  func(j *job) Event { return j.ranks[0].Copy(bg, j.zeros(1, 1<<20), j.zeros(0, 1<<20)) },
	} {
		network := sim.NewNetwork(16 << 10)
		simulate(t, spec{ranks: 2, args: args + " -wd:timeout 10 -wd:action error", adjust: linksOn(network)}, func(t *testing.T, j *job) {
			defer j.abandon()
			network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
				return &sim.Break{AfterBytes: 2000, Dialer: sim.Reset, Acceptor: sim.Reset}
			})
			stuck := start(j)
			if pending(j.ranks[0], stuck, 12*time.Second) {
				t.Fatalf("with %s there is no verdict:\n%s", args, j.stderr.String())
			}
			wantCulprits(t, verdictOf(t, j.ranks[0].Wait(bg, stuck), watchdog.LinkFailed), 0, 1)
		})
	}
}

func TestEndlessResetsOfAnIdleLinkDoNotHideAStandstill(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:idle 5 -wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.copyAndWait(0, 1, 8)
		time.Sleep(time.Second)
		j.data[1].Sever(0)
		rt := j.ranks[0]
		never := rt.NewUserEvent("never").Event()
		ctx, cancel := context.WithTimeout(bg, 7*time.Second)
		defer cancel()
		verdictOf(t, rt.Wait(ctx, rt.Merge(bg, never)), watchdog.AppStalled)
	})
}

// The link does without such a connection until it next has traffic.
func TestBulkConnectionThatIsResetAsItOpensIsNoStall(t *testing.T) {
	network := sim.NewNetwork(16 << 10)
	simulate(t, spec{ranks: 2, args: "-wd:warn 1 -wd:timeout 2", adjust: linksOn(network)}, func(t *testing.T, j *job) {
		j.copyAndWait(0, 1, 8)
		planned := false
		network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
			if !planned {
				return nil
			}
			return &sim.Break{AfterBytes: handshakeBytes + 1, Dialer: sim.Reset, Acceptor: sim.Reset}
		})
		planned = true
		j.copyAndWait(0, 1, 1<<20)
		for rank, rt := range j.ranks {
			check(t, rt.Wait(bg, spawnFunc(bg, rt, 1-rank, sleepFor(1900*time.Millisecond))))
		}
		if network.Breaks() == 0 {
			t.Error("no connection was reset")
		}
	})
}

func TestFreeRacesWithResets(t *testing.T) {
	const size = 1<<20 + 200_000
	for _, args := range []string{"", "-gex:cksum true -gex:obcount 1"} {
		network := sim.NewNetwork(64 << 10)
		simulate(t, spec{ranks: 3, args: args + " " + noTimeouts, adjust: linksOn(network)}, func(t *testing.T, j *job) {
			resetAtRandom(network, 300_000)
			random, data, failed := rand.New(rand.NewPCG(3, 4)), testenv.Noise(1, size), 0
			for round := range 30 {
				// Rank 0 pushes, rank 1 pulls, and rank 2 is a third party.
				rt, dst, src, kept := j.ranks[round%3], j.zeros(1, size), j.store(j.zeros(0, size), data), j.zeros(1, size)
				keptSrc := j.store(j.zeros(0, size), data)
				racing, other := rt.Copy(bg, dst, src), Reduce[uint8](bg, rt, kept, keptSrc, Sum)
				freed, begun := round/3%2, make(chan none)
				network.AfterWrites(random.IntN(30), func() { close(begun) })
				select {
				case <-begun:
				case <-time.After(time.Second):
				}
				check(t, j.ranks[freed].Free([]dma.Region{src, dst}[freed]))
				// The next allocation may get the same memory, which nothing may write any more.
				reused := j.zeros(freed, size)
				switch err := rt.Wait(bg, racing); {
				case errors.Is(err, ErrHandle):
					failed++
				case err != nil:
					t.Fatal(err)
				case freed == 0:
					j.want(dst, data)
				}
				check(t, rt.Wait(bg, other))
				j.want(kept, data)
				j.want(reused, make([]byte, size))
				check(t, errors.Join(j.ranks[1].Free(kept), j.ranks[0].Free(keptSrc), j.ranks[freed].Free(reused)))
			}
			if network.Breaks() < 200 {
				t.Errorf("there were %d resets, and %d copies failed", network.Breaks(), failed)
			}
			check(t, errors.Join(j.close()...))
		})
	}
}

func TestGPUCopiesAndReductionsAreExactThroughResets(t *testing.T) {
	shareCores(t)
	for _, args := range []string{"", "-gex:cksum true -gex:obcount 1"} {
		network := sim.NewNetwork(300_000)
		j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, simBytes: 1 << 20, args: args, adjust: linksOn(network)})
		resetAtRandom(network, 1<<20)
		for round := 0; network.Breaks() < 100; round++ {
			var events []Event
			var checks []func()
			for i, size := range []int{8, 5000, 64 << 10, 1<<20 + 24, 3 << 20} {
				data, from, rt := testenv.Noise(i, size), i%2, j.ranks[round%2]
				on := func(rank int, onGPU bool) dma.Region {
					return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], onGPU), size))
				}
				src := j.store(on(from, round%3 != 0), data)
				copied, sum := on(1-from, round%3 != 1), j.store(on(1-from, round%3 != 1), make([]byte, size))
				events = append(events, rt.Copy(bg, copied, src), Reduce[uint8](bg, rt, sum, src, Sum))
				checks = append(checks, func() {
					j.want(copied, data)
					j.want(sum, data)
					check(t, errors.Join(j.ranks[from].Free(src), j.ranks[1-from].Free(copied), j.ranks[1-from].Free(sum)))
				})
			}
			check(t, j.ranks[round%2].Wait(bg, events...))
			for _, f := range checks {
				f()
			}
		}
		check(t, errors.Join(j.close()...))
		for rank, control := range gpus {
			if c := control.Counts(); c.Refusals > 0 {
				t.Errorf("rank %d broke %d rules: %s", rank, c.Refusals, c.LastRefusal)
			}
		}
	}
}
