package sim

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestFaults(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		network := NewNetwork(16)
		a, b := network.Listen(nil), network.Listen(nil)
		near, _ := a.Dial(t.Context(), b.Addr())
		far, _ := b.Accept()

		b.Hold(true)
		_, _ = near.Write([]byte{1})
		read := make(chan []byte, 1)
		go func() {
			one := make([]byte, 1)
			_, _ = far.Read(one)
			read <- one
		}()
		synctest.Wait()
		if len(read) > 0 {
			t.Fatal("a held endpoint read")
		}
		b.Hold(false)
		if (<-read)[0] != 1 {
			t.Error("the byte did not outlast Hold")
		}

		b.Cut()
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("Read after Cut: %v", err)
		}
		near, err := a.Dial(t.Context(), b.Addr())
		if err != nil {
			t.Fatalf("Dial after Cut: %v", err)
		}

		b.Kill()
		if _, err := near.Write([]byte{1}); err == nil {
			t.Error("wrote to a killed endpoint")
		}
		if _, err := a.Dial(t.Context(), b.Addr()); !errors.Is(err, transport.ErrRefused) {
			t.Errorf("Dial after Kill: %v", err)
		}
	})
}

func TestHandshakeReadMakesRoomForAFullConn(t *testing.T) {
	network := NewNetwork(4)
	a, b := network.Listen(nil), network.Listen(nil)
	near, _ := a.Dial(t.Context(), b.Addr())
	far, _ := b.Accept()
	_, _ = far.Write([]byte{1})
	conn, _ := b.Open(far, 7, false)
	if _, full, _ := conn.Write([][]byte{make([]byte, 8)}); !full {
		t.Fatal("the Conn took more than its capacity")
	}
	_, _ = near.Read(make([]byte, 1))
	woken := false
	b.Poll(func(peer int) { woken = peer == 7 })
	if !woken {
		t.Error("the writer was not woken when there was room")
	}
}

func TestRationThatBeginsAfterACutLeavesTheConnClosed(t *testing.T) {
	network := NewNetwork(16)
	a, b := network.Listen(nil), network.Listen(nil)
	near, _ := a.Dial(t.Context(), b.Addr())
	far, _ := b.Accept()
	conn, _ := b.Open(far, 7, false)
	_, _ = near.Write([]byte{1})
	if n, err := conn.Read(make([]byte, 1)); n != 1 {
		t.Fatalf("Read: %d B, %v", n, err)
	}
	b.Cut()
	b.LimitReads(0)
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Read after Cut: %v", err)
	}
}

func TestHowAConnectionEnds(t *testing.T) {
	read := func(s transport.Stream) error { _, err := s.Read(make([]byte, 1)); return err }
	write := func(s transport.Stream) error { _, err := s.Write([]byte{1}); return err }
	for name, c := range map[string]struct {
		unread bool
		first  func(transport.Stream) error
		want   error
	}{
		"in order":                     {false, read, io.EOF},
		"reset for unread bytes":       {true, read, syscall.ECONNRESET},
		"reset that a write reports":   {true, write, syscall.ECONNRESET},
		"write after an orderly close": {false, write, syscall.EPIPE},
	} {
		network := NewNetwork(16)
		a, b := network.Listen(nil), network.Listen(nil)
		near, _ := a.Dial(t.Context(), b.Addr())
		_, _ = b.Accept()
		if c.unread {
			_ = write(near)
		}
		b.Kill()
		if first, second := c.first(near), read(near); !errors.Is(first, c.want) || !errors.Is(second, io.EOF) {
			t.Errorf("%s: got %v and then %v, want %v and then EOF", name, first, second, c.want)
		}
	}
}
