package runtime

import (
	"context"
	"errors"
	"fmt"
	goruntime "runtime"
	"sync/atomic"
	"testing"
	"time"
)

// The tests with thousands of waiting tasks are not parallel. A watchdog stops the whole process while it reads the
// goroutines' stacks, and with that many stacks it would stop other tests for seconds.

// mergeAll returns a task that submits n merges with one precondition, and waits for them.
func mergeAll(n int, after Event) func(context.Context, *Runtime) error {
	return func(ctx context.Context, rt *Runtime) error {
		events := make([]Event, n)
		for i := range events {
			events[i] = rt.Merge(ctx, after)
		}
		return rt.Wait(ctx, events...)
	}
}

func limitOnRankOne(limit int) func(int, *environment) {
	return func(rank int, env *environment) {
		if rank == 1 {
			env.args += fmt.Sprint(" -ll:inflight ", limit)
		}
	}
}

// In each case, the consumers fill rank 1's limit, then its overflow, and then the credit for tasks, before their
// producer needs any of the three.
func TestProducerRunsThoughItsConsumersFillTheLimit(t *testing.T) {
	for name, produce := range map[string]func(rt *Runtime) Event{
		"it has yet to start": func(rt *Runtime) Event {
			return spawnFunc(bg, rt, 1, nothing, After(spawnFunc(bg, rt, 0, sleepFor(time.Second))))
		},
		"it has yet to submit": func(rt *Runtime) Event {
			return spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
				if err := rt.Wait(ctx, spawnFunc(ctx, rt, 0, sleepFor(time.Second))); err != nil {
					return err
				}
				return rt.Wait(ctx, fibTask.Spawn(ctx, rt, 1, 8).Event())
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2, args: "-ll:cpu 2", adjust: limitOnRankOne(16)}, func(t *testing.T, j *job) {
				rt, began := j.ranks[0], time.Now()
				// This task makes progress all the time, but its progress frees nothing that the consumers wait for.
				var done atomic.Bool
				defer done.Store(true)
				spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) (err error) {
					for ; err == nil && !done.Load(); time.Sleep(10 * time.Millisecond) {
						err = rt.Wait(ctx, spawnFunc(ctx, rt, 1, nothing))
					}
					return err
				})
				input, consumers := produce(rt), make([]Event, 6000)
				for i := range consumers {
					consumers[i] = spawnFunc(bg, rt, 1, mergeAll(3, input))
				}
				check(t, rt.Wait(bg, consumers...))
				if took := time.Since(began); took > 5*time.Second {
					t.Errorf("it took %v of simulated time", took)
				}
			})
		})
	}
}

func TestApplicationCanSubmitThoughTasksFillTheLimit(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 4"}, func(t *testing.T, j *job) {
		rt, input := j.ranks[1], j.ranks[1].NewUserEvent("input")
		consumer := spawnFunc(bg, j.ranks[0], 1, mergeAll(100, input.Event()))
		time.Sleep(time.Second)
		rt.Trigger(bg, input, After(rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))))
		check(t, rt.Wait(bg, consumer))
	})
}

func TestSubmitWaitsWhileAnythingCouldMakeRoom(t *testing.T) {
	shareCores(t)
	const pause = 40 * time.Second
	for name, free := range map[string]func(j *job, gate UserEvent){
		"another rank's trigger": func(j *job, gate UserEvent) {
			j.ranks[1].Trigger(bg, gate, After(spawnFunc(bg, j.ranks[1], 1, sleepFor(pause))))
		},
		"a goroutine": func(j *job, gate UserEvent) {
			go func() {
				time.Sleep(pause)
				j.ranks[0].Trigger(bg, gate)
			}()
		},
		"a wait with a deadline": func(j *job, gate UserEvent) {
			spawnFunc(bg, j.ranks[1], 1, func(ctx context.Context, rt *Runtime) error {
				limited, cancel := context.WithTimeout(ctx, pause)
				defer cancel()
				_ = rt.Wait(limited, gate.Event())
				return rt.Wait(ctx, rt.Trigger(ctx, gate))
			})
		},
		"a timer that is soon due": func(j *job, gate UserEvent) {
			time.AfterFunc(4*time.Second, func() { j.ranks[0].Trigger(bg, gate) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2, args: "-ll:inflight 4"}, func(t *testing.T, j *job) {
				gate := j.ranks[0].NewUserEvent("gate")
				free(j, gate)
				check(t, mergeAll(20, gate.Event())(bg, j.ranks[0]))
			})
		})
	}
}

