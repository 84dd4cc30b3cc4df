package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/watchdog"
)

// status runs the command in the job's network namespace, where no other job is to be seen.
func (j *job) status(args string) *invocation {
	j.t.Helper()
	return sluice(j.t, "status "+args).under("nsenter", "--target", strconv.Itoa(j.Process.Pid), "--user", "--preserve-credentials", "--net")
}

// statusOnce looks until the job's status is as wanted, since a busy machine can keep a
// rank from answering one look in time.
func (j *job) statusOnce(args string, wanted func(status.Job) bool) status.Job {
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

func statusAnswersWhileARankIsStopped(t *testing.T) {
	_, stderr := inOwnNetwork(sluice(t, "status")).exits(1)
	find(t, stderr, "no running job on this host")

	j := inOwnNetwork(circling(t, "-wd:warn 1s -wd:action warn -wd:journal off")).asJob(3)
	job := j.statusOnce("-stacks 1", func(job status.Job) bool {
		return !slices.ContainsFunc(job.Ranks, func(r status.Rank) bool { return r.CopiesPerSecond == 0 })
	})
	for rank, r := range job.Ranks {
		if r.PID != j.ranks[rank] || r.Completed == 0 || r.BytesPerSecond == 0 || r.Pool.Count != 64 || strings.Contains(fmt.Sprint(r.Stacks), ".circle") != (rank == 1) {
			t.Errorf("rank %d is %+v", rank, r)
		}
	}
	j.status("no-such-job").exits(1)

	j.stop(1)
	j.awaitStderr("rank 1 does not answer")
	job = j.statusOnce(job.Job, func(job status.Job) bool {
		return job.Ranks[0].Condition == status.Running && job.Ranks[2].Condition == status.Running
	})
	if d := job.Diagnosis; d == nil || d.Cause != watchdog.PeerStalled || !slices.Contains(d.Culprits, 1) {
		t.Errorf("the diagnosis is %+v", d)
	}
	find(t, job.Text(), fmt.Sprintf(`^ +1 +%d +stopped `, j.ranks[1]))
	find(t, job.Text(), `^ +0 +\d+ +running .* 0/64  .*rank [12]`)

	watch := j.status("-watch")
	watch.Stdout = nil
	looks, err := watch.StdoutPipe()
	check(t, err)
	watch.start()
	_, err = looks.Read(make([]byte, 1))
	check(t, err)
	j.signal(1, unix.SIGCONT)
	check(t, j.stdin.Close())
	j.ends(0)
	watch.exits(0)
}
