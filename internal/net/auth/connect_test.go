package auth

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A faultyEndpoint dials addresses whose names say how the connection fails.
type faultyEndpoint struct {
	transport.Endpoint
	addrs  map[string]string
	healed atomic.Bool
}

func (m *faultyEndpoint) Dial(ctx context.Context, name string) (transport.Stream, error) {
	switch {
	case name == "refusing":
		return nil, transport.ErrRefused
	case name == "forbidden":
		return nil, syscall.EACCES
	case name == "unrouted" && !m.healed.Load():
		return nil, syscall.EHOSTUNREACH
	case name == "hole":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return m.Endpoint.Dial(ctx, m.addrs[name])
}

// newFaultyEndpoint returns the endpoint of a rank 1 that dials rank 0.
func newFaultyEndpoint(t *testing.T) *faultyEndpoint {
	network := sim.NewNetwork(1)
	m := &faultyEndpoint{Endpoint: network.Listen(nil), addrs: map[string]string{"silent": network.Listen(nil).Addr()}}
	otherJob := identity(0)
	otherJob.Secret = []byte("another")
	for name, id := range map[string]*Identity{"right": identity(0), "unrouted": identity(0), "other-rank": identity(2), "other-job": otherJob} {
		at := network.Listen(nil)
		m.addrs[name] = at.Addr()
		t.Cleanup(func() { _ = at.Close() })
		go id.Serve(t.Context(), at, Data, func(s transport.Stream, _ int) { _, _ = io.Copy(io.Discard, s) })
	}
	return m
}

func TestAddressesAreTriedInTurn(t *testing.T) {
	for addrs, want := range map[string]time.Duration{
		"right,hole": 0,
		"other-rank,other-job,refusing,unrouted,right": 0,
		"hole,hole,right": 400 * time.Millisecond,
		"silent,right":    2 * time.Second,
	} {
		testenv.Bubble(t, func(t *testing.T) {
			began := time.Now()
			_, taken, err := identity(1).Find(t.Context(), newFaultyEndpoint(t), addrs, 0, Data, func(error) {})
			if taken != "right" || time.Since(began) != want {
				t.Errorf("%s: took %q after %v, %v; want the right one after %v", addrs, taken, time.Since(began), err, want)
			}
		})
	}
}

func TestHostThatCannotBeReachedIsWaitedFor(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		m, began := newFaultyEndpoint(t), time.Now()
		time.AfterFunc(time.Hour, func() { m.healed.Store(true) })
		if _, err := identity(1).Dial(t.Context(), m, "refusing,unrouted", 0, Data); err != nil || time.Since(began) > time.Hour+time.Second {
			t.Errorf("Dial: %v after %v", err, time.Since(began))
		}
	})
}

// The watchdog treats both errors as evidence that the rank has exited.
func TestDialReportsARefusalOnlyIfEveryAddressRefuses(t *testing.T) {
	for addrs, want := range map[string]bool{"refusing,other-job": true, "other-rank": true, "refusing,forbidden": false, "other-job,unrouted": false} {
		testenv.Bubble(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := identity(1).Dial(ctx, newFaultyEndpoint(t), addrs, 0, Data)
			if gone := errors.Is(err, transport.ErrRefused) || errors.Is(err, ErrWrongPeer); err == nil || gone != want {
				t.Errorf("%s: %v", addrs, err)
			}
		})
	}
}

func TestPendingConnectionsAreBounded(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		began, oldest := time.Now(), s.open(t, nil)
		for range transport.MaxPendingConns(3) {
			s.open(t, nil)
		}
		_, _ = io.Copy(io.Discard, oldest)
		if time.Since(began) > 0 {
			t.Errorf("the oldest of too many was dropped only after %v", time.Since(began))
		}
	})
}
