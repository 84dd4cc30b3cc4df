package rendezvous

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// freeRoot returns an address on which nothing listens. It is on a part of loopback where
// no other test's connection can take the port meanwhile.
func freeRoot(t *testing.T) string {
	t.Helper()
	sockets := must(transport.Listen("tcp", "127.77.0.1:0"))
	defer func() { _ = sockets.Close() }()
	return sockets.Addr()
}

func separate(t *testing.T, root string, rank, size int, changes ...string) Job {
	t.Helper()
	vars := []string{fmt.Sprint("SLUICE_RANK=", rank), fmt.Sprint("SLUICE_SIZE=", size), "SLUICE_ROOT=" + root, "SLUICE_TOKEN=ours"}
	job := must(Detect(t.Context(), getenvOf(append(vars, changes...)...)))
	t.Cleanup(func() { _ = job.Launcher.Close() })
	return job
}

// callRoot returns once rank 0 listens.
func callRoot(t *testing.T, root string) net.Conn {
	t.Helper()
	conn, _, errs := transport.Search{
		Connect: func(ctx context.Context, addr string) (transport.Stream, error) {
			return transport.Connect(ctx, "tcp", addr)
		},
		Prove: func(s transport.Stream) (transport.Stream, error) { return s, nil },
		Retry: func(error) bool { return true },
	}.Run(t.Context(), []string{root})
	if errs != nil {
		t.Fatal(errs)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(net.Conn)
}

func TestRanksMeetAtRankZeroAgainAndAgain(t *testing.T) {
	root := freeRoot(t)
	for round := range 3 {
		jobs := make([]Job, 20)
		for rank := range jobs {
			jobs[rank] = separate(t, root, rank, len(jobs))
		}
		if exchangeAll(t, jobs, round); jobs[0].Spread {
			t.Error("a job that meets on loopback may spread")
		}
	}
}

func TestRankThatNeverStartsIsNamed(t *testing.T) {
	root := freeRoot(t)
	briefly, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	err := <-startExchange(briefly, separate(t, root, 1, 3))
	if wantError(t, err, "cannot meet rank 0 at "+root, "refused"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v does not wrap the context's error", err)
	}
	wantError(t, <-startExchange(briefly, separate(t, root, 0, 3)), "ranks 1-2 did not join")
}

func TestRanksThatDisagreeAreNamedWithBothValues(t *testing.T) {
	root := freeRoot(t)
	first := startExchange(t.Context(), separate(t, root, 0, 2))
	wantError(t, <-startExchange(t.Context(), separate(t, root, 1, 2, "SLUICE_TOKEN=theirs")), "of another job", "SLUICE_TOKEN differs from rank 1's")
	for _, result := range []<-chan error{startExchange(t.Context(), separate(t, root, 1, 3)), first} {
		wantError(t, <-result, "rank 1 was started in a job of 3 ranks and rank 0 in one of 2")
	}

	root = freeRoot(t)
	first = startExchange(t.Context(), separate(t, root, 0, 2))
	newer := newPreface(1, 2)
	newer.Version++
	sealed := must(auth.NewKey([]byte("ours")).Seal(callRoot(t, root), magic, true))
	for _, err := range []error{clientHandshake(sealed, []byte("ours"), newer), <-first} {
		wantError(t, err, fmt.Sprint("rank 1 speaks version ", wire.Version+1), fmt.Sprint("rank 0 speaks version ", wire.Version))
	}
}

func TestTakenPortIsExplained(t *testing.T) {
	taken := must(transport.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = taken.Close() }()
	wantError(t, <-startExchange(t.Context(), separate(t, taken.Addr(), 0, 2)), "address already in use", "SLUICE_ROOT with a free port")
}

func TestStrangersDoNotDelayRankZero(t *testing.T) {
	root := freeRoot(t)
	first := startExchange(t.Context(), separate(t, root, 0, 2))
	oldest := callRoot(t, root)
	for range 2 * transport.MaxPendingConns(2) {
		callRoot(t, root)
	}
	if heard, _ := io.ReadAll(oldest); len(heard) > 0 {
		t.Errorf("an evicted stranger was sent %q", heard)
	}
	for _, junk := range []string{"GET / HTTP/1.0\r\n\r\n", strings.Repeat("\xff", 999), "\x16\x03\x01\x40\x00", magic} {
		must(io.WriteString(callRoot(t, root), junk))
	}
	// This one takes any certificate, and has even the right secret, but no key.
	trusting := tls.Client(callRoot(t, root), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{magic}})
	if clientHandshake(trusting, []byte("ours"), newPreface(1, 2)) == nil {
		t.Error("a caller without the key was welcomed")
	}
	if err := errors.Join(<-startExchange(t.Context(), separate(t, root, 1, 2)), <-first); err != nil {
		t.Error(err)
	}
}