func TestSubmitFailsThoughOthersWaitForItsGoroutine(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 4"}, func(t *testing.T, j *job) {
		errs := j.each(func(rank int) error {
			rt, gate := j.ranks[rank], j.ranks[rank].NewUserEvent("gate")
			var events []Event
			for range 20 {
				events = append(events, rt.Merge(bg, gate.Event()))
			}
			rt.Trigger(bg, gate)
			return rt.Wait(bg, events...)
		})
		wantError(t, errors.Join(errs...), ErrLimit, "-ll:inflight 4")
	})
}

func TestTasksThatLeaveOperationsBehindMeetBackPressure(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 64"}, func(t *testing.T, j *job) {
		const tasks = 5000
		var left atomic.Int64
		rt := j.ranks[0]
		slow := spawnFunc(bg, rt, 0, func(context.Context, *Runtime) error {
			time.Sleep(30 * time.Second)
			if n := left.Load(); n > 2000 {
				t.Errorf("%d operations piled up behind a slow one", n)
			}
			return nil
		})
		for range tasks {
			spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
				rt.Merge(ctx, slow)
				left.Add(1)
				return nil
			})
		}
		check(t, errors.Join(j.close()...))
		if left.Load() != tasks {
			t.Errorf("%d of %d tasks ran", left.Load(), tasks)
		}
	})
}

func TestSubmitOfATaskFailsWhileAllRanksClose(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 4"}, func(t *testing.T, j *job) {
		spawnFunc(bg, j.ranks[0], 1, func(ctx context.Context, rt *Runtime) error {
			gate := rt.NewUserEvent("gate")
			var events []Event
			for range 20 {
				events = append(events, rt.Merge(ctx, gate.Event()))
			}
			return rt.Wait(ctx, append(events, rt.Trigger(ctx, gate))...)
		})
		wantError(t, j.close()[0], ErrLimit, "-ll:inflight 4")
	})
}

func TestSubmitBehindACanceledTaskThatNeverStopsFails(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-ll:inflight 1"}, func(t *testing.T, j *job) {
		rt, gate := j.ranks[0], j.ranks[0].NewUserEvent("gate")
		unstoppable := spawnFunc(bg, rt, 0, func(ctx context.Context, rt *Runtime) error { return rt.Wait(context.WithoutCancel(ctx), gate.Event()) })
		time.Sleep(time.Second)
		stopped := rt.Cancel(unstoppable)
		wantError(t, rt.Wait(bg, spawnFunc(bg, rt, 0, nothing)), ErrLimit, "has not stopped")
		check(t, rt.Wait(bg, rt.Trigger(bg, gate), stopped))
	})
}

func TestAChainOfTasksThatDoNotWaitHasNoDepthLimit(t *testing.T) {
	// The other tasks fill the overflow of the rank that runs the chain.
	for _, others := range []int{0, 2000} {
		simulate(t, spec{ranks: 2, adjust: limitOnRankOne(1)}, func(t *testing.T, j *job) {
			var (
				links atomic.Int64
				link  func(context.Context, *Runtime) error
			)
			link = func(ctx context.Context, rt *Runtime) error {
				ran := links.Add(1)
				if ran < 5000 {
					spawnFunc(ctx, rt, 1, link)
				}
				return ctx.Err()
			}
			rt := j.ranks[0]
			slow := spawnFunc(bg, rt, 0, sleepFor(30*time.Second))
			for range others {
				spawnFunc(bg, rt, 1, mergeAll(1, slow))
			}
			time.Sleep(5 * time.Second)
			spawnFunc(bg, rt, 1, link)
			check(t, errors.Join(j.close()...))
			if links.Load() != 5000 {
				t.Errorf("%d tasks ran", links.Load())
			}
		})
	}
}

func TestWideRecursionAtTheLimitRunsFewTasksAtOnce(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 256 -ll:cpu 2"}, func(t *testing.T, j *job) {
		var (
			running, most atomic.Int64
			split         func(depth int) func(context.Context, *Runtime) error
		)
		split = func(depth int) func(context.Context, *Runtime) error {
			return func(ctx context.Context, rt *Runtime) error {
				defer running.Add(-1)
				n := running.Add(1)
				if n > most.Load() {
					most.Store(n)
				}
				goruntime.Gosched()
				if depth == 0 {
					return nil
				}
				return rt.Wait(ctx, spawnFunc(ctx, rt, 0, split(depth-1)), spawnFunc(ctx, rt, 1, split(depth-1)))
			}
		}
		check(t, split(14)(bg, j.ranks[0]))
		if most.Load() > 4000 {
			t.Errorf("%d of its 32,767 tasks were under way at once", most.Load())
		}
	})
}
