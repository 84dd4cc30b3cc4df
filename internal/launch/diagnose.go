package launch

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/account"
	"github.com/sluice/sluice/internal/boot"
	"github.com/sluice/sluice/internal/status"
)

const (
	// stillTime is how long a job must have made no progress for its end to need explaining.
	stillTime = time.Second

	standsStill = notePrefix + "the job was standing still when it was interrupted"
)

// diagnose returns the lines that say what holds up a job, or "" if it is making progress.
// It has returned by the deadline, or two seconds from now if that is later.
func diagnose(server *boot.Server, deadline time.Time) string {
	if absent, still := server.Absent(); absent != "" && still >= stillTime {
		return fmt.Sprintf("%s: ranks were waiting in Init for %s\n", standsStill, absent)
	}
	id := server.Report().Job
	if id == "" {
		return ""
	}
	// Stacks complete the advice, but taking them pauses a rank, so a healthy job is spared that.
	text := explain(survey(id, false))
	if text == "" {
		return ""
	}
	fuller := make(chan string, 1)
	go func() { fuller <- explain(survey(id, true)) }()
	select {
	case withStacks := <-fuller:
		return cmp.Or(withStacks, text)
	case <-time.After(time.Until(deadline)):
		return text
	}
}

// survey returns a job with no ranks if none can be found.
func survey(id string, stacks bool) status.Job {
	surveyor := status.Surveyor{Job: id}
	jobs, _ := surveyor.Survey(func(int) bool { return stacks }) // The job is to end either way.
	if len(jobs) == 0 {
		return status.Job{}
	}
	return jobs[0]
}

// explain gives the diagnosis of `sluice status`, or else its table of what each rank waits for.
func explain(job status.Job) string {
	// The ranks have printed a verdict themselves, and may since have gone on.
	if d := job.Diagnosis; d != nil && d.Basis != account.ByVerdict {
		return fmt.Sprintf("%s: %s\n%s", standsStill, d.Headline(), d.Details())
	}
	moves := func(r status.Rank) bool { return r.Condition == status.Running && r.StillSeconds < stillTime.Seconds() }
	waits := func(r status.Rank) bool { return r.Condition == status.Stopped || len(r.Waits) > 0 }
	if slices.ContainsFunc(job.Ranks, moves) || !slices.ContainsFunc(job.Ranks, waits) {
		return ""
	}
	job.Diagnosis = nil
	for i := range job.Ranks {
		job.Ranks[i].Stacks = nil
	}
	return standsStill + "\n" + job.Text()
}
