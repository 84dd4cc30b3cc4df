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

func closeAfter(rt *Runtime, err error) error { return errors.Join(err, rt.Close()) }

// waitForLeavers has every rank but the leavers wait for an event that it gave to all.
func waitForLeavers(leavers ...int) func(*Runtime) error {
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
		"one rank leaves":  {waitForLeavers(1), []int{1}, "rank 1 had the handle of a user event"},
		"most ranks leave": {waitForLeavers(0, 2), []int{0, 2}, "its own error is the root cause"},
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

func TestTheRankThatLeftACollectiveIsTheCulprit(t *testing.T) {
	for _, c := range []struct{ ranks, leavers int }{{2, 1}, {4, 2}, {5, 3}} {
		simulate(t, spec{ranks: c.ranks}, func(t *testing.T, j *job) {
			errs := j.asProgram(func(rt *Runtime) (err error) {
				if rt.Rank() >= c.leavers {
					err = rt.World().Barrier(bg)
				}
				return closeAfter(rt, err)
			})
			wantCulprits(t, verdictOf(t, errs[c.ranks-1], watchdog.CollectiveMismatch), j.ranks[0].World().Ranks()[:c.leavers]...)
		})
	}
}

func TestAJobThatMayGoOnDrawsOneWarningOrNone(t *testing.T) {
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
				if said := j.stderr.String(); strings.Count(said, "sluice: warning:") != c.warnings || c.warnings == 0 && said != "" {
					t.Errorf("want %d warnings, got:\n%s", c.warnings, said)
				}
			})
		})
	}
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

func TestCloseFailsATaskThatNothingCanFree(t *testing.T) {
	// A goroutine that no task started could trigger the event only if it was handed a task's context.
	for bystander, limit := range map[bool]time.Duration{false: 6 * time.Second, true: 62 * time.Second} {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			release, began := make(chan none), time.Now()
			defer close(release)
			if bystander {
				go napUntil(release)
			}
			awaitTask.Spawn(bg, j.ranks[0], 1, j.ranks[0].NewUserEvent("never").Event())
			wantError(t, errors.Join(j.close()...), ErrClosed, `"never"`, "nothing is left that could trigger it")
			if took, said := time.Since(began), j.stderr.String(); took > limit || said != "" {
				t.Errorf("Close took %v, and the job printed:\n%s", took, said)
			}
		})
	}
}

func TestAnEventFailsWithTheRankThatSubmittedItsTrigger(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, doomed := j.ranks[0], j.ranks[1]
		orphan, withdrawn, kernel := rt.NewUserEvent("orphan"), rt.NewUserEvent("withdrawn"), doomed.NewUserEvent("kernel")
		doomed.Trigger(bg, orphan, After(kernel.Event()))
		doomed.Cancel(doomed.Trigger(bg, withdrawn, After(kernel.Event())))
		time.Sleep(time.Second)
		j.kill(1)
		wantCulprits(t, verdictOf(t, j.ranks[2].Wait(bg, orphan.Event()), watchdog.PeerLost), 1)
		check(t, rt.Wait(bg, j.ranks[2].Trigger(bg, withdrawn), withdrawn.Event()))
	})
}

func TestAWaitThatGivesUpSaysWhatItWaitedFor(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, gate, remote := j.ranks[0], j.ranks[0].NewUserEvent("gate"), j.ranks[1].NewUserEvent("")
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), After(gate.Event()), Label("halo"))
		task := awaitTask.Spawn(bg, rt, 1, gate.Event())
		for phrase, wait := range map[string]func(context.Context) error{
			`copy 0:2 "halo" (requested by rank 0), rank 0 host -> rank 1 host, which comes after user event 0:1 "gate", from watchdog_backstop_test.go`: func(ctx context.Context) error {
				return rt.Wait(ctx, Event{}, copied)
			},
			`which comes 2 operations after user event 0:1`: func(ctx context.Context) error { return rt.Wait(ctx, rt.Merge(bg, copied)) },
			"event 1:1: awaited from rank 1":                func(ctx context.Context) error { return rt.Wait(ctx, remote.Event()) },
			"await on rank 1, waits on rank 1": func(ctx context.Context) error {
				_, err := task.Wait(ctx)
				return err
			},
			"waiting for a step from rank 1": rt.World().Barrier,
		} {
			ctx, cancel := context.WithTimeout(bg, time.Second)
			wantError(t, wait(ctx), context.DeadlineExceeded, phrase)
			cancel()
		}
		check(t, errors.Join(j.ranks[1].World().Barrier(bg), rt.Wait(bg, rt.Trigger(bg, gate), rt.Trigger(bg, remote))))
	})
}
