package main

import (
	"context"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/runtime"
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
	advice := j.statusOnce("", func(job status.Job) bool { return job.Diagnosis != nil && job.Diagnosis.Suspects[0].Stacks != nil }).Diagnosis.Advice
	if want := "\n  " + strings.Join(advice, "\n  ") + "\n"; !strings.Contains(want, "without passing its context") || !strings.Contains(report, want) {
		t.Errorf("the status advises:%s\nand the report is:\n%s", want, report)
	}
	check(t, j.Process.Signal(unix.SIGTERM))
	find(t, j.ends(143), "without passing its context")
}
