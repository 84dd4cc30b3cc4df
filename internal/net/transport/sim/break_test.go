package sim

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// connect returns the dialer's and the acceptor's end of a connection.
func connect(t *testing.T, from, to *Endpoint, addr string) (near, far routedConn) {
	t.Helper()
	dialed, err := from.Dial(t.Context(), addr)
	testenv.Check(t, err)
	accepted, _ := to.Accept()
	a, _ := from.Open(dialed, 1, true)
	b, _ := to.Open(accepted, 0, false)
	return a.(routedConn), b.(routedConn)
}

func writeText(c transport.Conn, text string) error {
	_, _, err := c.Write([][]byte{[]byte(text)})
	return err
}

func expectRead(t *testing.T, c transport.Conn, want string, wantErr error) {
	t.Helper()
	b := make([]byte, 100)
	if n, err := c.Read(b); string(b[:n]) != want || !errors.Is(err, wantErr) {
		t.Errorf("read %q, %v; want %q, %v", b[:n], err, want, wantErr)
	}
}

func TestBreakEndsAConnectionAtItsByte(t *testing.T) {
	for _, losesUnread := range []bool{false, true} {
		network := NewNetwork(100)
		a, b := network.ListenOn(nil, 1), network.ListenOn(nil, 1)
		network.PlanBreaks(func(_, _ *Endpoint) *Break {
			return &Break{AfterBytes: 5, LosesUnread: losesUnread, Dialer: ResetOnWrite, Acceptor: Reset}
		})
		near, far := connect(t, a, b, b.Addr())
		testenv.Check(t, writeText(near, "abc"))
		expectRead(t, far, "abc", nil)
		testenv.Check(t, writeText(far, "defg"))
		if !losesUnread {
			expectRead(t, near, "de", nil)
		}
		expectRead(t, far, "", syscall.ECONNRESET)
		testenv.Check(t, far.Close())
		expectRead(t, near, "", nil)
		testenv.Check(t, writeText(near, "h"))
		expectRead(t, near, "", syscall.ECONNRESET)
		if n := network.Breaks(); n != 1 {
			t.Errorf("%d breaks were counted", n)
		}
	}
}

func TestInterfaceThatIsDownDelaysOnlyItsOwnTraffic(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		network := NewNetwork(100)
		a, b := network.ListenOn(nil, 2), network.ListenOn(nil, 2)
		healthy, healthyFar := connect(t, a, b, "1")
		near, far := connect(t, a, b, "1.1")
		b.SetDown(1, true)
		testenv.Check(t, errors.Join(writeText(healthy, "passes"), writeText(near, "waits")))
		expectRead(t, healthyFar, "passes", nil)
		expectRead(t, far, "", nil)
		atFirst := near.Delivery()
		ctx, cancel := context.WithTimeout(t.Context(), unansweredAfter)
		defer cancel()
		if _, err := a.Dial(ctx, "1.1"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the dial has returned %v", err)
		}
		if atFirst != transport.UnderWay || near.Delivery() != transport.Unanswered || far.Delivery() != transport.Delivered {
			t.Errorf("the sender saw %v and then %v, and the receiver sees %v", atFirst, near.Delivery(), far.Delivery())
		}
		b.SetDown(1, false)
		expectRead(t, far, "waits", nil)
	})
}
