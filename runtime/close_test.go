package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// resources counts what a job could leave behind in the process.
type resources struct{ goroutines, descriptors, mappings int }

func countResources() resources {
	stacks := make([]byte, 4<<20)
	stacks = stacks[:goruntime.Stack(stacks, true)]
	c := resources{
		descriptors: len(must(os.ReadDir("/proc/self/fd"))),
		mappings:    bytes.Count(must(os.ReadFile("/proc/self/maps")), []byte("memfd:sluice")),
	}
	// A goroutine that has signalled its end may still exist. It is then runnable or running, so those states are not
	// counted.
	for stack := range bytes.SplitSeq(stacks, []byte("\n\n")) {
		if header, _, _ := bytes.Cut(stack, []byte("\n")); !bytes.Contains(header, []byte("[run")) {
			c.goroutines++
		}
	}
	return c
}

func TestNothingOutlivesClose(t *testing.T) {
	cuda := gputest.Library(t)
	cycle := func() {
		j := newJob(t, spec{ranks: 4, nodes: 2, cuda: cuda})
		check(t, errors.Join(slices.Concat(j.allToAll(1<<20, false), j.allToAll(7200, true), j.close())...))
		tryJob(t, spec{ranks: 2, nodes: 2, args: "-ll:networks shm"})
	}
	// The first job starts things that the process keeps for good, such as Go's network poller.
	cycle()
	before := countResources()
	cycle()
	if after := countResources(); after != before || after.mappings != 0 {
		t.Errorf("before: %+v, after: %+v", before, after)
	}
	if live := gputest.Attach(t, cuda).Counts().Live; live != (gputest.Live{}) {
		t.Errorf("the driver did not get everything back: %+v", live)
	}
}

func TestCloseFinishesSlowThirdPartyCopies(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		src, via, dst := j.filled(0, 1, 1<<20), j.zeros(1, 1<<20), j.zeros(0, 1<<20)
		j.data[1].Hold(true)
		rt := j.ranks[2]
		last := rt.Copy(bg, dst, via, After(rt.Copy(bg, via, src)))
		var early sync.WaitGroup
		early.Go(func() { check(t, rt.Close()) })
		early.Go(func() { check(t, j.ranks[1].Close()) })
		time.Sleep(5 * time.Second)
		j.data[1].Hold(false)
		check(t, j.ranks[0].Wait(bg, last))
		j.want(dst, testenv.Noise(1, 1<<20))
		check(t, j.ranks[0].Close())
		early.Wait()
	})
}

func TestCloseAfterAPeerIsKilledMidCopy(t *testing.T) {
	for _, args := range []string{"", "-gex:reclaim 0", "-wd:action error"} {
		simulate(t, spec{ranks: 3, args: args, adjust: victim(1)}, func(t *testing.T, j *job) {
			defer j.abandon()
			check(t, errors.Join(j.allToAll(8, false)...))
			j.hold(1, true)
			for _, rank := range []int{0, 2} {
				for range 50 {
					j.ranks[rank].Copy(bg, j.zeros(1, 7200), j.zeros(0, 7200))
				}
			}
			time.Sleep(time.Second)
			if j.ranks[0].Stats().Pool.InUse == 0 {
				t.Error("no buffer is stuck behind the full link")
			}
			j.kill(1)
			began := time.Now()
			var survivors sync.WaitGroup
			for _, rank := range []int{0, 2} {
				survivors.Go(func() { verdictOf(t, j.ranks[rank].Close(), watchdog.PeerLost) })
			}
			survivors.Wait()
			if took := time.Since(began); took > 2*time.Second {
				t.Errorf("Close took %v", took)
			}
		})
	}
}

func TestCloseIsBoundedWhenAPeerIsStopped(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		j.hold(1, true)
		rt := j.ranks[0]
		err := rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)))
		// This waits for memory that will never be safe.
		rt.Copy(bg, j.zeros(0, 8), j.zeros(0, 8), After(MemorySafe(err)))
		verdictOf(t, rt.Close(), watchdog.PeerStalled)
	})
}

