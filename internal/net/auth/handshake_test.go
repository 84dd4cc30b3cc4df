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
	caller   *sim.Endpoint
	admitted chan int
}

func withServer(t *testing.T, test func(*testing.T, *server)) {
	t.Helper()
	testenv.Bubble(t, func(t *testing.T) {
		network := sim.NewNetwork(1)
		at := network.Listen(nil)
		s := &server{addr: at.Addr(), caller: network.Listen(nil), admitted: make(chan int, 8)}
		t.Cleanup(func() { _ = at.Close() })
		go identity(0).Serve(t.Context(), at, Data, func(stream transport.Stream, peer int) {
			s.admitted <- peer
			_, _ = io.Copy(stream, stream)
		})
		test(t, s)
		if synctest.Wait(); len(s.admitted) > 0 {
			t.Errorf("admitted a caller as rank %d", <-s.admitted)
		}
	})
}

// call opens a stream and writes to it, with no handshake.
func (s *server) call(t *testing.T, words []byte) transport.Stream {
	t.Helper()
	stream, err := s.caller.Dial(t.Context(), s.addr)
	if err == nil {
		_, err = stream.Write(words)
	}
	if err != nil {
		t.Fatal(err)
	}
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
		stream, err := identity(2).Dial(ctx, s.caller, s.addr, 0, Data)
		if cancel(); err != nil {
			t.Fatal(err)
		}
		if peer := <-s.admitted; peer != 2 {
			t.Errorf("admitted as rank %d", peer)
		}
		time.Sleep(2 * patience)
		echo := []byte{0}
		_, _ = stream.Write([]byte{7})
		if _, err := stream.Read(echo); err != nil || echo[0] != 7 {
			t.Errorf("echo %v, %v", echo, err)
		}
	})
}

func TestStrangers(t *testing.T) {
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
		// Only the acceptor can see this one, and it hangs up.
		"dialer's incarnation": {func(id *Identity) { id.Incarnations[1]++ }, 0, Data, ""},
	} {
		t.Run(name, func(t *testing.T) {
			withServer(t, func(t *testing.T, s *server) {
				id := identity(1)
				c.change(id)
				_, err := id.Dial(t.Context(), s.caller, s.addr, c.peer, c.purpose)
				if err == nil || c.want != "" && !errors.Is(err, ErrStranger) || !strings.Contains(err.Error(), c.want) {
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
	}{{secret, "rank 1", nil}, {"another", "rank 1", ErrStranger}, {secret, "rank 2", ErrStranger}} {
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
		_, answerErr := identity(0).answer(script{bytes.NewReader(c.hello), io.Discard}, Data)
		greetErr := identity(0).greet(script{bytes.NewReader(c.hello), io.Discard}, 1, Data)
		for _, err := range []error{answerErr, greetErr} {
			if !errors.Is(err, ErrStranger) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("hello %q: %v, want %q", c.hello, err, c.want)
			}
		}
	}
}

func TestHelloIsPinned(t *testing.T) {
	hello := identity(1).hello(Watchdog)
	if want := "SLUICE\x04\x00\x00\x00\x02\x03\x00\x00\x00\x01\x00\x00\x00\x0b\x00\x00\x00"; string(hello[:len(hello)-16]) != want || Data != 1 {
		t.Errorf("the hello is now %q; raise wire.Version", hello)
	}
}

func TestTranscriptIsUseless(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		var said, heard bytes.Buffer
		stream := s.call(t, nil)
		if err := identity(1).greet(script{io.TeeReader(stream, &heard), io.MultiWriter(stream, &said)}, 0, Data); err != nil {
			t.Fatal(err)
		}
		<-s.admitted
		for part := range slices.Chunk([]byte(secret), 11) {
			if bytes.Contains(said.Bytes(), part) || bytes.Contains(heard.Bytes(), part) {
				t.Errorf("%q of the secret was on the wire", part)
			}
		}
		if _, err := identity(0).answer(script{&said, io.Discard}, Data); !errors.Is(err, ErrStranger) {
			t.Errorf("a replayed dialer: %v", err)
		}
		if err := identity(1).greet(script{&heard, io.Discard}, 0, Data); !errors.Is(err, ErrStranger) {
			t.Errorf("a replayed acceptor: %v", err)
		}
	})
}

func TestDialerRefusesItsOwnProof(t *testing.T) {
	var said bytes.Buffer
	skipHello := readerFunc(func([]byte) (int, error) {
		said.Next(helloBytes)
		return 0, io.EOF
	})
	mirror := io.MultiReader(bytes.NewReader(identity(0).hello(Data)), skipHello, &said)
	if err := identity(1).greet(script{mirror, &said}, 0, Data); !errors.Is(err, ErrStranger) {
		t.Errorf("greet: %v", err)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// Whatever followed from the secret could be used to test guesses of it.
func TestRefusedDialerLearnsNothing(t *testing.T) {
	var heard bytes.Buffer
	guess := append(identity(1).hello(Data), make([]byte, 32)...)
	_, err := identity(0).answer(script{bytes.NewReader(guess), &heard}, Data)
	if rest := heard.Bytes()[helloBytes:]; !errors.Is(err, ErrStranger) || len(bytes.Trim(rest, "\x00")) > 0 {
		t.Errorf("answer: %v, after sending %x", err, rest)
	}
}

func TestJunkAndSilenceDelayNobody(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		start := time.Now()
		var idlers []transport.Stream
		for range 50 {
			for _, words := range [][]byte{nil, []byte("SLU"), bytes.Repeat([]byte("junk"), 100), identity(1).hello(Data)} {
				idlers = append(idlers, s.call(t, words))
			}
		}
		if _, err := identity(1).Dial(t.Context(), s.caller, s.addr, 0, Data); err != nil || time.Since(start) > 0 {
			t.Fatalf("Dial: %v after %v", err, time.Since(start))
		}
		<-s.admitted
		for _, stream := range idlers {
			_, _ = io.Copy(io.Discard, stream)
		}
		if waited := time.Since(start); waited != patience {
			t.Errorf("the last idler was dropped after %v", waited)
		}
	})
}

func TestDialEndsWithItsContext(t *testing.T) {
	withServer(t, func(t *testing.T, s *server) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		// Nothing accepts at the caller's own address.
		if _, err := identity(1).Dial(ctx, s.caller, s.caller.Addr(), 0, Data); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Dial: %v", err)
		}
	})
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte(magic))
	f.Add(identity(1).hello(Data))
	f.Add(append(identity(1).hello(Data), make([]byte, 32)...))
	f.Fuzz(func(t *testing.T, words []byte) {
		if _, err := identity(0).answer(script{bytes.NewReader(words), io.Discard}, Data); err == nil {
			t.Error("admitted a dialer that cannot have seen our nonce")
		}
		if identity(0).greet(script{bytes.NewReader(words), io.Discard}, 1, Data) == nil {
			t.Error("trusted an acceptor that cannot have seen our nonce")
		}
	})
}
