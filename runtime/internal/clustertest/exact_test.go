//go:build !race

package clustertest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

// An exactJob runs the program exact.
type exactJob struct {
	job
	t     *testing.T
	steps int
}

func startExactJob(t *testing.T, hosts []*host, line string) *exactJob {
	t.Helper()
	j := &exactJob{job: startJob(hosts, line), t: t}
	j.step()
	return j
}

// step returns once the job has begun another round, and has verified it.
func (j *exactJob) step() {
	j.t.Helper()
	j.steps++
	line := fmt.Sprintf("step %d\n", j.steps)
	_, _ = fmt.Fprint(j.job[0].stdin, line) // If the rank has ended, await says so.
	j.job[0].await(line)
}

// stepUntil lets the job run until a condition holds.
func (j *exactJob) stepUntil(what string, holds func() bool) {
	j.t.Helper()
	for deadline := time.Now().Add(failureTimeout); !holds(); j.step() {
		if time.Now().After(deadline) {
			j.t.Fatalf("waited in vain until %s:\n%.6000s", what, j.job[0])
		}
	}
}

// finish ends the job, which must succeed.
func (j *exactJob) finish() {
	j.t.Helper()
	j.step()
	testenv.Check(j.t, j.job[0].stdin.Close())
	j.exits(0)
}

// exact runs rounds of every kind of operation, and fails unless each takes effect exactly once. It ends with rank 0's
// input, and repeats each line of that input after the next whole round.
func exact(ctx context.Context, rt *runtime.Runtime) error {
	r, err := newExactRank(ctx, rt)
	lines := make(chan string, 1)
	if rt.Rank() == 0 {
		go func() {
			defer close(lines)
			for input := bufio.NewScanner(os.Stdin); input.Scan(); {
				lines <- input.Text()
			}
		}()
	}
	for round, ended := int64(1), int32(0); err == nil && ended == 0; round++ {
		line, open := "", true
		select {
		case line, open = <-lines:
		default:
		}
		if !open {
			ended = 1
		}
		if err := r.run(ctx, round); err != nil {
			return fmt.Errorf("rank %d, round %d: %w", rt.Rank(), round, err)
		}
		// This also keeps every rank from starting the next round before all have verified this one.
		ended, err = runtime.AllReduce(ctx, rt.World(), ended, runtime.Sum)
		if err == nil && line != "" {
			fmt.Println(line)
		}
	}
	return err
}

// exactWords has the sizes of the arrays: one that is cut into pieces, one that just takes a bulk connection, and one
// that takes the main connection.
var exactWords = [...]int{1<<18 + 5, 1 << 13, 100}

// tasksPerRound is the number of tasks that each rank spawns on the next in a round.
const tasksPerRound = 8

var (
	tasksRun  atomic.Int64
	countTask = runtime.Register("clustertest.count", func(_ context.Context, n int64) (int64, error) {
		tasksRun.Add(1)
		return -n, nil
	})
)

// exactTargets are what the previous rank writes to.
type exactTargets struct {
	Copied, Summed [len(exactWords)]dma.Region
	Counter        runtime.Counter
}

type exactRank struct {
	rt             *runtime.Runtime
	previous, next int
	own, ofNext    exactTargets
	sources        [len(exactWords)]dma.Region
	// words has the memory of each of this rank's regions.
	words map[dma.Region][]int64
}

func newExactRank(ctx context.Context, rt *runtime.Runtime) (_ *exactRank, err error) {
	r := &exactRank{rt: rt, previous: (rt.Rank() + rt.Size() - 1) % rt.Size(), next: (rt.Rank() + 1) % rt.Size(), words: map[dma.Region][]int64{}}
	r.own.Counter, err = rt.NewCounter("arrivals", r.previous)
	for i, count := range exactWords {
		for _, region := range []*dma.Region{&r.sources[i], &r.own.Copied[i], &r.own.Summed[i]} {
			words := make([]int64, count)
			attached, failed := runtime.Attach(rt, words)
			*region, r.words[attached], err = attached, words, errors.Join(err, failed)
		}
	}
	if err != nil {
		return nil, err
	}
	all, err := runtime.AllGather(ctx, rt.World(), r.own)
	if err == nil {
		r.ofNext = all[r.next]
	}
	return r, err
}

// word returns a word of a rank's sources. A round sends the round's number times that.
func word(rank, index int) int64 { return int64(rank+1)<<24 + int64(index) }

func (r *exactRank) run(ctx context.Context, round int64) error {
	rt, signal := r.rt, runtime.Signal(r.ofNext.Counter)
	events := []runtime.Event{rt.Add(ctx, r.ofNext.Counter, 1)}
	for i, src := range r.sources {
		words := r.words[src]
		for index := range words {
			words[index] = round * word(rt.Rank(), index)
		}
		events = append(events, rt.Copy(ctx, r.ofNext.Copied[i], src, signal), runtime.Reduce[int64](ctx, rt, r.ofNext.Summed[i], src, runtime.Sum, signal))
	}
	signals := uint64(round) * uint64(len(events))
	if err := r.spawnTasks(ctx, round); err != nil {
		return err
	}
	// The counter alone must prove that the data has arrived.
	if err := rt.Wait(ctx, rt.Reached(ctx, r.own.Counter, signals)); err != nil {
		return err
	}
	for i := range exactWords {
		if err := errors.Join(r.verify("copy", r.own.Copied[i], round), r.verify("reduction", r.own.Summed[i], round*(round+1)/2)); err != nil {
			return err
		}
	}
	if err := rt.Wait(ctx, events...); err != nil {
		return err
	}
	if err := r.allReduce(ctx, round); err != nil {
		return err
	}
	// Every rank had finished its operations before the all-reduce.
	count, err := rt.Count(r.own.Counter)
	if err == nil && (count != signals || tasksRun.Load() != round*tasksPerRound) {
		return fmt.Errorf("counted %d signals and %d tasks, want %d and %d", count, tasksRun.Load(), signals, round*tasksPerRound)
	}
	return err
}

func (r *exactRank) spawnTasks(ctx context.Context, round int64) error {
	var futures [tasksPerRound]runtime.Future[int64]
	for i := range futures {
		futures[i] = countTask.Spawn(ctx, r.rt, r.next, round<<8+int64(i))
	}
	for i, future := range futures {
		if got, err := future.Wait(ctx); err != nil || got != -(round<<8+int64(i)) {
			return errors.Join(err, fmt.Errorf("task %d returned %d", i, got))
		}
	}
	return nil
}

func (r *exactRank) verify(what string, region dma.Region, factor int64) error {
	for index, got := range r.words[region] {
		if want := factor * word(r.previous, index); got != want {
			return fmt.Errorf("word %d of a %s of %d B is %#x, want %#x", index, what, region.Bytes(), got, want)
		}
	}
	return nil
}

func (r *exactRank) allReduce(ctx context.Context, round int64) error {
	values := r.words[r.sources[0]]
	if err := runtime.AllReduceSlice(ctx, r.rt.World(), values, runtime.Sum); err != nil {
		return err
	}
	for index, got := range values {
		var want int64
		for rank := range r.rt.Size() {
			want += round * word(rank, index)
		}
		if got != want {
			return fmt.Errorf("word %d of the all-reduce is %#x, want %#x", index, got, want)
		}
	}
	return nil
}
