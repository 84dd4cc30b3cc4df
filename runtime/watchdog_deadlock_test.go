package runtime

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func wantDeadlock(t *testing.T, j *job, e Event, length int, culprits ...int) *watchdog.Report {
	t.Helper()
	began := time.Now()
	report := verdictOf(t, j.ranks[0].Wait(bg, e), watchdog.Deadlock)
	if took := time.Since(began); took > 2*time.Second || report.CycleLength != length {
		t.Errorf("want a cycle of %d within 2 s, got after %v:\n%v", length, took, report)
	}
	wantCulprits(t, report, culprits...)
	return report
}

func TestCycleOfTriggersWithinARankIsADeadlock(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
		rt := j.ranks[2]
		// The job goes on, and a second cycle is found like the first.
		for range 2 {
			u, unrelated := rt.NewUserEvent("ready"), rt.NewUserEvent("")
			copied := rt.Copy(bg, j.zeros(0, 8), j.zeros(1, 8), After(unrelated.Event(), u.Event()), Label("halo"))
			rt.Trigger(bg, u, After(copied))
			report := wantDeadlock(t, j, copied, 3, 2)
			wantPhrases(t, report.String(), "a cycle of 3 operations", `user event 2:`, `"ready", from watchdog_deadlock_test.go:`, `-> copy 2:`, `"halo"`, "-> trigger 2:", " again\n")
			check(t, rt.Wait(bg, rt.Trigger(bg, unrelated)))
		}
		j.all(func(rt *Runtime) error { return rt.World().Barrier(bg) })
		j.close()
	})
}

func TestCycleOfTasksAcrossRanksIsFoundWhileOtherWorkContinues(t *testing.T) {
	shareCores(t)
	simulate(t, spec{ranks: 5}, func(t *testing.T, j *job) {
		rt, u := j.ranks[0], j.ranks[3].NewUserEvent("")
		first := awaitTask.Spawn(bg, rt, 1, u.Event(), Label("first")).Event()
		second := awaitTask.Spawn(bg, j.ranks[4], 2, first).Event()
		go func() {
			for j.ranks[1].Wait(bg, emptyTask.Spawn(bg, j.ranks[1], 2, none{}).Event()) == nil {
				time.Sleep(50 * time.Millisecond)
			}
		}()
		if !pending(rt, first, 15*time.Minute) || j.stderr.String() != "" {
			t.Fatalf("a chain that a trigger can still end caused this output:\n%s", &j.stderr)
		}
		j.ranks[2].Trigger(bg, u, After(second))
		report := wantDeadlock(t, j, first, 4, 1, 2, 3)
		wantPhrases(t, report.String(), `await "first" on rank 1`, "user event 3:1, from watchdog_deadlock_test.go:")
		wantOneReport(t, j, "sluice watchdog: cause=deadlock culprit=1,2,3")
		j.close()
		time.Sleep(3 * time.Second)
		if len(j.exits) != 5 {
			t.Errorf("%d of 5 ranks exited", len(j.exits))
		}
	})
}

func TestReportAbbreviatesALongCycle(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error"}, func(t *testing.T, j *job) {
		rt := j.ranks[1]
		first := rt.NewUserEvent("")
		last := first.Event()
		for range 20_000 {
			last = rt.Merge(bg, last)
		}
		rt.Trigger(bg, first, After(last))
		wantPhrases(t, wantDeadlock(t, j, last, 20_002, 1).String(), "-> 19994 more")
		j.close()
	})
}

func TestCycleIsFoundAfterRankZeroIsLost(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(0)}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Second)
		j.kill(0)
		a, b := j.ranks[1].NewUserEvent(""), j.ranks[2].NewUserEvent("")
		j.ranks[1].Trigger(bg, a, After(b.Event()))
		j.ranks[1].Trigger(bg, b, After(a.Event()))
		verdictOf(t, j.ranks[2].Wait(bg, a.Event()), watchdog.Deadlock)
	})
}

func TestWaitsThatCanEndAreNoDeadlock(t *testing.T) {
	for name, wait := range map[string]func(context.Context, *Runtime, Event){
		"with a timeout": func(ctx context.Context, rt *Runtime, e Event) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			_ = rt.Wait(ctx, e)
		},
		"on another goroutine": func(ctx context.Context, rt *Runtime, e Event) {
			go func() { _ = rt.Wait(ctx, e) }()
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
				rt, done := j.ranks[0], j.ranks[0].NewUserEvent("")
				task := spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
					wait(ctx, rt, done.Event())
					return nil
				})
				check(t, rt.Wait(bg, rt.Trigger(bg, done, After(task))))
			})
		})
	}
}

func TestCanceledCycleIsNoDeadlock(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, u, slow := j.ranks[0], j.ranks[1].NewUserEvent(""), j.ranks[0].NewUserEvent("")
		merged := rt.Merge(bg, u.Event(), slow.Event())
		bound := rt.Trigger(bg, u, After(merged))
		rt.Cancel(u.Event())
		time.Sleep(time.Minute)
		rt.Trigger(bg, slow)
		wantError(t, rt.Wait(bg, bound), ErrCanceled)
	})
}

func TestDeadlockIsFoundAtAnySize(t *testing.T) {
	shareCores(t)
	const size = 10_000
	// Each shape submits a rank's operations after the given event, and returns the last of them.
	for name, c := range map[string]struct {
		shape  func(j *job, rank int, first Event) Event
		length int
	}{
		"a fan": {func(j *job, rank int, first Event) Event {
			events := make([]Event, size)
			for i := range events {
				events[i] = j.ranks[rank].Merge(bg, first)
			}
			return j.ranks[rank].Merge(bg, events...)
		}, 8},
		"a chain": {func(j *job, rank int, last Event) Event {
			for range size {
				last = j.ranks[rank].Merge(bg, last)
			}
			return last
		}, 2*size + 4},
		"a chain that changes rank at every step": {func(j *job, _ int, last Event) Event {
			for i := range size {
				last = j.ranks[i%2].Merge(bg, last)
			}
			return last
		}, 2*size + 4},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
				done := []UserEvent{j.ranks[0].NewUserEvent("done"), j.ranks[1].NewUserEvent("done")}
				for rank, rt := range j.ranks {
					rt.Trigger(bg, done[rank], After(c.shape(j, rank, done[1-rank].Event())))
				}
				began := time.Now()
				report := verdictOf(t, j.ranks[0].Wait(bg, done[0].Event()), watchdog.Deadlock)
				// If a cycle crosses between ranks very often, the watchdog follows only its start within each rank.
				// The length may then be slightly short.
				if took := time.Since(began); took > 2*time.Second || report.CycleLength < c.length-4 || report.CycleLength > c.length {
					t.Errorf("want a cycle of %d within 2 s, got after %v:\n%v", c.length, took, report)
				}
				j.close()
			})
		})
	}
}
