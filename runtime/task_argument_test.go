package runtime

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// wholeBudget returns an argument that fits only if the receiver's whole budget for arguments is free.
func wholeBudget() []byte { return make([]byte, task.MaxValueBytes-8) }

func spawnChecked(rt *Runtime, argument []byte, options ...OpOption) (Event, func() error) {
	f := crcTask.Spawn(bg, rt, 0, argument, options...)
	return f.Event(), func() error {
		sum, err := f.Wait(bg)
		if err == nil && sum != crc32.ChecksumIEEE(argument) {
			err = errWrongData
		}
		return err
	}
}

func TestQueuedArgumentsShareOneBudget(t *testing.T) {
	const ranks, size = 13, 10 << 20
	argument := testenv.Noise(1, size)
	simulate(t, spec{ranks: ranks, simBytes: 1 << 20, args: "-ll:cpu 1 -wd:warn 2 -wd:timeout 5"}, func(t *testing.T, j *job) {
		busy := make(chan none)
		spawnFunc(bg, j.ranks[0], 0, blockOn(busy))
		var waits []func() error
		for _, rt := range j.ranks[1:] {
			_, wait := spawnChecked(rt, argument)
			waits = append(waits, wait)
		}
		// The senders that wait for the budget all this time must not report their links as stalled.
		time.Sleep(20 * time.Second)
		var read uint64
		for peer := 1; peer < ranks; peer++ {
			read += j.ranks[0].core.Ledger.View(peer).Received
		}
		if read < 6*size || read > task.MaxValueBytes {
			t.Errorf("a busy rank took in %d B, want the six arguments that fit %d B", read, task.MaxValueBytes)
		}
		close(busy)
		for _, wait := range waits {
			check(t, wait())
		}
	})
}

func TestStalledSenderKeepsNoArgumentBudget(t *testing.T) {
	argument := testenv.Noise(2, 40<<20)
	for name, stall := range map[string]func(j *job) func() error{
		"before it has sent anything": func(j *job) func() error {
			j.data[1].Hold(true)
			_, wait := spawnChecked(j.ranks[1], argument)
			return wait
		},
		"halfway": func(j *job) func() error {
			j.data[0].LimitReads(20 << 20)
			_, wait := spawnChecked(j.ranks[1], argument)
			time.Sleep(time.Second)
			j.data[1].Suspend(true)
			j.data[0].LimitReads(-1)
			return wait
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 3, simBytes: 1 << 20, args: noTimeouts}, func(t *testing.T, j *job) {
				check(t, errorOf(crcTask.Spawn(bg, j.ranks[1], 0, nil).Wait(bg)))
				stalled := stall(j)
				time.Sleep(time.Second)
				healthy, wait := spawnChecked(j.ranks[2], argument)
				if pending(j.ranks[2], healthy, 4*time.Second) {
					t.Error("a stalled rank keeps the room that a healthy one needs")
				}
				j.data[1].Suspend(false)
				check(t, errors.Join(wait(), stalled()))
			})
		})
	}
}

func TestArgumentBudgetSurvivesCancelsAndPauses(t *testing.T) {
	const ranks = 5
	data := testenv.Noise(3, 36<<20)
	for seed := range uint64(4) {
		simulate(t, spec{ranks: ranks, simBytes: 1 << 20, args: "-ll:cpu 1 -ll:inflight 1000000 " + noTimeouts}, func(t *testing.T, j *job) {
			random := rand.New(rand.NewPCG(seed, 0))
			var waits []func() error
			for range 16 {
				rank := 1 + random.IntN(ranks-1)
				j.data[rank].Suspend(random.IntN(3) == 0)
				j.data[0].LimitReads([]int{-1, 0, 3 << 20}[random.IntN(3)])
				size := []int{100, 100_000, 1 << 20, len(data)}[random.IntN(4)]
				spawned, wait := spawnChecked(j.ranks[rank], data[:size], Priority(random.IntN(2)))
				time.Sleep(time.Duration(random.IntN(4)) * time.Second)
				if random.IntN(3) > 0 {
					waits = append(waits, wait)
					continue
				}
				j.ranks[rank].Cancel(spawned)
				waits = append(waits, func() error {
					if err := wait(); !errors.Is(err, ErrCanceled) {
						return err
					}
					return nil
				})
			}
			for _, endpoint := range j.data {
				endpoint.Suspend(false)
				endpoint.LimitReads(-1)
			}
			for _, wait := range waits {
				if err := wait(); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			}
			synctest.Wait()
			// If part of the budget had leaked, it would be reclaimed only after a second, as for a stalled sender.
			spawned, _ := spawnChecked(j.ranks[1], wholeBudget())
			if pending(j.ranks[1], spawned, 900*time.Millisecond) {
				t.Errorf("seed %d: some room was never freed", seed)
			}
		})
	}
}

