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
	// stillTime is how long a job must have made no progress for its end to need explaining.
	stillTime = time.Second

	standsStill = notePrefix + "the job was standing still when it was interrupted"
)

// diagnose returns the lines that say what holds up a job, or "" if it is making progress.
func diagnose(server *rendezvous.Server) string {
	if absent, still := server.Absent(); absent != "" && still >= stillTime {
		return fmt.Sprintf("%s: ranks were waiting in Init for %s\n", standsStill, absent)
	}
	id := server.Report().Job
	if id == "" {
		return ""
	}
	surveyor := status.Surveyor{Job: id}
	jobs, _ := surveyor.Survey(func(int) bool { return false }) // The job is to end either way.
	if len(jobs) == 0 {
		return ""
	}
	return explain(jobs[0])
}

// explain gives the diagnosis of `sluice status`, or its table if a rank has only just been stopped.
func explain(job status.Job) string {
	// After a verdict the ranks have printed it themselves, and may since have gone on.
	if d := job.Diagnosis; d != nil && d.Basis != journal.ByVerdict && !d.MayBeAtWork {
		return fmt.Sprintf("%s: %s\n%s", standsStill, d.Headline(), d.Details())
	}
	moves := func(r status.Rank) bool { return r.Condition == status.Running && r.StillSeconds < stillTime.Seconds() }
	stopped := func(r status.Rank) bool { return r.Condition == status.Stopped }
	if slices.ContainsFunc(job.Ranks, moves) || !slices.ContainsFunc(job.Ranks, stopped) {
		return ""
	}
	job.Diagnosis = nil
	return standsStill + "\n" + job.Text()
}