func TestCloseReturnsTheFirstFailureThatNobodySaw(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt, region := j.ranks[0], j.zeros(0, 8)
	seen := rt.Copy(bg, region, dma.Region{}, Label("seen"))
	rt.Copy(bg, region, dma.Region{}, Label("first"))
	rt.Copy(bg, region, dma.Region{}, Label("second"))
	wantError(t, j.ranks[1].Wait(bg, seen), ErrHandle)
	errs := j.close()
	wantError(t, errs[0], ErrHandle, `"first"`)
	check(t, errs[1])
	wantError(t, rt.Close(), ErrHandle, `"first"`)
}

func TestCallsThatRaceWithCloseFailCleanly(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	rt, src, dst := j.ranks[0], j.zeros(0, 1<<20), j.zeros(1, 1<<20)
	var users, started sync.WaitGroup
	for _, use := range []func() error{
		func() error { return rt.Wait(bg, rt.Copy(bg, span(dst, 0, 8), span(src, 0, 8))) },
		func() error { return rt.Wait(bg, rt.Copy(bg, dst, src)) },
		func() error {
			r, err := Alloc[byte](rt, rt.HostMemory(), 8)
			if err != nil {
				return err
			}
			return rt.Free(r)
		},
	} {
		started.Add(1)
		users.Go(func() {
			err := use()
			started.Done()
			for err == nil {
				err = use()
			}
			if !errors.Is(err, ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		})
	}
	started.Wait()
	for _, err := range j.close() {
		// Close also reports a refused submit whose caller has not yet seen the error.
		if err != nil {
			wantError(t, err, ErrClosed)
		}
	}
	users.Wait()
	wantError(t, rt.World().Barrier(bg), ErrClosed)
}

func TestCloseFinishesCopiesThatNobodyWaitsFor(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3})
	src, memories := j.filled(0, 1, 100_000), make([][]byte, len(copyKinds))
	for i, c := range copyKinds {
		memories[i] = make([]byte, 100_000)
		c.submit(j.ranks[2], must(Attach(j.ranks[1], memories[i])), src)
	}
	check(t, errors.Join(j.close()...))
	for i, c := range copyKinds {
		if !bytes.Equal(memories[i], testenv.Noise(1, 100_000)) {
			t.Errorf("the %s was not finished", c.name)
		}
	}
}

func TestCloseWaitsForTasksThatNobodyAwaits(t *testing.T) {
	simulate(t, spec{ranks: 5}, func(t *testing.T, j *job) {
		var hops atomic.Int64
		var hop func(ctx context.Context, rt *Runtime) error
		hop = func(ctx context.Context, rt *Runtime) error { //nolint:unparam // A task returns an error.
			time.Sleep(10 * time.Millisecond)
			done := hops.Add(1)
			if done < 100 {
				spawnFunc(ctx, rt, (rt.Rank()+3)%rt.Size(), hop)
			}
			return nil
		}
		spawnFunc(bg, j.ranks[0], 1, hop)
		check(t, errors.Join(j.close()...))
		synctest.Wait()
		if hops.Load() != 100 {
			t.Errorf("Close returned after %d of 100 hops", hops.Load())
		}
	})
}

func TestCloseLetsATaskFinishThatStillCan(t *testing.T) {
	shareCores(t)
	const pause = 50 * time.Second
	for name, task := range map[string]func(context.Context, *Runtime, UserEvent) error{
		"its own goroutine triggers": func(ctx context.Context, rt *Runtime, u UserEvent) error {
			waited := make(chan error)
			go func() { waited <- rt.Wait(ctx, u.Event()) }()
			time.Sleep(pause)
			rt.Trigger(ctx, u)
			return <-waited
		},
		"another goroutine triggers": func(ctx context.Context, rt *Runtime, u UserEvent) error {
			go func() {
				time.Sleep(pause)
				rt.Trigger(ctx, u)
			}()
			return rt.Wait(ctx, u.Event())
		},
		"it gives up by itself": func(ctx context.Context, rt *Runtime, u UserEvent) error {
			limited, cancel := context.WithTimeout(ctx, pause)
			defer cancel()
			if err := rt.Wait(limited, u.Event()); !errors.Is(err, context.DeadlineExceeded) {
				return errors.Join(err, errors.New("the wait did not last until its deadline"))
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
				spawnFunc(bg, j.ranks[0], 1, func(ctx context.Context, rt *Runtime) error { return task(ctx, rt, rt.NewUserEvent("")) })
				check(t, errors.Join(j.close()...))
			})
		})
	}
}

