package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/transport/ucx"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
	"github.com/sluice/sluice/watchdog"
)

// A putEmulator is the real UCX transport, changed to accept puts although the machine has no RDMA hardware.
type putEmulator struct {
	transport.Transport
	transport.Registrar
}

type putEmulatorConn struct {
	transport.Conn
	transport.Putter
}

func (e putEmulator) Open(s transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	c, err := e.Transport.Open(s, peer, dialed)
	putter, _ := c.(transport.Putter)
	return putEmulatorConn{c, putter}, err
}

func (putEmulatorConn) CanPut(bool) error { return nil }

func emulatePuts(_ int, env *environment) {
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		t := must(ucx.New(ucx.Config{Endpoint: must(tcp.Listen("127.0.0.1", transport.Ports{})), Bell: config.Bell, Ranks: env.job.Size}))
		return networks.Listeners{Data: []transport.Transport{putEmulator{t, t.(transport.Registrar)}}, Watchdog: must(tcp.Listen("127.0.0.1", transport.Ports{}))}, nil
	}
}

// onRDMAHosts starts a job that appears to span hosts with the given RDMA ports. Its traffic stays on loopback.
func onRDMAHosts(t *testing.T, args string, ports ...string) *job {
	return newJob(t, spec{ranks: 3, nodes: 3, args: "-ll:interfaces lo " + args, adjust: func(_ int, env *environment) {
		env.job.MultiHost, env.rdmaPorts = true, func() []string { return ports }
	}})
}

// allToAllBy has every pair of ranks connect to each other at once, and checks the path of their copies.
func (j *job) allToAllBy(path string) {
	j.all(func(rt *Runtime) error {
		for peer := range j.ranks {
			if peer != rt.Rank() {
				dst := j.zeros(peer, 300_000)
				j.copyBy(path, rt.Rank(), dst, j.filled(rt.Rank(), 1, 300_000))
				j.want(dst, testenv.Noise(1, 300_000))
			}
		}
		return nil
	})
}

func TestCopiesOverUCXTakeTheRightPaths(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		t.Run("RDMA writes", func(t *testing.T) {
			checkWrites(newJob(t, spec{ranks: 3, args: "-ll:networks ucx", adjust: emulatePuts}))
		})
		t.Run("by default", func(t *testing.T) {
			onRDMAHosts(t, "", "mlx5_0:1").allToAllBy("ucx")
			onRDMAHosts(t, "").allToAllBy("tcp")
			onRDMAHosts(t, "-ll:tls 1", "mlx5_0:1").allToAllBy("tcp")
		})
		t.Run("no path", func(t *testing.T) {
			t.Setenv("UCX_TLS", "self")
			j := onRDMAHosts(t, "", "mlx5_0:1")
			j.allToAllBy("tcp")
			check(t, errors.Join(j.close()...))
			printed := j.stderr.String()
			if n := strings.Count(printed, "using a slower network"); n == 0 || n > len(j.ranks) || n != strings.Count(printed, "\n") {
				t.Errorf("want at most one notice from each rank, got:\n%s", printed)
			}
			wantPhrases(t, printed, "cannot reach the peer")
		})
		t.Run("GPU", func(t *testing.T) {
			const size = 1 << 20
			j, _ := gpuJob(t, 2, "-ll:networks ucx")
			dst := j.onGPU(1, size)
			j.copyBy("staged-ucx", 0, dst, j.store(j.onGPU(0, size), testenv.Noise(1, size)))
			j.want(dst, testenv.Noise(1, size))
			j.closeCleanly("staged through the host")
		})
		t.Run("paused GPU", func(t *testing.T) { workBesideAPausedGPU(t, "-ll:networks ucx") })
	})
}

// A failingUCX is the real UCX transport, whose endpoint ends without notice at some write or put of the job.
type failingUCX struct {
	putEmulator
	puts bool
	// left counts down the calls, and victim is the connection whose endpoint then ends. own is set on its rank.
	left   *atomic.Int64
	victim *atomic.Pointer[transport.Putter]
	own    bool
}

type failingUCXConn struct {
	transport.Conn
	transport.Putter
	network failingUCX
}

func (u failingUCX) Open(s transport.Stream, id int, dialed bool) (transport.Conn, error) {
	open := u.Transport.Open
	if u.puts {
		open = u.putEmulator.Open
	}
	c, err := open(s, id, dialed)
	putter, _ := c.(transport.Putter)
	if u.own && err == nil && transport.LaneOf(id) == 0 {
		u.victim.Store(&putter)
	}
	return failingUCXConn{c, putter, u}, err
}

func (u failingUCX) count() {
	if u.left.Add(-1) == 0 {
		(*u.victim.Load()).Revoke()
	}
}

