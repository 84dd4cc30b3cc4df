package progress_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

var errNotSignalled = errors.New("the wait ended without a signal")

// await starts a wait on rank 0.
func await(ctx context.Context, job *testpeer.Job, w *progress.Waiter) *testpeer.Call {
	node := job.Rank(0).Node
	return job.Go(func() error {
		node.Lock()
		defer node.FlushAndUnlock()
		if !node.Await(ctx, w) {
			return errNotSignalled
		}
		return nil
	})
}

func expect(t *testing.T, call *testpeer.Call, want error) {
	t.Helper()
	if err := call.Result(); !errors.Is(err, want) {
		t.Fatalf("the call returned %v, want %v", err, want)
	}
}

func TestThePollerWakesAWaiterThatSleeps(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		node, w := job.Rank(0).Node, new(progress.Waiter)
		node.Handle(wire.Done, func(*link.Peer, []byte) error {
			node.Signal(w)
			return nil
		})
		job.Start()
		for range 2 {
			wait := await(t.Context(), job, w)
			wait.ExpectBlocked()
			job.Peer(1).Send(wire.Done, nil)
			expect(t, wait, nil)
		}

		// A signal may also come first.
		job.Peer(1).Send(wire.Done, nil)
		expect(t, await(t.Context(), job, w), nil)
	})
}

func TestASignalThatRacesWithCancellationEndsOneWait(t *testing.T) {
	for name, signals := range map[string]bool{"a signal follows at once": true, "no signal follows": false} {
		t.Run(name, func(t *testing.T) {
			testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
				rank, w := job.Rank(0), new(progress.Waiter)
				job.Start()
				ctx, cancel := context.WithCancel(t.Context())
				wait, want := await(ctx, job, w), errNotSignalled
				// The cancellation wakes the waiter, which then queues for the lock.
				rank.Do(func() {
					cancel()
					if signals {
						rank.Node.Signal(w)
						want = nil
					}
				})
				expect(t, wait, want)

				next := await(t.Context(), job, w)
				next.ExpectBlocked()
				rank.Do(func() { rank.Node.Signal(w) })
				expect(t, next, nil)
			})
		})
	}
}

func TestAWaiterAssistsUntilNoWorkIsLeft(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		work := 3
		job.Rank(0).Node.SetAssist(func() bool {
			work--
			return work >= 0
		})
		job.Start()
		await(t.Context(), job, new(progress.Waiter)).ExpectBlocked()
		if work != -1 {
			t.Errorf("the waiter assisted %d times with 3 pieces of work", 3-work)
		}
	})
}

func TestAnIdleWorkerParksUntilItIsSignalled(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		rank, w := job.Rank(0), new(progress.Waiter)
		job.Start()
		idle := job.Go(func() error {
			rank.Node.Lock()
			defer rank.Node.FlushAndUnlock()
			rank.Node.Idle(w, true)
			return nil
		})
		idle.ExpectBlocked()
		rank.Do(func() {
			if !w.Parked() {
				t.Error("the worker has not parked")
			}
			rank.Node.Signal(w)
		})
		expect(t, idle, nil)
	})
}

func TestOutputLeavesOnUnlockingOrWithinTheFlushDelay(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		rank := job.Rank(0)
		job.Start()
		job.Peer(1).Dial()
		expectSent := func(when string, frames uint64) {
			t.Helper()
			if sent := rank.Ledger.View(1).Sent; sent != frames*wire.HeaderBytes {
				t.Fatalf("%s, %d B have left, want %d frames", when, sent, frames)
			}
		}

		rank.Node.Lock()
		rank.Node.Peer(1).Post(wire.Done, nil)
		expectSent("under the lock", 0)
		rank.Node.FlushAndUnlock()
		expectSent("after unlocking", 1)

		rank.Node.Lock()
		rank.Node.Peer(1).PostInBurst(wire.Done, nil, true)
		rank.Node.FlushAndUnlock()
		synctest.Wait()
		expectSent("at the start of a burst", 1)
		time.Sleep(500 * time.Microsecond)
		synctest.Wait()
		expectSent("after the delay", 2)
	})
}

func TestAnIdleRankDoesNotPoll(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		polls := 0
		job.Rank(0).Node.AfterPoll(func() { polls++ })
		job.Start()
		job.Peer(1).Dial()
		await(t.Context(), job, new(progress.Waiter))
		before := polls
		time.Sleep(time.Hour)
		job.Settle()
		if polls != before {
			t.Errorf("the rank polled %d times in an idle hour", polls-before)
		}
	})
}
