//go:build cgo

package ucx

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

// A rank is a network with a fallback, on a host that an address of loopback stands for.
type rank struct {
	*network
	host string
}

func newRank(t *testing.T, host, port string) rank {
	t.Setenv(ucxtest.PortEnv, port)
	n := newNetwork(t, false)
	n.config.HasFallback, n.roundTime = true, 10*time.Millisecond
	return rank{n, host}
}

// streams returns the two ends of a socket between the hosts of two ranks.
func streams(t *testing.T, a, b rank) [2]net.Conn {
	listener, err := net.Listen("tcp", b.host+":0")
	testenv.Check(t, err)
	defer func() { _ = listener.Close() }()
	near, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(a.host)}}).Dial("tcp", listener.Addr().String())
	testenv.Check(t, err)
	far, err := listener.Accept()
	testenv.Check(t, err)
	// This only turns a hang into a failure.
	testenv.Check(t, near.SetDeadline(time.Now().Add(20*time.Second)))
	return [2]net.Conn{near, far}
}

// connect checks that both ends open a connection, or that both find no route. It reports whether both tried UCX,
// without which neither waits.
func connect(t *testing.T, a, b rank, routed bool) (waited bool) {
	t.Helper()
	before, s := ucxtest.Count(t, ucxtest.MadeEndpoint), streams(t, a, b)
	var both sync.WaitGroup
	for i, r := range []rank{a, b} {
		both.Go(func() {
			c, err := r.Open(s[i], 1-i, i == 0)
			if err == nil {
				t.Cleanup(func() { _ = c.Close() })
			}
			if routed && err != nil || !routed && (!errors.Is(err, transport.ErrNoPath) || !strings.Contains(err.Error(), "no route")) {
				t.Errorf("between %s and %s, Open on %s: %v", a.host, b.host, r.host, err)
			}
		})
	}
	both.Wait()
	made := ucxtest.Count(t, ucxtest.MadeEndpoint) - before
	if made == 1 {
		t.Errorf("between %s and %s, one end made an endpoint although the other refused to try", a.host, b.host)
	}
	return made == 2
}

func testUnroutedPortCostsOneWait(t *testing.T) {
	good := newRank(t, "127.0.0.1", "mlx5_0:1")
	for i := range 3 {
		if waited := connect(t, good, newRank(t, "127.0.0.2", "unrouted:1"), false); waited != (i == 0) {
			t.Errorf("for rank %d of the host with no route, waited is %v", i, waited)
		}
	}
	connect(t, good, newRank(t, "127.0.0.2", "mlx5_1:1"), true)
	// A rank that has reached anyone does not blame its own port.
	connect(t, good, newRank(t, "127.0.0.3", "unrouted:1"), false)
	connect(t, good, newRank(t, "127.0.0.4", "mlx5_0:1"), true)
}

func testRankBlamesItsOwnPort(t *testing.T) {
	bad := newRank(t, "127.0.0.1", "unrouted:1")
	for i, host := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5"} {
		if waited := connect(t, newRank(t, host, "mlx5_0:1"), bad, false); waited != (i < maxSilentHosts) {
			t.Errorf("for host %s, waited is %v", host, waited)
		}
	}
	if _, refusal := bad.routes.check(peerPorts{host: "127.0.0.6"}, time.Now().Add(silenceExpiry)); refusal != nil {
		t.Errorf("the port is never tried again: %v", refusal)
	}
}

// The peer has given its address, and then takes part in fewer rounds than are needed.
func testSuspendedPeerIsWaitedFor(t *testing.T) {
	a, b := newRank(t, "127.0.0.1", "mlx5_0:1"), newRank(t, "127.0.0.2", "mlx5_0:1")
	a.roundTime = 0
	s := streams(t, a, b)
	go func() {
		defer func() { _ = s[1].Close() }()
		_, _ = (&setupReader{stream: s[1]}).next()
		_ = writeSetup(s[1], setupProceed, firstSetupOf(b.network))
		_ = writeAnswer(s[1], nil)
		_, _ = (&setupReader{stream: s[1]}).next()
		for range routeRounds / 2 {
			_, _ = io.ReadFull(s[1], make([]byte, setupHeaderBytes))
			_ = writeSetup(s[1], setupWaiting, nil)
		}
		// A rank that counted rounds alone would give up well within this time.
		_ = s[1].SetReadDeadline(time.Now().Add(300 * time.Millisecond))
		if _, err := (&setupReader{stream: s[1]}).next(); errors.Is(err, transport.ErrNoPath) {
			t.Errorf("the rank gave up: %v", err)
		}
	}()
	if _, err := a.Open(s[0], 1, true); err == nil || errors.Is(err, transport.ErrNoPath) {
		t.Errorf("Open: %v", err)
	}
}
