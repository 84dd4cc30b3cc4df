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
	"github.com/sluice/sluice/internal/testing/testenv"
)

// freeRoot returns an address on which nothing listens. It uses a loopback IP address of its own, so that no
// other test's connection can take the port meanwhile.
func freeRoot(t *testing.T) string {
	t.Helper()
	sockets := testenv.Must(transport.Listen("tcp", "127.77.0.1:0"))
	defer func() { _ = sockets.Close() }()
	return sockets.Addr()
}

func separateRank(t *testing.T, root string, rank, size int, changes ...string) Job {
	t.Helper()
	vars := []string{fmt.Sprint("SLUICE_RANK=", rank), fmt.Sprint("SLUICE_SIZE=", size), "SLUICE_ROOT=" + root, "SLUICE_TOKEN=ours"}
	job := testenv.Must(Detect(t.Context(), getenvOf(append(vars, changes...)...)))
	t.Cleanup(func() { _ = job.Launcher.Close() })
	return job
}

// dialRoot retries until rank 0 listens, and returns a connection with no handshake.
func dialRoot(t *testing.T, root string) net.Conn {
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

func TestRepeatedRendezvousAtRankZero(t *testing.T) {
	root := freeRoot(t)
	for round := range 3 {
		jobs := make([]Job, 20)
		for rank := range jobs {
			jobs[rank] = separateRank(t, root, rank, len(jobs))
		}
		exchangeAll(t, jobs, round)
		if jobs[0].MultiHost {
			t.Error("a job whose root is on loopback counts as a job of several hosts")
		}
	}
}

func TestRankThatNeverStartsIsNamed(t *testing.T) {
	root := freeRoot(t)
	briefly, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	err := <-startExchange(briefly, separateRank(t, root, 1, 3))
	testenv.WantError(t, err, "cannot reach rank 0 at "+root, "refused")
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v does not wrap the context's error", err)
	}
	testenv.WantError(t, <-startExchange(briefly, separateRank(t, root, 0, 3)), "ranks 1-2 did not join")
}

func TestRanksThatDisagreeAreNamedWithBothValues(t *testing.T) {
	root := freeRoot(t)
	first := startExchange(t.Context(), separateRank(t, root, 0, 2))
	testenv.WantError(t, <-startExchange(t.Context(), separateRank(t, root, 1, 2, "SLUICE_TOKEN=theirs")), "of another job", "SLUICE_TOKEN differs from rank 1's")
	for _, result := range []<-chan error{startExchange(t.Context(), separateRank(t, root, 1, 3)), first} {
		testenv.WantError(t, <-result, "rank 1 was started in a job of 3 ranks and rank 0 in one of 2")
	}

	root = freeRoot(t)
	first = startExchange(t.Context(), separateRank(t, root, 0, 2))
	newer := newPreface(1, 2)
	newer.Version++
	encrypted := testenv.Must(auth.NewKey([]byte("ours")).Encrypt(dialRoot(t, root), magic, true))
	for _, err := range []error{clientHandshake(encrypted, []byte("ours"), newer), <-first} {
		testenv.WantError(t, err, fmt.Sprint("rank 1 speaks version ", wire.Version+1), fmt.Sprint("rank 0 speaks version ", wire.Version))
	}
}

func TestTakenPortIsExplained(t *testing.T) {
	taken := testenv.Must(transport.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = taken.Close() }()
	testenv.WantError(t, <-startExchange(t.Context(), separateRank(t, taken.Addr(), 0, 2)), "address already in use", "SLUICE_ROOT with a free port")
}

