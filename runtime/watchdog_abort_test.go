package runtime

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func TestAbortEndsTheJobAtOnceWithItsErrorOnEveryRank(t *testing.T) {
	failure := errors.Join(&fs.PathError{Op: "open", Path: "input.2", Err: fs.ErrNotExist}, errors.New("rerun with: nothing"))
	for _, action := range []string{"exit", "error", "warn"} {
		simulate(t, spec{ranks: 4, args: "-wd:action " + action}, func(t *testing.T, j *job) {
			began := time.Now()
			errs := j.asProgram(func(rt *Runtime) error {
				if rt.Rank() == 2 {
					return closeAfter(rt, rt.Abort(failure))
				}
				return closeAfter(rt, rt.Wait(bg, rt.NewUserEvent("").Event()))
			})
			if took := time.Since(began); took > time.Second || !errors.Is(errs[2], fs.ErrNotExist) {
				t.Errorf("the job ended after %v, and Abort returned %v", took, errs[2])
			}
			for _, err := range errs {
				wantCulprits(t, verdictOf(t, err, watchdog.Aborted), 2)
				wantPhrases(t, err.Error(), "aborted: rank 2: open input.2: file does not exist; rerun with: nothing")
			}
			wantOneReport(t, j, "sluice watchdog: cause=aborted culprit=2")
			time.Sleep(3 * time.Second)
			if len(j.exits) != 4 {
				t.Fatalf("under %s, %d of 4 ranks exited", action, len(j.exits))
			}
			status := <-j.exits
			if status != ExitStatus(errs[2]) {
				t.Errorf("under %s, a rank exited with status %d, want %d", action, status, ExitStatus(errs[2]))
			}
			if err := j.ranks[0].Abort(failure); !errors.Is(err, failure) || ExitStatus(err) != 1 {
				t.Errorf("after Close, Abort returned %v", err)
			}
		})
	}
}

func TestRanksThatAbortTogetherPrintOneReportAndKeepTheirErrors(t *testing.T) {
	simulate(t, spec{ranks: 8}, func(t *testing.T, j *job) {
		own := make([]error, 8)
		errs := j.asProgram(func(rt *Runtime) error {
			own[rt.Rank()] = errors.New("no licence")
			return closeAfter(rt, rt.Abort(own[rt.Rank()]))
		})
		for rank, err := range errs {
			wantError(t, err, own[rank], "aborted")
		}
		wantOneReport(t, j, "no licence")
	})
}

func TestATaskCanAbortWhileAllRanksClose(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		spawnFunc(bg, j.ranks[0], 1, func(_ context.Context, rt *Runtime) error {
			time.Sleep(time.Second)
			return rt.Abort(nil)
		})
		for _, err := range j.close() {
			wantPhrases(t, verdictOf(t, err, watchdog.Aborted).Reason, "nil error")
		}
	})
}