// meetingAt returns the ranks of a job of two that meets at the first of some addresses that is free.
func meetingAt(t *testing.T, addrs ...string) []Job {
	var ports rootPorts
	for _, addr := range addrs {
		ports.candidates = append(ports.candidates, int(netip.MustParseAddrPort(addr).Port()))
	}
	host, _, _ := net.SplitHostPort(addrs[0])
	jobs := []Job{{Rank: 0, Size: 2, Secret: []byte("ours")}, {Rank: 1, Size: 2, Secret: []byte("ours")}}
	for i := range jobs {
		jobs[i].meet(func(context.Context) (string, error) { return host, nil }, host, &ports)
		t.Cleanup(func() { _ = jobs[i].Launcher.Close() })
	}
	return jobs
}

func TestAnotherJobOnTheFirstPortIsPassedOver(t *testing.T) {
	taken, free := freeRoot(t), freeRoot(t)
	startExchange(t.Context(), separate(t, taken, 0, 2, "SLUICE_TOKEN=theirs"))
	callRoot(t, taken)
	exchangeAll(t, meetingAt(t, taken, free), 0)
}

func TestPortThatAnotherJobGivesUpIsTriedAgain(t *testing.T) {
	theirs := must(transport.Listen("tcp", "127.77.0.1:0"))
	jobs := meetingAt(t, theirs.Addr(), freeRoot(t))
	second := startExchange(t.Context(), jobs[1])
	if _, err := auth.NewKey([]byte("theirs")).Seal(must(theirs.Accept()).(net.Conn), magic, false); err == nil {
		t.Fatal("the two jobs have one secret")
	}
	_ = theirs.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := <-startExchange(ctx, jobs[0]); err != nil {
		t.Fatal(err)
	}
	if err := <-second; err != nil {
		t.Error(err)
	}
}

func TestMeetingPortsAreConfinedAndReserved(t *testing.T) {
	for _, c := range []struct {
		vars      string
		low, high int
		want      []int
	}{
		{srun, 7000, 7099, []int{7099, 7098, 7097, 7096}},
		{srun, 7000, 7004, []int{7004}},
		{srun + "SLUICE_ROOT=n1:7000", 7000, 7099, []int{7000}},
		{"SLUICE_RANK=1 SLUICE_SIZE=2 SLUICE_ROOT=n1:80", 7000, 7099, []int{80}},
	} {
		job := must(Detect(t.Context(), getenvOf(strings.Fields(c.vars+" SLUICE_TOKEN=t")...)))
		job.Confine(transport.Ports{Low: c.low, High: c.high})
		if !slices.Equal(job.root.candidates, c.want) || !slices.Equal(job.Ports.Reserved, c.want) {
			t.Errorf("%s in %v: meets at %v and reserves %v, want %v", c.vars, job.Ports, job.root.candidates, job.Ports.Reserved, c.want)
		}
	}
}

func TestHandedOutSecretIsJoinedByTheToken(t *testing.T) {
	var (
		wg      sync.WaitGroup
		note    []byte
		written = make(chan struct{})
		jobs    = make([]Job, 3)
	)
	for rank := range jobs {
		jobs[rank] = must(Gathered(rank, len(jobs), func(_ context.Context, own, all []byte) error {
			if rank == 0 {
				note = own
				close(written)
			}
			<-written
			copy(all, note)
			return nil
		}, getenvOf("SLUICE_TOKEN=unspoken")))
		t.Cleanup(func() { _ = jobs[rank].Launcher.Close() })
		wg.Go(func() {
			if err := jobs[rank].Introduce(t.Context(), "127.0.0.1"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	exchangeAll(t, jobs, 0)
	handed, ok := bytes.CutSuffix(jobs[2].Secret, []byte("unspoken"))
	if !ok || len(handed) < 32 || !bytes.HasPrefix(note, handed) || bytes.Contains(note, []byte("unspoken")) {
		t.Errorf("the secret is %q, and the note %q", jobs[2].Secret, bytes.TrimRight(note, "\x00"))
	}
}
