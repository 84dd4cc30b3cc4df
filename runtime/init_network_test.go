package runtime

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/watchdog"
)

// A detour advertises another address than its own.
type detour struct {
	transport.Transport
	addr string
}

func (d detour) Addr() string { return d.addr }

// withDetour changes where one of a rank's networks seems to be.
func withDetour(env *environment, network transport.Network, via func(addr string) string) {
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		l, err := networks.Open(config)
		for i, t := range l.Data {
			if t.Network() == network {
				l.Data[i] = detour{t, via(t.Addr())}
			}
		}
		return l, err
	}
}

// Cloned virtual machines look like one, down to their boot IDs.
func TestRanksThatOnlySeemToShareMemoryUseTCP(t *testing.T) {
	j := newJob(t, spec{ranks: 2, adjust: func(rank int, env *environment) {
		unmappable(rank, env)
		withDetour(env, transport.SHM, func(addr string) string { return addr + "-elsewhere" })
	}})
	for range 3 {
		dst := j.zeros(1, 7200)
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, j.filled(0, 1, 7200))))
		j.want(dst, noise(1, 7200))
	}
	if paths, said := j.ranks[0].Stats().Paths, j.stderr.String(); paths["tcp"] != 3 || strings.Count(said, "[0 - ") != 1 {
		t.Errorf("the copies took %v, and the job printed:\n%s", paths, said)
	}
	check(t, errors.Join(j.close()...))
}

// tap relays connections to an address, and records what their callers send.
func tap(t *testing.T, addr string, record io.Writer) string {
	sockets := must(tcp.Listen("127.0.0.1", transport.Ports{}))
	var relays sync.WaitGroup
	t.Cleanup(func() {
		_ = sockets.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for near, err := sockets.Accept(); err == nil; near, err = sockets.Accept() {
			far := must(net.Dial("tcp", addr))
			for to, from := range map[io.WriteCloser]io.Reader{far: io.TeeReader(near, record), near: far} {
				relays.Go(func() {
					_, _ = io.Copy(to, from)
					_ = to.Close()
				})
			}
		}
	})
	return sockets.Addr()
}

func TestTLSHidesWhatIsCopied(t *testing.T) {
	for args, visible := range map[string]bool{"-ll:tls 0": true, "-ll:tls 1": false, "-ll:tls 1 -gex:cksum 1 -gex:obsize 4k": false} {
		var overheard transcript
		j := newJob(t, spec{ranks: 2, nodes: 2, args: args, adjust: func(_ int, env *environment) {
			withDetour(env, transport.TCP, func(addr string) string { return tap(t, addr, &overheard) })
		}})
		for _, n := range []int{64, 7200, 3 << 20} {
			dst := j.zeros(1, n)
			check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, j.filled(0, 1, n))))
			j.want(dst, noise(1, n))
		}
		check(t, errors.Join(append(j.allToAll(1<<20, false), j.close()...)...))
		if heard := overheard.String(); len(heard) < 3<<20 || strings.Contains(heard, string(noise(1, 64))) != visible {
			t.Errorf("%s: want the data visible in %d B to be %v", args, len(heard), visible)
		}
	}
}

// listeningAt starts a job of two whose rank 1 takes data at addr. All such jobs have one secret.
func listeningAt(t *testing.T, addr string) (*job, *transport.Sockets) {
	sockets := must(transport.Listen("tcp", addr))
	return newJob(t, spec{ranks: 2, nodes: 2, args: "-wd:action error -wd:journal off", adjust: func(rank int, env *environment) {
		env.job.Secret = []byte("a token that outlives the job")
		env.listen = func(config networks.Config) (networks.Listeners, error) {
			data := must(tcp.New("127.0.0.1", transport.Ports{}, config.Bell))
			if rank == 1 {
				_ = data.Sockets.Close()
				data.Sockets = sockets
			}
			return networks.Listeners{Data: []transport.Transport{data}, Watchdog: must(tcp.Listen("127.0.0.1", transport.Ports{}))}, nil
		}
	}}), sockets
}

func TestRankRestartedOnTheSamePortRefusesOldHandles(t *testing.T) {
	// No other test uses this address, so none can take the port meanwhile.
	before, sockets := listeningAt(t, "127.0.0.6:0")
	defer before.abandon()
	old := before.zeros(1, 8)
	// The old rank's watchdog goes on answering, or a verdict might come before the call.
	check(t, sockets.Close())
	j, _ := listeningAt(t, sockets.Addr())
	// The same allocations lie in the same places, so only the incarnation differs.
	successor, rt, survivor := j.zeros(1, 8), j.ranks[0], before.ranks[0]
	wantError(t, rt.Wait(bg, rt.Copy(bg, old, j.filled(0, 1, 8))), ErrHandle, "rank 1 of another job")

	report := verdictOf(t, survivor.Wait(bg, survivor.Copy(bg, old, before.filled(0, 1, 8))), watchdog.LinkFailed)
	wantPhrases(t, strings.Join(report.Evidence, "\n"), sockets.Addr(), "rank 1 of another job")
	j.want(successor, make([]byte, 8))
}
