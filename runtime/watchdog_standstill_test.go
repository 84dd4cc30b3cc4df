package runtime

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func TestEachWaitForTheApplicationIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		stall    func(j *job, release <-chan none) error
		culprits []int
		phrases  []string
	}{
		"user event": {func(j *job, _ <-chan none) error {
			root, relay := j.ranks[2].NewUserEvent("input ready"), j.ranks[1].NewUserEvent("relay")
			j.ranks[3].NewUserEvent("spare")
			j.ranks[0].Trigger(bg, relay, After(root.Event()))
			return j.ranks[0].Wait(bg, awaitTask.Spawn(bg, j.ranks[0], 3, relay.Event()).Event())
		}, []int{2}, []string{`oldest stuck: user event 2:1 "input ready", from watchdog_standstill_test.go:`, "trigger or cancel it"}},
		"task": {func(j *job, release <-chan none) error {
			return j.ranks[0].Wait(bg, spawnFunc(bg, j.ranks[0], 1, func(context.Context, *Runtime) error { blockUntil(release); return nil }, Label("solve")))
		}, []int{1}, []string{`oldest stuck: task 0:1 closure "solve" on rank 1`, "task 0:1 closure [chan receive", "runtime.blockUntil (harness_task_test.go:", "1 task running"}},
		"task that keeps its worker": {func(j *job, _ <-chan none) error {
			return j.ranks[0].Wait(bg, spawnFunc(bg, j.ranks[0], 1, func(_ context.Context, rt *Runtime) error {
				return rt.Wait(bg, spawnFunc(bg, rt, 1, nothing))
			}))
		}, []int{1}, []string{"without passing its context", "waiting for a worker"}},
		"barrier": {func(j *job, _ <-chan none) error {
			return j.each(func(rank int) error {
				if rank == 2 {
					return nil
				}
				return j.ranks[rank].World().Barrier(bg)
			})[0]
		}, []int{2}, []string{"ranks 0-1,3 called Barrier at watchdog_standstill_test.go:", "absent: rank 2"}},
		"groups in different orders": {func(j *job, _ <-chan none) error {
			return j.each(func(rank int) error {
				if rank < 2 {
					return must(j.ranks[rank].Group("ab"[rank:][:1], 0, 1)).Barrier(bg)
				}
				return nil
			})[0]
		}, []int{0, 1}, []string{`in group "a" of ranks [0 1]; absent: rank 1`, `in group "b" of ranks [0 1]; absent: rank 0`}},
		"Close": {func(j *job, _ <-chan none) error {
			return j.each(func(rank int) error {
				if rank == 3 {
					return nil
				}
				return j.ranks[rank].Close()
			})[0]
		}, []int{3}, []string{"ranks 0-2 called Close at watchdog_standstill_test.go:", "absent: rank 3"}},
		"limit": {func(j *job, release <-chan none) error {
			gate := j.ranks[1].NewUserEvent("gate")
			// The watchdog cannot rule out that this goroutine will trigger the gate.
			go blockUntil(release)
			for {
				if e := j.ranks[0].Merge(bg, gate.Event()); !pending(j.ranks[0], e, time.Millisecond) {
					return j.ranks[0].Wait(bg, e)
				}
			}
		}, []int{1}, []string{`"gate"`, "16 merges on rank 0, waiting for preconditions", "a submit waits for room on rank 0"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4, args: "-wd:idle 30 -ll:cpu 1 -ll:inflight 16"}, func(t *testing.T, j *job) {
				release := make(chan none)
				time.Sleep(time.Minute)
				began := time.Now()
				report := verdictOf(t, c.stall(j, release), watchdog.AppStalled)
				if took := time.Since(began); took < 30*time.Second || took > 32*time.Second {
					t.Errorf("the verdict came after %v", took)
				}
				wantCulprits(t, report, c.culprits...)
				wantPhrases(t, report.String(), c.phrases...)
				if text := report.String(); strings.Contains(text, "spare") || strings.Count(text, "\n") > 24 {
					t.Errorf("the report says too much:\n%s", text)
				}
				close(release)
				j.close()
			})
		})
	}
}