func TestLostSendersKeepNoArgumentBudget(t *testing.T) {
	const ranks, healthy = 6, 5
	argument := testenv.Noise(4, 33<<20)
	s := spec{ranks: ranks, simBytes: 1 << 20, args: "-ll:cpu 1 -wd:action error", adjust: victim(1, 2, 3, 4)}
	simulate(t, s, func(t *testing.T, j *job) {
		defer j.abandon()
		busy := make(chan none)
		spawnFunc(bg, j.ranks[0], 0, blockOn(busy))
		// One argument fits the budget, and the other ranks queue behind it.
		_, waitForFirst := spawnChecked(j.ranks[healthy], argument)
		for _, rt := range j.ranks[1:healthy] {
			time.Sleep(time.Second)
			spawnChecked(rt, argument)
		}
		time.Sleep(time.Second)
		for rank := 1; rank < healthy; rank++ {
			j.kill(rank)
			verdictOf(t, errorOf(crcTask.Spawn(bg, j.ranks[healthy], rank, nil).Wait(bg)), watchdog.PeerLost)
		}
		time.Sleep(time.Second)
		close(busy)
		check(t, waitForFirst())
		spawned, wait := spawnChecked(j.ranks[healthy], argument)
		if pending(j.ranks[healthy], spawned, 900*time.Millisecond) {
			t.Error("ranks that are out of the job keep the room that a healthy one needs")
		}
		check(t, wait())
	})
}

var zeroedArguments atomic.Int64

var onesTask = Register("ones", func(_ context.Context, argument []byte) (none, error) {
	if bytes.Contains(argument, []byte{0}) {
		zeroedArguments.Add(1)
	}
	return none{}, nil
})

// A fragment that has begun must be sent to its end. If it is the last fragment, padding it with zeros would deliver an
// argument of the right length and the wrong contents.
func TestWithdrawnArgumentIsNeverPaddedWithZeros(t *testing.T) {
	for _, c := range []struct{ size, passed int }{{20_000, 500}, {500_000, 500}, {1<<20 + 500_000, 500}, {1<<20 + 500_000, 1<<20 + 500}} {
		simulate(t, spec{ranks: 2, simBytes: 8 << 10}, func(t *testing.T, j *job) {
			rt := j.ranks[0]
			check(t, errorOf(onesTask.Spawn(bg, rt, 1, nil).Wait(bg)))
			j.data[1].LimitReads(c.passed)
			spawned := onesTask.Spawn(bg, rt, 1, bytes.Repeat([]byte{1}, c.size)).Event()
			time.Sleep(time.Second)
			safe := rt.Cancel(spawned)
			wantError(t, rt.Wait(bg, spawned), ErrCanceled)
			j.data[1].LimitReads(-1)
			check(t, rt.Wait(bg, safe))
			check(t, errorOf(onesTask.Spawn(bg, rt, 1, nil).Wait(bg)))
			zeroed := zeroedArguments.Swap(0)
			if zeroed > 0 {
				t.Errorf("%+v: the task ran with zeros in its argument", c)
			}
		})
	}
}