func (c failingUCXConn) Write(parts [][]byte) (n int, full bool, err error) {
	defer c.network.count()
	return c.Conn.Write(parts)
}

func (c failingUCXConn) Put(key []byte, offset int64, from transport.Registration, src transport.Memory, done func(error)) {
	defer c.network.count()
	c.Putter.Put(key, offset, from, src, done)
}

// failingUCXJob describes a job of two ranks. Its victim's endpoint ends when the job's calls have counted left down to 0.
func failingUCXJob(allowed string, puts bool, victimRank int) (_ spec, left *atomic.Int64) {
	left, victim := new(atomic.Int64), new(atomic.Pointer[transport.Putter])
	return spec{ranks: 2, nodes: 2, args: "-ll:interfaces lo -ll:networks " + allowed, adjust: func(rank int, env *environment) {
		wrapListeners(env, func(l *networks.Listeners, _ networks.Config) {
			l.Data[0] = failingUCX{putEmulator{l.Data[0], l.Data[0].(transport.Registrar)}, puts, left, victim, rank == victimRank}
		})
	}}, left
}

// copyInSignaledParts has rank 0 copy src to dst in parts that are all under way at once, and checks their bytes and signals.
func (j *job) copyInSignaledParts(c Counter, dst, src dma.Region, partBytes int) {
	var copies []*signaledCopy
	for at := 0; at < int(src.Bytes()); at += partBytes {
		copies = append(copies, j.startSignaled(0, c, span(dst, at, at+partBytes), span(src, at, at+partBytes), uint64(at)))
	}
	j.finishSignaled(0, c, copies)
}

// fallBackWithAGPU ends the endpoint during staged copies. Unless warm is set, their lane is still being opened then.
func fallBackWithAGPU(t *testing.T, victimRank int, calls int64, warm bool) {
	const size = 3 << 20
	s, left := failingUCXJob("ucx,tcp -gex:bindcuda 0", false, victimRank)
	j, _ := gpuJobOf(t, s)
	c, dst, src := j.counter(1, 0), j.onGPU(1, 4*size), j.zeros(0, 4*size)
	j.copyBy("ucx", 0, j.zeros(1, 8), j.zeros(0, 8))
	if warm {
		j.copyBy("staged-ucx", 0, dst, src)
	}
	left.Store(calls)
	j.copyInSignaledParts(c, dst, src, size)
	eventually(t, "a lane for the GPU over TCP", func() bool {
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, src)))
		link := j.linkOf(0, 1)
		return slices.ContainsFunc(link.Lanes, func(l snapshot.Lane) bool { return l.Number.Owned() && l.Network == "tcp" && l.Acknowledged > 0 })
	})
	j.closeAfterOutages()
}

func TestAUCXEndpointThatFailsFallsBackToTCP(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		for round := range 8 {
			warm, victimRank, calls := round%2 == 0, round/2%2, int64(1+round/4*8)
			t.Run(fmt.Sprintf("GPU, warm %v, rank %d, call %d", warm, victimRank, calls), func(t *testing.T) {
				fallBackWithAGPU(t, victimRank, calls, warm)
			})
		}
		for round := range 12 {
			puts, victimRank, calls := round%2 == 0, round/2%2, int64(1+round/4*4)
			t.Run(fmt.Sprintf("puts %v, rank %d, call %d", puts, victimRank, calls), func(t *testing.T) {
				s, left := failingUCXJob("ucx,tcp", puts, victimRank)
				j := newJob(t, s)
				const size = 3 << 20
				c, dst, src := j.counter(1, 0), j.zeros(1, 4*size), j.zeros(0, 4*size)
				j.copyBy(map[bool]string{true: "ucx-put", false: "ucx"}[puts], 0, span(dst, 0, size), span(src, 0, size))
				left.Store(calls)
				j.copyInSignaledParts(c, dst, src, size)
				// Copies use the main lane if the bulk lane is slow to connect.
				eventually(t, "a copy on the bulk lane", func() bool {
					j.copyBy("tcp", 0, dst, src)
					return j.linkOf(0, 1).Lane(1).Acknowledged >= size
				})
				j.closeAfterOutages()
			})
		}
	})
}

func TestAUCXEndpointThatFailsUnderAStagedCopyFailsALinkThatHasNoOtherNetwork(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		const size = 8 << 20
		s, left := failingUCXJob("ucx -wd:action error", false, 0)
		j, _ := gpuJobOf(t, s)
		defer j.abandon()
		rt, dst, src := j.ranks[0], j.onGPU(1, size), j.zeros(0, size)
		j.copyBy("staged-ucx", 0, dst, src)
		left.Store(3)
		verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.LinkFailed)
	})
}
