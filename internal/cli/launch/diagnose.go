package launch

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/observe/status"
)

const (
	// standstillTime is how long a job must have made no progress for an interrupt to print a diagnosis.
	standstillTime = time.Second

	standstillMessage = notePrefix + "the job was standing still when it was interrupted"
)

// diagnose returns lines that say what the job is waiting for, or "" if it is making progress.
func diagnose(server *rendezvous.Server) string {
	if absent, still := server.Absent(); absent != "" && still >= standstillTime {
		return fmt.Sprintf("%s: ranks were waiting in Init for %s\n", standstillMessage, absent)
	}
	id := server.State().Job
	if id == "" {
		return ""
	}
	surveyor := status.Surveyor{Job: id}
	jobs, _ := surveyor.Survey(func(int) bool { return false }) // The job ends whether or not this succeeds.
	if len(jobs) == 0 {
		return ""
	}
	return explain(jobs[0])
}

// explain returns the diagnosis of `sluice status`, or its table if a rank has only just been stopped.
func explain(job status.Job) string {
	// The ranks have already printed any verdict themselves, and may have continued since.
	if d := job.Diagnosis; d != nil && d.Basis != journal.ByVerdict && !d.MayBeComputing {
		return fmt.Sprintf("%s: %s\n%s", standstillMessage, d.Headline(), d.Details())
	}
	moves := func(r status.Rank) bool {
		return r.Condition == status.Running && r.StillSeconds < standstillTime.Seconds()
	}
	stopped := func(r status.Rank) bool { return r.Condition == status.Stopped }
	if slices.ContainsFunc(job.Ranks, moves) || !slices.ContainsFunc(job.Ranks, stopped) {
		return ""
	}
	job.Diagnosis = nil
	return standstillMessage + "\n" + job.Text()
}
