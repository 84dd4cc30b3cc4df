package shm

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// dial returns a transport, a stream that it has accepted, and the far end's Conn.
func dial(t *testing.T) (*Transport, transport.Stream, transport.Conn) {
	t.Helper()
	var ends [2]*Transport
	for i := range ends {
		end, err := New(transport.NewBell())
		testenv.Check(t, err)
		t.Cleanup(func() { _ = end.Close() })
		ends[i] = end
	}
	s, err := ends[0].Dial(t.Context(), ends[1].Addr())
	testenv.Check(t, err)
	far, err := ends[0].Open(s, 1, true)
	testenv.Check(t, err)
	s, err = ends[1].Accept()
	testenv.Check(t, err)
	return ends[1], s, far
}

func awaitRing(t *testing.T, bell transport.Bell) {
	t.Helper()
	select {
	case <-bell:
	case <-time.After(20 * time.Second):
		t.Fatal("the bell never rang")
	}
}

// Open runs beside the poller, which can take the socket's events, and arm, before it knows of the connection.
func TestPollDuringOpen(t *testing.T) {
	for name, closes := range map[string]bool{"the peer writes": false, "the peer closes": true} {
		t.Run(name, func(t *testing.T) {
			near, s, far := dial(t)
			near.Arm()
			near.mu.Lock() // Holds Open just before it lists the connection.
			var c transport.Conn
			var opening errgroup.Group
			opening.Go(func() (err error) {
				c, err = near.Open(s, 0, false)
				return err
			})
			awaitRing(t, near.bell)
			near.Disarm()
			if closes {
				testenv.Check(t, far.Close())
			} else {
				defer func() { _ = far.Close() }()
			}
			near.Poll(func(int) {})
			near.Arm()
			near.mu.Unlock()
			testenv.Check(t, opening.Wait())
			defer func() { _ = c.Close() }()

			if !closes {
				_, _, err := far.Write([][]byte{{1}})
				testenv.Check(t, err)
			}
			for reported := false; !reported; near.Arm() {
				awaitRing(t, near.bell)
				near.Disarm()
				near.Poll(func(int) { reported = true })
			}
			if n, err := c.Read(make([]byte, 1)); (err != nil) != closes || (n == 0) != closes {
				t.Errorf("Read = %d, %v", n, err)
			}
		})
	}
}

func TestDamagedRingIsAnError(t *testing.T) {
	near, s, far := dial(t)
	c, err := near.Open(s, 0, false)
	testenv.Check(t, err)
	defer func() { _, _ = c.Close(), far.Close() }()
	far.(*conn).out.written.Store(ringBytes + 1)
	far.(*conn).in.read.Store(1)
	_, readErr := c.Read(make([]byte, 2*ringBytes))
	_, _, writeErr := c.Write([][]byte{{1}})
	if !errors.Is(readErr, errCorrupt) || !errors.Is(writeErr, errCorrupt) {
		t.Errorf("Read: %v; Write: %v", readErr, writeErr)
	}
}
