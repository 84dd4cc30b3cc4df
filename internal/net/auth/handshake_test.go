package auth

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

const secret = "the secret of this job"

func identity(rank int) *Identity {
	return &Identity{Rank: rank, Incarnations: []uint32{10, 11, 12}, Secret: []byte(secret)}
}

// A server is rank 0, serving Data in a synctest bubble.
type server struct {
	addr     string
	dialer   *sim.Endpoint
	admitted chan int
}

func withServer(t *testing.T, test func(*testing.T, *server)) {
	t.Helper()
	testenv.Bubble(t, func(t *testing.T) {
		network := sim.NewNetwork(1)
		at := network.Listen(nil)
		s := &server{addr: at.Addr(), dialer: network.Listen(nil), admitted: make(chan int, 8)}
		t.Cleanup(func() { _ = at.Close() })
		go identity(0).Serve(t.Context(), at, Data, func(stream transport.Stream, peer int) {
			s.admitted <- peer
			_, _ = io.Copy(stream, stream)
		})
		test(t, s)
		synctest.Wait()
		if len(s.admitted) > 0 {
			t.Errorf("admitted a dialer as rank %d", <-s.admitted)
		}
	})
}

// open opens a stream and writes to it, with no handshake.
func (s *server) open(t *testing.T, data []byte) transport.Stream {
	t.Helper()
	stream, err := s.dialer.Dial(t.Context(), s.addr)
	if err == nil {
		_, err = stream.Write(data)
	}
	testenv.Check(t, err)
	return stream
}

// A script reads from a recording, and records what is written.
type script struct {
	io.Reader
	io.Writer
}

func TestRankIsAdmittedAndStays(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithCancel(t.Context())
		stream, err := identity(2).Dial(ctx, s.dialer, s.addr, 0, Data)
		cancel()
		testenv.Check(t, err)
		if peer := <-s.admitted; peer != 2 {
			t.Errorf("admitted as rank %d", peer)
		}
		time.Sleep(2 * handshakeTimeout)
		echo := []byte{0}
		_, _ = stream.Write([]byte{7})
		if _, err := stream.Read(echo); err != nil || echo[0] != 7 {
			t.Errorf("echo %v, %v", echo, err)
		}
	})
}

func TestWrongPeersAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*Identity)
		peer    int
		purpose Purpose
		want    string
	}{
		"secret":                 {func(id *Identity) { id.Secret = []byte("another") }, 0, Data, "secret"},
		"job size":               {func(id *Identity) { id.Incarnations = id.Incarnations[:2] }, 0, Data, "job of 3 ranks, not 2"},
		"another rank answers":   {func(*Identity) {}, 2, Data, "it is rank 0, not 2"},
		"the acceptor's rank":    {func(id *Identity) { id.Rank = 0 }, 0, Data, "rank 0 of another job"},
		"acceptor's incarnation": {func(id *Identity) { id.Incarnations[0]++ }, 0, Data, "rank 0 of another job"},
		"purpose":                {func(*Identity) {}, 0, Watchdog, "another service"},
		// Only the acceptor can detect this case, and it closes the connection.
		"dialer's incarnation": {func(id *Identity) { id.Incarnations[1]++ }, 0, Data, ""},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, s *server) {
				id := identity(1)
				c.change(id)
				_, err := id.Dial(t.Context(), s.dialer, s.addr, c.peer, c.purpose)
				if err == nil || c.want != "" && !errors.Is(err, ErrWrongPeer) || !strings.Contains(err.Error(), c.want) {
					t.Errorf("Dial: %v, want %q", err, c.want)
				}
			})
		})
	}
}

func TestAuthenticateNeedsTheSecretAndThePreface(t *testing.T) {
	for _, c := range []struct {
		secret, preface string
		want            error
	}{{secret, "rank 1", nil}, {"another", "rank 1", ErrWrongPeer}, {secret, "rank 2", ErrWrongPeer}} {
		dialer, acceptor := net.Pipe()
		accepted := make(chan error)
		go func() { accepted <- Authenticate(acceptor, []byte(secret), []byte("rank 1"), false) }()
		for _, err := range []error{Authenticate(dialer, []byte(c.secret), []byte(c.preface), true), <-accepted} {
			if !errors.Is(err, c.want) {
				t.Errorf("%+v: %v", c, err)
			}
		}
	}
}

