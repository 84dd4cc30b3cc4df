package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// lines is a standard error that blocks until the test takes each line.
type lines chan string

func (l lines) Write(b []byte) (int, error) {
	l <- string(b)
	return len(b), nil
}

// await returns the first warning that contains words.
func (l lines) await(t *testing.T, words string) string {
	t.Helper()
	var last string
	for deadline := time.After(time.Minute); !strings.Contains(last, words); {
		select {
		case last = <-l:
		case <-deadline:
			t.Fatalf("no warning says %q; the last was %q", words, last)
		}
	}
	return last
}

// startWatched starts an Exchange that warns almost at once. giveUp returns its error.
func startWatched(t *testing.T, job Job) (stderr lines, giveUp func() error) {
	stderr = make(lines, 64)
	ctx, stop := Watch(t.Context(), time.Millisecond, stderr)
	result := startExchange(ctx, job)
	return stderr, func() error {
		stop()
		return <-result
	}
}

func TestWaitingRankNamesTheMissingRanks(t *testing.T) {
	lacks := func(t *testing.T, jobs []Job) {
		first, giveUpFirst := startWatched(t, jobs[0])
		second, giveUpSecond := startWatched(t, jobs[1])
		for rank, stderr := range []lines{first, second} {
			if line := stderr.await(t, "ranks 2-3 to join"); !strings.HasPrefix(line, fmt.Sprintf("sluice: warning: rank %d is still in Init after ", rank)) {
				t.Errorf("rank %d said %q", rank, line)
			}
		}
		testenv.WantError(t, giveUpSecond(), "ranks 2-3 did not join")
		testenv.WantError(t, giveUpFirst(), "ranks 2-3 did not join")
	}
	bothLaunchers(t, 4, 1, lacks)
	t.Run("at rank 0", func(t *testing.T) {
		root := freeRoot(t)
		lacks(t, []Job{separateRank(t, root, 0, 4), separateRank(t, root, 1, 4)})
	})
}

func TestFewRanksOfALargeJobWarn(t *testing.T) {
	const size, absent = 200, 40
	for name, c := range map[string]struct {
		wait func(ctx context.Context, job Job)
		want int
	}{
		"at the rendezvous": {func(ctx context.Context, job Job) { _, _ = job.Launcher.Exchange(ctx, nil, false) }, maxWarningRanks},
		"on the way there": {func(ctx context.Context, job Job) {
			progressOf(ctx).enterText(job.Rank, "connecting")
			<-ctx.Done()
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Bubble(t, func(t *testing.T) {
				stderr := make(lines, 10*size)
				var ranks sync.WaitGroup
				job, end := context.WithCancel(t.Context())
				for _, rank := range InProcess(size, 1)[absent:] {
					ctx, stop := Watch(job, 10*time.Second, stderr)
					defer stop()
					ranks.Go(func() { c.wait(ctx, rank) })
				}
				time.Sleep(9 * time.Second)
				if len(stderr) > 0 {
					t.Errorf("a warning came early: %s", <-stderr)
				}
				time.Sleep(time.Hour)
				if len(stderr) != c.want {
					t.Errorf("%d warnings, want %d", len(stderr), c.want)
				}
				end()
				ranks.Wait()
			})
		})
	}
}

func TestBlockedStderrDoesNotHoldUpStartUp(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		jobs, stderr := InProcess(2, 1), make(lines)
		ctx, stop := Watch(t.Context(), time.Second, stderr)
		first := startExchange(ctx, jobs[0])
		time.Sleep(time.Minute)
		synctest.Wait()
		if err := errors.Join(<-startExchange(t.Context(), jobs[1]), <-first); err != nil {
			t.Error(err)
		}
		stop()
		stderr.await(t, "waiting for rank 1")
	})
}

func TestRankDescribesItsConnectionToRankZero(t *testing.T) {
	root := freeRoot(t)
	stderr, giveUp := startWatched(t, separateRank(t, root, 1, 2))
	stderr.await(t, "connecting to "+root+": connection refused")
	testenv.WantError(t, giveUp(), "connecting to "+root+": connection refused")

	// The kernel completes connections to a listener even if the process never serves them.
	silent := testenv.Must(transport.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = silent.Close() }()
	stderr, giveUp = startWatched(t, separateRank(t, silent.Addr(), 1, 2))
	proving := "proving the secret to " + silent.Addr() + ": no answer; kernel: "
	stderr.await(t, proving)
	testenv.WantError(t, giveUp(), proving, "MTU")
}

func TestRankZeroDescribesAConnectionThatHasNotJoined(t *testing.T) {
	root := freeRoot(t)
	stderr, giveUp := startWatched(t, separateRank(t, root, 0, 2))
	conn := dialRoot(t, root)
	stderr.await(t, fmt.Sprintf("a process at %v has not proved the secret; kernel: ", conn.LocalAddr()))
	encrypted := testenv.Must(auth.NewKey([]byte("ours")).Encrypt(conn, magic, true))
	if err := clientHandshake(encrypted, []byte("ours"), newPreface(1, 2)); err != nil {
		t.Fatal(err)
	}
	testenv.WantError(t, giveUp(), "rank 1 did not join", "listens at "+root, "has not sent its addresses")
}

func TestRankInTheApplicationsAllGatherSaysSo(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		stderr := make(lines, 1)
		ctx, stop := Watch(t.Context(), time.Second, stderr)
		defer stop()
		job := testenv.Must(FromAllGather(1, 2, func(context.Context, []byte, []byte) error {
			stderr.await(t, "rank 1 is still in Init after 1s: waiting for the application's all-gather")
			return io.EOF
		}, getenvOf()))
		testenv.WantError(t, job.Bootstrap(ctx, ""), "all-gather: EOF")
	})
}

func TestWrongTokenFailsAtOnceWhenRootIsAHostName(t *testing.T) {
	taken := testenv.Must(transport.Listen("tcp", "127.0.0.1:0"))
	s := newServer(taken, 2, 1, []byte("theirs"), auth.NewKey([]byte("theirs")))
	defer func() { _ = s.Close() }()
	root := strings.Replace(taken.Addr(), "127.0.0.1", "localhost", 1)
	testenv.WantError(t, <-startExchange(t.Context(), separateRank(t, root, 1, 2)), "proving the secret to "+taken.Addr(), "of another job")
}
