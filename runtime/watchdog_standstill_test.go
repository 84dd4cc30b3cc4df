package runtime

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func napUntil(release <-chan none) { <-release }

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
			return j.ranks[0].Wait(bg, spawnFunc(bg, j.ranks[0], 1, func(context.Context, *Runtime) error { napUntil(release); return nil }, Label("solve")))
		}, []int{1}, []string{`oldest stuck: task 0:1 closure "solve" on rank 1`, "task 0:1 closure [chan receive", "runtime.napUntil (watchdog_standstill_test.go:", "1 task running"}},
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
			// For all that the watchdog can tell, this may yet trigger it.
			go napUntil(release)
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
				if said := j.stderr.String(); said != "" {
					t.Errorf("the wait drew this too soon:\n%s", said)
				}
			})
			if !pending(rt, u.Event(), 30*time.Minute) {
				t.Fatalf("the wait ended:\n%s", &j.stderr)
			}
			check(t, rt.Wait(bg, rt.Trigger(bg, u)))
			check(t, errors.Join(j.close()...))
			said := j.stderr.String()
			if !strings.HasPrefix(said, "sluice: warning:") || strings.Count(said, "sluice") != 2 || strings.Contains(said, " completed ") {
				t.Errorf("want a warning and its end, and nothing that grep takes for a copy:\n%s", said)
			}
			wantPhrases(t, said, "app-stalled of rank 2", "-wd:idle", `"late"`, "\nsluice: cleared:")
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

func TestServiceOutlivesAnyLostRank(t *testing.T) {
	shareCores(t)
	for lost := range 4 {
		testenv.Bubble(t, func(t *testing.T) {
			reports := make(chan *watchdog.Report, 8)
			j := newJob(t, spec{
				ranks: 4, nodes: 4, simBytes: 4096, args: "-wd:action error -wd:idle 20", adjust: victim(lost),
				options: []Option{OnReport(func(r *watchdog.Report) { reports <- r })},
			})
			defer j.abandon()
			var others []int
			for rank := range 4 {
				if rank != lost {
					others = append(others, rank)
				}
			}
			doomed := awaitTask.Spawn(bg, j.ranks[others[0]], lost, j.ranks[lost].NewUserEvent("").Event()).Event()
			time.Sleep(time.Second)
			j.kill(lost)
			for range others {
				wantCulprits(t, <-reports, lost)
			}
			verdictOf(t, j.ranks[others[0]].Wait(bg, doomed), watchdog.PeerLost)
			time.Sleep(time.Minute)
			check(t, errors.Join(j.each(func(rank int) error {
				rt := j.ranks[rank]
				if rank == lost {
					return nil
				}
				verdictOf(t, rt.World().Barrier(bg), watchdog.PeerLost)
				sum, err := AllReduce(bg, must(rt.Group("left", others...)), rank, Sum)
				if sum != 6-lost {
					t.Errorf("the ranks that are left add up to %d", sum)
				}
				err = errors.Join(err, rt.Wait(bg, emptyTask.Spawn(bg, rt, others[0], none{}).Event(), rt.Copy(bg, j.zeros(others[1], 8), j.zeros(others[2], 8))))
				verdictOf(t, rt.Close(), watchdog.PeerLost)
				return err
			})...))
			if len(reports) > 0 {
				t.Errorf("there was another verdict:\n%v", <-reports)
			}
		})
	}
}

func TestCulpritInsideCloseHasItsStateInTheReport(t *testing.T) {
	simulate(t, spec{ranks: 3, adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt := j.ranks[1]
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(0, 8), j.zeros(1, 8))))
		time.Sleep(1250 * time.Millisecond)
		go func() { _ = rt.Close() }()
		synctest.Wait()
		j.hold(1, true)
		time.Sleep(62 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=1")
		wantPhrases(t, j.stderr.String(), "last heard 6", "inside Close at watchdog_standstill_test.go:", "1 of 1 copies completed")
	})
}
