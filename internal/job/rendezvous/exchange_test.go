package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// exchangeAll has every job's rank join one round, and checks what each gets.
func exchangeAll(t *testing.T, jobs []Job, round int) {
	t.Helper()
	addrs := func(rank int) []byte {
		if rank == 1 {
			return bytes.Repeat([]byte{byte(round)}, maxAddrsBytes)
		}
		return bytes.Repeat([]byte{byte(rank), byte(round)}, rank)
	}
	var wg sync.WaitGroup
	for _, job := range jobs {
		wg.Go(func() {
			allAddrs, err := job.Launcher.Exchange(t.Context(), addrs(job.Rank), false)
			if err != nil || len(allAddrs) != job.Size {
				t.Errorf("rank %d: the addresses of %d ranks, %v", job.Rank, len(allAddrs), err)
			}
			for rank, got := range allAddrs {
				if !bytes.Equal(got, addrs(rank)) {
					t.Errorf("round %d: rank %d has the wrong addresses for rank %d", round, job.Rank, rank)
				}
			}
		})
	}
	wg.Wait()
}

func startExchange(ctx context.Context, job Job) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := job.Launcher.Exchange(ctx, nil, false)
		done <- err
	}()
	return done
}

func bothLaunchers(t *testing.T, size, nodes int, test func(*testing.T, []Job)) {
	t.Run("in process", func(t *testing.T) {
		testenv.Bubble(t, func(t *testing.T) { test(t, InProcess(size, nodes)) })
	})
	t.Run("server", func(t *testing.T) {
		_, jobs := serve(t, size, nodes)
		test(t, jobs)
	})
}

func TestRounds(t *testing.T) {
	bothLaunchers(t, 5, 2, func(t *testing.T, jobs []Job) {
		if jobs[0].Node != jobs[2].Node || jobs[2].Node == jobs[3].Node || !bytes.Equal(jobs[0].Secret, jobs[4].Secret) {
			t.Errorf("jobs: %+v", jobs)
		}
		for round := range 3 {
			exchangeAll(t, jobs, round)
		}
	})
}

func TestAbsentRanksAreNamed(t *testing.T) {
	bothLaunchers(t, 6, 1, func(t *testing.T, jobs []Job) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		err := <-startExchange(ctx, jobs[4])
		testenv.WantError(t, err, "ranks 0-3,5 did not join")
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%v does not wrap the context's error", err)
		}
		// Rank 4 joined, so it is not named as missing. Every rank may still try again.
		testenv.WantError(t, <-startExchange(ctx, jobs[0]), "ranks 1-3,5 did not join")
		exchangeAll(t, jobs, 0)
	})
}

func TestAddressesHaveASizeLimit(t *testing.T) {
	bothLaunchers(t, 1, 1, func(t *testing.T, jobs []Job) {
		_, err := jobs[0].Launcher.Exchange(t.Context(), make([]byte, maxAddrsBytes+1), false)
		testenv.WantError(t, err, "4097 bytes")
	})
}

func TestCloseEndsAWaitingExchange(t *testing.T) {
	bothLaunchers(t, 2, 1, func(t *testing.T, jobs []Job) {
		waiting := startExchange(t.Context(), jobs[0])
		if err := errors.Join(jobs[0].Launcher.Close(), jobs[0].Launcher.Close()); err != nil {
			t.Error(err)
		}
		testenv.WantError(t, <-waiting, "closed")
	})
}

func TestInProcessRankClosesWithoutJoining(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		jobs := InProcess(3, 1)
		waiting := startExchange(t.Context(), jobs[0])
		synctest.Wait()
		_ = jobs[2].Launcher.Close()
		testenv.WantError(t, <-waiting, "rank 2 closed")
		_ = jobs[0].Launcher.Close()
		testenv.WantError(t, <-startExchange(t.Context(), jobs[1]), "rank 2 closed")
	})
}
