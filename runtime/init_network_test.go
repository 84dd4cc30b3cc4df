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
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// A redirectedTransport advertises an address that is not its own.
type redirectedTransport struct {
	transport.Transport
	addr string
}

func (d redirectedTransport) Addr() string { return d.addr }

// redirect changes the address that a rank advertises for one of its networks.
func redirect(env *environment, network transport.Network, via func(addr string) string) {
	wrapListeners(env, func(l *networks.Listeners, _ networks.Config) {
		for i, t := range l.Data {
			if t.Network() == network {
				l.Data[i] = redirectedTransport{t, via(t.Addr())}
			}
		}
	})
}

// Cloned virtual machines look like one host, and even have the same boot ID.
func TestRanksThatOnlySeemToShareMemoryUseTCP(t *testing.T) {
	j := newJob(t, spec{ranks: 2, adjust: func(rank int, env *environment) {
		unmappable(rank, env)
		redirect(env, transport.SHM, func(addr string) string { return addr + "-elsewhere" })
	}})
	for range 3 {
		dst := j.zeros(1, 7200)
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, j.filled(0, 1, 7200))))
		j.want(dst, testenv.Noise(1, 7200))
	}
	if paths, printed := j.ranks[0].Stats().Paths, j.stderr.String(); paths["tcp"] != 3 || strings.Count(printed, "[0 - ") != 1 {
		t.Errorf("the copies took %v, and the job printed:\n%s", paths, printed)
	}
	check(t, errors.Join(j.close()...))
}

// recordingProxy relays connections to an address, and records what the dialing side sends. It returns its own address.
func recordingProxy(t *testing.T, addr string, record io.Writer) string {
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
		var recorded transcript
		j := newJob(t, spec{ranks: 2, nodes: 2, args: args, adjust: func(_ int, env *environment) {
			redirect(env, transport.TCP, func(addr string) string { return recordingProxy(t, addr, &recorded) })
		}})
		for _, n := range []int{64, 7200, 3 << 20} {
			dst := j.zeros(1, n)
			check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, j.filled(0, 1, n))))
			j.want(dst, testenv.Noise(1, n))
		}
		check(t, errors.Join(append(j.allToAll(1<<20, false), j.close()...)...))
		if traffic := recorded.String(); len(traffic) < 3<<20 || strings.Contains(traffic, string(testenv.Noise(1, 64))) != visible {
			t.Errorf("%s: want the data visible in %d B to be %v", args, len(traffic), visible)
		}
	}
}

// listeningAt starts a job of two ranks, whose rank 1 accepts links at addr. All such jobs have the same secret.
func listeningAt(t *testing.T, addr string) (*job, *transport.Sockets) {
	sockets := must(transport.Listen("tcp", addr))
	return newJob(t, spec{ranks: 2, nodes: 2, args: "-wd:action error -wd:journal off -wd:timeout 2", adjust: func(rank int, env *environment) {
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
	// Only the data port closes. If the old rank's watchdog stopped answering, a verdict might come before the copy.
	check(t, sockets.Close())
	j, _ := listeningAt(t, sockets.Addr())
	// The new job's allocations have the same offsets as the old job's, so the handles differ only in their
	// incarnation.
	successor, rt, survivor := j.zeros(1, 8), j.ranks[0], before.ranks[0]
	wantError(t, rt.Wait(bg, rt.Copy(bg, old, j.filled(0, 1, 8))), ErrHandle, "rank 1 of another job")

	report := verdictOf(t, survivor.Wait(bg, survivor.Copy(bg, old, before.filled(0, 1, 8))), watchdog.LinkFailed)
	wantPhrases(t, strings.Join(report.Evidence, "\n"), sockets.Addr(), "rank 1 of another job")
	j.want(successor, make([]byte, 8))
}