func TestStandstillWarnsOnceAndClears(t *testing.T) {
	shareCores(t)
	for _, args := range []string{"", "-wd:idle 2h", "-wd:idle 10m -wd:action warn"} {
		simulate(t, spec{ranks: 3, args: args}, func(t *testing.T, j *job) {
			rt, u := j.ranks[1], j.ranks[2].NewUserEvent("late")
			time.AfterFunc(59*time.Second, func() {
				if printed := j.stderr.String(); printed != "" {
					t.Errorf("the watchdog printed this too soon:\n%s", printed)
				}
			})
			if !pending(rt, u.Event(), 30*time.Minute) {
				t.Fatalf("the wait ended:\n%s", &j.stderr)
			}
			check(t, rt.Wait(bg, rt.Trigger(bg, u)))
			check(t, errors.Join(j.close()...))
			printed := j.stderr.String()
			if !strings.HasPrefix(printed, "sluice: warning:") || strings.Count(printed, "sluice") != 2 || strings.Contains(printed, " completed ") {
				t.Errorf("want a warning and its end, and nothing that grep takes for a copy:\n%s", printed)
			}
			wantPhrases(t, printed, "app-stalled of rank 2", "-wd:idle", `"late"`, "\nsluice: cleared:")
		})
	}
}

func TestLongIdleLimitWarnsFirst(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-wd:idle 25m"}, func(t *testing.T, j *job) {
		rt, began := j.ranks[0], time.Now()
		patient, cancel := context.WithTimeout(bg, time.Hour)
		defer cancel()
		verdictOf(t, rt.Wait(patient, rt.NewUserEvent("").Event()), watchdog.AppStalled)
		if took := time.Since(began); took < 25*time.Minute || took > 25*time.Minute+2*time.Second {
			t.Errorf("the verdict came after %v", took)
		}
		wantPhrases(t, j.stderr.String(), "it becomes a verdict at -wd:idle 25m")
		j.close()
	})
}

func TestNoStandstillWhileAnythingCompletesOrNothingWaits(t *testing.T) {
	simulate(t, spec{ranks: 4, args: "-wd:idle 5"}, func(t *testing.T, j *job) {
		rt, u := j.ranks[0], j.ranks[1].NewUserEvent("")
		if !pending(j.ranks[1], u.Event(), time.Second) {
			t.Fatal("an untriggered event fired")
		}
		time.Sleep(time.Minute)
		waiter := awaitTask.Spawn(bg, rt, 2, u.Event()).Event()
		busy, src, dst := j.ranks[3], j.zeros(3, 8), j.zeros(3, 8)
		for range 20 {
			time.Sleep(4 * time.Second)
			check(t, busy.Wait(bg, busy.Copy(bg, dst, src)))
		}
		check(t, rt.Wait(bg, rt.Trigger(bg, u), waiter))
	})
}

// waitUnlessLeaving returns a main function in which each rank shares a user event. The leavers then close, and every
// other rank waits for its own event.
func waitUnlessLeaving(leavers ...int) func(*Runtime) error {
	return func(rt *Runtime) error {
		type handles struct{ landed []UserEvent }
		own := rt.NewUserEvent("landed")
		_, err := AllGather(bg, rt.World(), handles{[]UserEvent{own}})
		for _, rank := range leavers {
			if rank == rt.Rank() {
				return closeAfter(rt, err)
			}
		}
		return closeAfter(rt, rt.Wait(bg, own.Event()))
	}
}

var dropTask = Register("drop", func(context.Context, UserEvent) (none, error) { return none{}, nil })

func TestAJobInWhichEverythingWaitsGetsAVerdictByDefault(t *testing.T) {
	shareCores(t)
	for name, c := range map[string]struct {
		main     func(*Runtime) error
		culprits []int
		phrase   string
	}{
		"a ring of groups": {func(rt *Runtime) error {
			next := (rt.Rank() + 1) % rt.Size()
			return closeAfter(rt, must(rt.Group("pair", min(rt.Rank(), next), max(rt.Rank(), next))).Barrier(bg))
		}, []int{0, 1, 2}, "in the same order"},
		"one rank leaves":  {waitUnlessLeaving(1), []int{1}, "rank 1 had the handle of a user event"},
		"most ranks leave": {waitUnlessLeaving(0, 2), []int{0, 2}, "its own error is the root cause"},
		"a task drops a handle": {func(rt *Runtime) (err error) {
			if u := rt.NewUserEvent("dropped"); rt.Rank() == 0 {
				err = rt.Wait(bg, dropTask.Spawn(bg, rt, 2, u).Event(), u.Event())
			}
			return closeAfter(rt, err)
		}, []int{2}, `"dropped"`},
		"an event's owner leaves": {func(rt *Runtime) error {
			ready, err := Broadcast(bg, rt.World(), 0, rt.NewUserEvent("ready"))
			if rt.Rank() == 1 {
				err = rt.Wait(bg, ready.Event())
			}
			return closeAfter(rt, err)
		}, []int{0}, "rank 0 had the handle of a user event"},
		"a rank skips its trigger and waits elsewhere": {func(rt *Runtime) error {
			ready, err := Broadcast(bg, rt.World(), 0, rt.NewUserEvent("ready"))
			if rt.Rank() == 0 {
				err = rt.Wait(bg, ready.Event())
			}
			return closeAfter(rt, errors.Join(err, rt.World().Barrier(bg)))
		}, []int{1, 2}, "nothing shows which rank was to trigger it"},
		"a handle that never left its rank": {func(rt *Runtime) (err error) {
			if rt.Rank() == 1 {
				err = rt.Wait(bg, rt.NewUserEvent("private").Event())
			}
			return closeAfter(rt, err)
		}, []int{1}, `"private"`},
	} {
		for _, action := range []string{"exit", "error"} {
			t.Run(name+" under "+action, func(t *testing.T) {
				simulate(t, spec{ranks: 3, args: "-wd:action " + action}, func(t *testing.T, j *job) {
					began := time.Now()
					report := verdictOf(t, errors.Join(j.asProgram(c.main)...), watchdog.AppStalled)
					if took := time.Since(began); took < time.Minute || took > time.Minute+2*time.Second {
						t.Errorf("the job ended after %v", took)
					}
					wantCulprits(t, report, c.culprits...)
					wantOneReport(t, j, strings.SplitN(report.String(), "\n", 2)[0])
					wantPhrases(t, report.String(), c.phrase, "time.AfterFunc", "raise -wd:timeout")
				})
			})
		}
	}
}