func TestUnauthenticatedConnectionsDoNotDelayRankZero(t *testing.T) {
	root := freeRoot(t)
	first := startExchange(t.Context(), separateRank(t, root, 0, 2))
	oldest := dialRoot(t, root)
	for range 2 * transport.MaxPendingConns(2) {
		dialRoot(t, root)
	}
	if received, _ := io.ReadAll(oldest); len(received) > 0 {
		t.Errorf("an evicted connection was sent %q", received)
	}
	for _, junk := range []string{"GET / HTTP/1.0\r\n\r\n", strings.Repeat("\xff", 999), "\x16\x03\x01\x40\x00", magic} {
		testenv.Must(io.WriteString(dialRoot(t, root), junk))
	}
	// This client accepts any certificate, and even has the right secret, but has no TLS key.
	trusting := tls.Client(dialRoot(t, root), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{magic}})
	if clientHandshake(trusting, []byte("ours"), newPreface(1, 2)) == nil {
		t.Error("a connection without the key was accepted")
	}
	if err := errors.Join(<-startExchange(t.Context(), separateRank(t, root, 1, 2)), <-first); err != nil {
		t.Error(err)
	}
}

// jobAtPorts returns the ranks of a job of two whose rank 0 listens at the first of addrs that is free.
func jobAtPorts(t *testing.T, addrs ...string) []Job {
	var ports rootPorts
	for _, addr := range addrs {
		ports.candidates = append(ports.candidates, int(netip.MustParseAddrPort(addr).Port()))
	}
	host, _, _ := net.SplitHostPort(addrs[0])
	jobs := []Job{{Rank: 0, Size: 2, Secret: []byte("ours")}, {Rank: 1, Size: 2, Secret: []byte("ours")}}
	for i := range jobs {
		jobs[i].useRoot(func(context.Context) (string, error) { return host, nil }, host, &ports)
		t.Cleanup(func() { _ = jobs[i].Launcher.Close() })
	}
	return jobs
}

func TestAnotherJobOnTheFirstPortIsPassedOver(t *testing.T) {
	taken, free := freeRoot(t), freeRoot(t)
	startExchange(t.Context(), separateRank(t, taken, 0, 2, "SLUICE_TOKEN=theirs"))
	dialRoot(t, taken)
	exchangeAll(t, jobAtPorts(t, taken, free), 0)
}

func TestPortThatAnotherJobGivesUpIsTriedAgain(t *testing.T) {
	theirs := testenv.Must(transport.Listen("tcp", "127.77.0.1:0"))
	jobs := jobAtPorts(t, theirs.Addr(), freeRoot(t))
	second := startExchange(t.Context(), jobs[1])
	if _, err := auth.NewKey([]byte("theirs")).Encrypt(testenv.Must(theirs.Accept()).(net.Conn), magic, false); err == nil {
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

func TestRendezvousPortsAreInRangeAndReserved(t *testing.T) {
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
		job := testenv.Must(Detect(t.Context(), getenvOf(strings.Fields(c.vars+" SLUICE_TOKEN=t")...)))
		job.RestrictPorts(transport.Ports{Low: c.low, High: c.high})
		if !slices.Equal(job.root.candidates, c.want) || !slices.Equal(job.Ports.Reserved, c.want) {
			t.Errorf("%s in %v: has its rendezvous at %v and reserves %v, want %v", c.vars, job.Ports, job.root.candidates, job.Ports.Reserved, c.want)
		}
	}
}

func TestTokenIsAppendedToTheBroadcastSecret(t *testing.T) {
	var (
		wg       sync.WaitGroup
		rootInfo []byte
		written  = make(chan struct{})
		jobs     = make([]Job, 3)
	)
	for rank := range jobs {
		jobs[rank] = testenv.Must(FromAllGather(rank, len(jobs), func(_ context.Context, own, all []byte) error {
			if rank == 0 {
				rootInfo = own
				close(written)
			}
			<-written
			copy(all, rootInfo)
			return nil
		}, getenvOf("SLUICE_TOKEN=private")))
		t.Cleanup(func() { _ = jobs[rank].Launcher.Close() })
		wg.Go(func() {
			if err := jobs[rank].Bootstrap(t.Context(), "127.0.0.1"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	exchangeAll(t, jobs, 0)
	broadcast, ok := bytes.CutSuffix(jobs[2].Secret, []byte("private"))
	if !ok || len(broadcast) < 32 || !bytes.HasPrefix(rootInfo, broadcast) || bytes.Contains(rootInfo, []byte("private")) {
		t.Errorf("the secret is %q, and the broadcast %q", jobs[2].Secret, bytes.TrimRight(rootInfo, "\x00"))
	}
}
