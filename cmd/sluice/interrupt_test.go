package main

import (
	"context"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// missBarrier has rank 1 sleep while the others wait for it.
func missBarrier(ctx context.Context, r *ring) error {
	if r.rt.Rank() == 1 {
		time.Sleep(tooLong)
	}
	return r.rt.World().Barrier(ctx)
}

// startMissingBarrier starts the job in its own network namespace, so that "sluice status" sees no other job.
func startMissingBarrier(t *testing.T, warn string) *job {
	t.Helper()
	return inOwnNetwork(sluice(t, "run -n 3 -- SELF miss-barrier -wd:timeout 1h -wd:journal off -wd:warn "+warn)).asJob(3)
}

func (j *job) awaitStandstill() {
	j.t.Helper()
	j.awaitStatus("", func(job status.Job) bool {
		return !slices.ContainsFunc(job.Ranks, func(r status.Rank) bool { return r.Condition != status.Stopped && r.StillSeconds < 3 })
	})
}

func TestInterruptExplainsAJobThatStandsStill(t *testing.T) {
	t.Parallel()
	j := startMissingBarrier(t, "2s")
	j.awaitStandstill()
	testenv.Check(t, j.Process.Signal(unix.SIGTERM))
	find(t, j.ends(143), `^sluice run: the job was standing still when it was interrupted: cause=app-stalled culprit=1$`)
}

func TestInterruptExplainsBeforeTheWatchdogWould(t *testing.T) {
	t.Parallel()
	j := startMissingBarrier(t, "1h")
	j.awaitStandstill()
	testenv.Check(t, j.Process.Signal(unix.SIGINT))
	find(t, j.ends(130), `\Asluice run: the job was standing still when it was interrupted: cause=app-stalled culprit=1$`)
}

func TestInterruptNamesAStoppedRank(t *testing.T) {
	t.Parallel()
	j := startMissingBarrier(t, "1h")
	j.stop(1)
	j.awaitStatus("", func(job status.Job) bool { return job.Diagnosis != nil })
	testenv.Check(t, j.Process.Signal(unix.SIGINT))
	find(t, j.ends(130), `\Asluice run: the job was standing still when it was interrupted: cause=peer-stalled culprit=1$`)
}
