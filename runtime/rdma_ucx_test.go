package runtime

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/transport/ucx"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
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
	})
}
