package main

import (
	"context"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

var nestWithoutContext *runtime.Task[int, struct{}]

func init() {
	nestWithoutContext = runtime.Register("nest", func(ctx context.Context, depth int) (struct{}, error) {
		rt := runtime.FromContext(ctx)
		return nestWithoutContext.Spawn(ctx, rt, rt.Rank(), depth+1).Wait(context.Background())
	})
}

// keepWorker has rank 1's tasks wait without their contexts, until it has no worker left.
func keepWorker(ctx context.Context, r *ring) (err error) {
	if r.rt.Rank() == 0 {
		_, err = nestWithoutContext.Spawn(ctx, r.rt, 1, 0).Wait(ctx)
	}
	return err
}

func TestStatusGivesTheAdviceOfTheReport(t *testing.T) {
	t.Parallel()
	const command = "run -n 2 -- SELF keep-worker -ll:cpu 1 -wd:journal off "
	_, report := sluice(t, command+"-wd:idle 1").exits(70)
	j := inOwnNetwork(sluice(t, command+"-wd:timeout 1h")).asJob(2)
	advice := j.awaitStatus("", func(job status.Job) bool { return job.Diagnosis != nil && job.Diagnosis.Suspects[0].Stacks != nil }).Diagnosis.Advice
	if want := "\n  " + strings.Join(advice, "\n  ") + "\n"; !strings.Contains(want, "without passing its context") || !strings.Contains(report, want) {
		t.Errorf("the status advises:%s\nand the report is:\n%s", want, report)
	}
	testenv.Check(t, j.Process.Signal(unix.SIGTERM))
	find(t, j.ends(143), "without passing its context")
}

var awaitEvent = runtime.Register("await", func(ctx context.Context, e runtime.Event) (struct{}, error) {
	return struct{}{}, runtime.FromContext(ctx).Wait(ctx, e)
})

func forgetForMany(ctx context.Context, r *ring) error {
	forgotten, events := r.rt.NewUserEvent("forgotten"), make([]runtime.Event, 5000)
	for i := range events {
		events[i] = awaitEvent.Spawn(ctx, r.rt, r.rt.Rank(), forgotten.Event()).Event()
	}
	return r.rt.Wait(ctx, events...)
}

// Inspecting so many goroutines takes more CPU time than a rank may use and still count as idle.
func TestTheWatchdogDoesNotTakeItsOwnWorkForTheApplications(t *testing.T) {
	_, stderr := sluice(t, "run -n 2 -- SELF forget-for-many -wd:timeout 3 -wd:journal off").exits(70)
	checkVerdict(t, stderr, watchdog.AppStalled, "0,1", "every goroutine of the application")
}

func computeOnRankOne(ctx context.Context, r *ring) error {
	for began := time.Now(); r.rt.Rank() == 1 && time.Since(began) < 3*time.Second; {
		goruntime.Gosched()
	}
	return r.rt.World().Barrier(ctx)
}

func TestARankThatComputesForLongCausesNoWarning(t *testing.T) {
	if _, stderr := sluice(t, "run -n 2 -- SELF compute -wd:timeout 1.5 -wd:journal off").exits(0); stderr != "" {
		t.Errorf("the job printed:\n%s", stderr)
	}
}