func TestJobThatMayStillProceedGetsAtMostOneWarning(t *testing.T) {
	shareCores(t)
	const pause = 20 * time.Minute
	var computing atomic.Bool
	for name, c := range map[string]struct {
		rank0, rank1 func(*Runtime) error
		warnings     int
	}{
		"a rank that sleeps": {func(rt *Runtime) error {
			time.Sleep(pause)
			return rt.World().Barrier(bg)
		}, func(rt *Runtime) error { return rt.World().Barrier(bg) }, 1},
		"a task that sleeps while all close": {func(rt *Runtime) error {
			spawnFunc(bg, rt, 1, sleepFor(pause))
			return nil
		}, func(*Runtime) error { return nil }, 1},
		"a task that polls while all close": {func(rt *Runtime) error {
			spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
				never := rt.NewUserEvent("never")
				for range pause / (30 * time.Second) {
					limited, cancel := context.WithTimeout(ctx, 30*time.Second)
					_ = rt.Wait(limited, never.Event())
					cancel()
				}
				return nil
			})
			return nil
		}, func(*Runtime) error { return nil }, 1},
		"a rank that computes": {func(rt *Runtime) error { return rt.World().Barrier(bg) }, func(rt *Runtime) error {
			computing.Store(true)
			time.Sleep(pause)
			computing.Store(false)
			return rt.World().Barrier(bg)
		}, 0},
		"an idle service": {func(*Runtime) error { return nil }, func(rt *Runtime) error {
			request := rt.NewUserEvent("request")
			reply := spawnFunc(bg, rt, 0, nothing, After(request.Event()))
			time.Sleep(pause)
			time.AfterFunc(time.Second, func() { rt.Trigger(bg, request) })
			return rt.Wait(bg, reply)
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			meter := func(rank int, env *environment) {
				var used time.Duration
				last := time.Now()
				env.processorTime = func() time.Duration {
					if rank == 1 && computing.Load() {
						used += time.Since(last) / 4
					}
					last = time.Now()
					return used
				}
			}
			simulate(t, spec{ranks: 2, adjust: meter}, func(t *testing.T, j *job) {
				check(t, errors.Join(j.asProgram(func(rt *Runtime) error {
					return closeAfter(rt, []func(*Runtime) error{c.rank0, c.rank1}[rt.Rank()](rt))
				})...))
				if printed := j.stderr.String(); strings.Count(printed, "sluice: warning:") != c.warnings || c.warnings == 0 && printed != "" {
					t.Errorf("want %d warnings, got:\n%s", c.warnings, printed)
				}
			})
		})
	}
}

func TestEventWhoseWaitWasCanceledIsNoStall(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:idle 5"}, func(t *testing.T, j *job) {
		rt, u := j.ranks[0], j.ranks[1].NewUserEvent("request")
		waiters := []Event{rt.Merge(bg, u.Event()), awaitTask.Spawn(bg, rt, 0, u.Event()).Event()}
		time.Sleep(time.Second)
		check(t, rt.Wait(bg, rt.Cancel(waiters...)))
		time.Sleep(time.Minute)
		again := rt.Merge(bg, u.Event())
		j.ranks[1].Trigger(bg, u)
		check(t, rt.Wait(bg, again))
	})
}
