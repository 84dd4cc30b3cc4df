package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// status runs "sluice status" in the job's network namespace, where it sees no other job.
func (j *job) status(args string) *invocation {
	j.t.Helper()
	return sluice(j.t, "status "+args).under("nsenter", "--target", strconv.Itoa(j.Process.Pid), "--user", "--preserve-credentials", "--net")
}

// awaitStatus repeats "sluice status" until the result satisfies wanted. One run is not enough, because on a busy
// machine a rank may not answer in time.
func (j *job) awaitStatus(args string, wanted func(status.Job) bool) status.Job {
	j.t.Helper()
	for {
		stdout, _ := j.status("-json " + args).exits(0)
		jobs := decode[statusJSON](j.t, stdout).Jobs
		if len(jobs) != 1 || len(jobs[0].Ranks) != len(j.ranks) {
			j.t.Fatalf("want one job of %d ranks in %s", len(j.ranks), stdout)
		}
		if wanted(jobs[0]) {
			return jobs[0]
		}
	}
}

// Rank 0 monitors rank 1, and rank 2 monitors rank 0. No operation waits for either of them.
func resumedRankIsNotBlamedThoughItsWatcherIsStopped(t *testing.T) {
	j := inOwnNetwork(sluice(t, "run -n 3 -nodes 3 -- SELF rest -wd:warn 1s -wd:timeout 1h")).asJob(3)
	j.stop(1)
	j.awaitWarning(1)
	j.stop(0)
	j.signal(1, unix.SIGCONT)
	j.awaitWarning(0)
	onlyRankZero := func(d *journal.Diagnosis) bool { return d != nil && slices.Equal(d.Culprits, []int{0}) }
	job := j.awaitStatus("", func(job status.Job) bool {
		return job.Ranks[1].Condition == status.Running && job.Ranks[2].Condition == status.Running
	})
	if !onlyRankZero(job.Diagnosis) {
		t.Errorf("the status is:\n%s", job.Text())
	}
	// The journals say the same once rank 1 has written its own for two seconds.
	until(t, func() bool { return onlyRankZero(new(summaryOf(t, j.Dir).Diagnosis)) })
	// The launcher wakes rank 0 to end it, which must not bring the old warning back.
	testenv.Check(t, j.Process.Signal(unix.SIGTERM))
	find(t, j.ends(143), `when it was interrupted: cause=peer-stalled culprit=0$`)
	if s := summaryOf(t, j.Dir); !onlyRankZero(&s.Diagnosis) {
		t.Errorf("the report has %s", s.Headline())
	}
}

func rest(context.Context, *ring) error {
	time.Sleep(tooLong)
	return nil
}

func statusAnswersWhileARankIsStopped(t *testing.T) {
	_, stderr := inOwnNetwork(sluice(t, "status")).exits(1)
	find(t, stderr, "no running job on this host")

	j := inOwnNetwork(circling(t, "-wd:warn 1s -wd:action warn -wd:journal off")).asJob(3)
	job := j.awaitStatus("-stacks 1", func(job status.Job) bool {
		return !slices.ContainsFunc(job.Ranks, func(r status.Rank) bool { return r.CopiesPerSecond == 0 })
	})
	for rank, r := range job.Ranks {
		if r.PID != j.ranks[rank] || r.Completed == 0 || r.BytesPerSecond == 0 || r.Pool.Count != 64 || strings.Contains(fmt.Sprint(r.Stacks), ".circle") != (rank == 1) {
			t.Errorf("rank %d is %+v", rank, r)
		}
	}
	j.status("no-such-job").exits(1)

	j.stop(1)
	j.awaitWarning(1)
	job = j.awaitStatus(job.Job, func(job status.Job) bool {
		return job.Ranks[0].Condition == status.Running && job.Ranks[2].Condition == status.Running
	})
	if d := job.Diagnosis; d == nil || d.Cause != watchdog.PeerStalled || !slices.Contains(d.Culprits, 1) {
		t.Errorf("the diagnosis is %+v", d)
	}
	find(t, job.Text(), fmt.Sprintf(`^ +1 +%d +stopped `, j.ranks[1]))
	find(t, job.Text(), `^ +0 +\d+ +running .* 0/64  .*rank [12]`)

	watch := j.status("-watch")
	watch.Stdout = nil
	updates, err := watch.StdoutPipe()
	testenv.Check(t, err)
	watch.start()
	_, err = updates.Read(make([]byte, 1))
	testenv.Check(t, err)
	j.signal(1, unix.SIGCONT)
	testenv.Check(t, j.stdin.Close())
	j.ends(0)
	watch.exits(0)
}