func TestBadHellos(t *testing.T) {
	patched := func(at int, value uint32) []byte {
		hello := identity(1).hello(Data)
		copy(hello[at:], wire.Body(nil).Uint32(value))
		return hello
	}
	const versionAt, rankAt = 6, 15
	for _, c := range []struct {
		hello []byte
		want  string
	}{
		{patched(0, 0), "not a Sluice rank"},
		{[]byte("SSH-2.0-x\r\n"), "not a Sluice rank"},
		{patched(versionAt, wire.Version+1), "build every rank with the same Sluice"},
		// Another version's hello may be shorter than ours.
		{wire.Body(magic).Uint32(wire.Version + 1), "build every rank with the same Sluice"},
		{patched(rankAt, 3), "rank 3 of another job"},
		{patched(rankAt, 1<<32-1), "rank -1 of another job"},
	} {
		_, acceptErr := identity(0).acceptHandshake(script{bytes.NewReader(c.hello), io.Discard}, Data)
		dialErr := identity(0).dialHandshake(script{bytes.NewReader(c.hello), io.Discard}, 1, Data)
		for _, err := range []error{acceptErr, dialErr} {
			if !errors.Is(err, ErrWrongPeer) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("hello %q: %v, want %q", c.hello, err, c.want)
			}
		}
	}
}

func TestHelloIsPinned(t *testing.T) {
	hello := identity(1).hello(Watchdog)
	if want := "SLUICE\x07\x00\x00\x00\x02\x03\x00\x00\x00\x01\x00\x00\x00\x0b\x00\x00\x00"; string(hello[:len(hello)-16]) != want || Data != 1 {
		t.Errorf("the hello is now %q; raise wire.Version", hello)
	}
}

func TestRecordedHandshakeHidesTheSecretAndCannotBeReplayed(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		var sent, received bytes.Buffer
		stream := s.open(t, nil)
		if err := identity(1).dialHandshake(script{io.TeeReader(stream, &received), io.MultiWriter(stream, &sent)}, 0, Data); err != nil {
			t.Fatal(err)
		}
		<-s.admitted
		for part := range slices.Chunk([]byte(secret), 11) {
			if bytes.Contains(sent.Bytes(), part) || bytes.Contains(received.Bytes(), part) {
				t.Errorf("%q of the secret was on the wire", part)
			}
		}
		if _, err := identity(0).acceptHandshake(script{&sent, io.Discard}, Data); !errors.Is(err, ErrWrongPeer) {
			t.Errorf("a replayed dialer: %v", err)
		}
		if err := identity(1).dialHandshake(script{&received, io.Discard}, 0, Data); !errors.Is(err, ErrWrongPeer) {
			t.Errorf("a replayed acceptor: %v", err)
		}
	})
}

func TestDialerRefusesItsOwnProof(t *testing.T) {
	var sent bytes.Buffer
	skipHello := readerFunc(func([]byte) (int, error) {
		sent.Next(helloBytes)
		return 0, io.EOF
	})
	mirror := io.MultiReader(bytes.NewReader(identity(0).hello(Data)), skipHello, &sent)
	if err := identity(1).dialHandshake(script{mirror, &sent}, 0, Data); !errors.Is(err, ErrWrongPeer) {
		t.Errorf("dialHandshake: %v", err)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// Anything derived from the secret would let a dialer test guesses of it offline.
func TestRefusedDialerLearnsNothing(t *testing.T) {
	var received bytes.Buffer
	guess := append(identity(1).hello(Data), make([]byte, 32)...)
	_, err := identity(0).acceptHandshake(script{bytes.NewReader(guess), &received}, Data)
	if rest := received.Bytes()[helloBytes:]; !errors.Is(err, ErrWrongPeer) || len(bytes.Trim(rest, "\x00")) > 0 {
		t.Errorf("acceptHandshake: %v, after sending %x", err, rest)
	}
}

func TestJunkAndIdleConnectionsDelayNoRank(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		start := time.Now()
		var unauthenticated []transport.Stream
		for range 50 {
			for _, data := range [][]byte{nil, []byte("SLU"), bytes.Repeat([]byte("junk"), 100), identity(1).hello(Data)} {
				unauthenticated = append(unauthenticated, s.open(t, data))
			}
		}
		if _, err := identity(1).Dial(t.Context(), s.dialer, s.addr, 0, Data); err != nil || time.Since(start) > 0 {
			t.Fatalf("Dial: %v after %v", err, time.Since(start))
		}
		<-s.admitted
		for _, stream := range unauthenticated {
			_, _ = io.Copy(io.Discard, stream)
		}
		if waited := time.Since(start); waited != handshakeTimeout {
			t.Errorf("the last unauthenticated connection was dropped after %v", waited)
		}
	})
}

func TestDialEndsWithItsContext(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		// Nothing accepts at the dialer's own address.
		if _, err := identity(1).Dial(ctx, s.dialer, s.dialer.Addr(), 0, Data); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Dial: %v", err)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte(magic))
	f.Add(identity(1).hello(Data))
	f.Add(append(identity(1).hello(Data), make([]byte, 32)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := identity(0).acceptHandshake(script{bytes.NewReader(data), io.Discard}, Data); err == nil {
			t.Error("admitted a dialer that cannot have seen our nonce")
		}
		if identity(0).dialHandshake(script{bytes.NewReader(data), io.Discard}, 1, Data) == nil {
			t.Error("trusted an acceptor that cannot have seen our nonce")
		}
	})
}