func TestCloseFailsATaskThatNothingCanUnblock(t *testing.T) {
	// A bystander is a goroutine that no task started. It could trigger the event only if a task had handed it a
	// context.
	for bystander, limit := range map[bool]time.Duration{false: 6 * time.Second, true: 62 * time.Second} {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			release, began := make(chan none), time.Now()
			defer close(release)
			if bystander {
				go blockUntil(release)
			}
			awaitTask.Spawn(bg, j.ranks[0], 1, j.ranks[0].NewUserEvent("never").Event())
			wantError(t, errors.Join(j.close()...), ErrClosed, `"never"`, "nothing is left that could trigger it")
			if took, printed := time.Since(began), j.stderr.String(); took > limit || printed != "" {
				t.Errorf("Close took %v, and the job printed:\n%s", took, printed)
			}
		})
	}
}

func TestCloseFailsWhatWaitsOnAnEventThatNobodyTriggered(t *testing.T) {
	for name, submit := range map[string]func(rt *Runtime, e Event){
		"precondition": func(rt *Runtime, e Event) { emptyTask.Spawn(bg, rt, 0, none{}, After(e)) },
		"local task":   func(rt *Runtime, e Event) { awaitTask.Spawn(bg, rt, rt.Rank(), e) },
		"remote task":  func(rt *Runtime, e Event) { awaitTask.Spawn(bg, rt, 2, e) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
				j.ranks[0].NewUserEvent("unused, which is no fault")
				submit(j.ranks[1], j.ranks[0].NewUserEvent("forgotten").Event())
				wantError(t, errors.Join(j.close()...), ErrClosed, `"forgotten"`, "nothing is left that could trigger it")
			})
		})
	}
}

func TestCloseGoesAroundACutLink(t *testing.T) {
	for far := 1; far < 4; far++ {
		simulate(t, spec{ranks: 4, args: "-wd:action error"}, func(t *testing.T, j *job) {
			defer j.abandon()
			j.data[far].Sever(0)
			rt, other := j.ranks[0], j.ranks[1+far%3]
			src, dst := j.filled(0, 1, 8), j.zeros(other.Rank(), 8)
			verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(far, 8), src)), watchdog.LinkFailed)
			verdictOf(t, errors.Join(j.each(func(rank int) error {
				if rank != 0 {
					time.Sleep(time.Minute)
				}
				if rank == other.Rank() {
					if err := other.Wait(bg, other.Copy(bg, dst, src)); err != nil {
						t.Errorf("rank 0 left before the others had called Close: %v", err)
					}
				}
				return j.ranks[rank].Close()
			})...), watchdog.LinkFailed)
			wantOneReport(t, j, fmt.Sprint("cause=link-failed culprit=0,", far))
		})
	}
}

// A slowEndpoint delays Close between its wait for the tasks and its wait for the GPUs, as a slow disk or collector
// does.
type slowEndpoint struct{ transport.Endpoint }

func (e slowEndpoint) Close() error {
	time.Sleep(closeStepTimeout)
	return e.Endpoint.Close()
}

func TestSlowStepOfCloseDoesNotShortenTheWaitForAGPU(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJobOf(t, spec{ranks: 1, simBytes: 4096, adjust: func(_ int, env *environment) {
		wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return slowEndpoint{e} })
	}})
	j.store(j.onGPU(0, 100), testenv.Noise(1, 100))
	j.closeGPUJob(gpus)
}

func TestCloseWaitsForTheWorkOfAStoppedGPU(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:timeout 200ms -wd:action error")
	rt := j.ranks[0]
	dst, src := j.ends(placement{src: location{0, allocated}, dst: location{0, onDevice}}, 1000)
	gpus[0].Pause()
	var events []Event
	for _, c := range slices.Concat(copyKinds[1:], copyKinds) {
		events = append(events, c.submit(rt, dst, src))
	}
	for _, e := range append(events, Fill(bg, rt, dst, uint8(1))) {
		verdictOf(t, rt.Wait(bg, e), watchdog.GPUStalled)
	}
	// When the GPU resumes, the first reduction is half done, and the GPU accepts no more work.
	defer time.AfterFunc(100*time.Millisecond, gpus[0].Resume).Stop()
	j.close()
	if work := &rt.core.Ledger.GPU; work.Finished.Load() != work.Given.Load() {
		t.Error("Close unmapped the rank's memory while a reduction still had a step to take")
	}
}
