package status

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
)

// Text returns the job as it is printed.
func (j *Job) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "job %s: %d of %d ranks on this host", j.Job, len(j.Ranks), j.Size)
	if j.Program != "" {
		fmt.Fprintf(&b, ", running %s for %v", j.Program, time.Duration(j.Seconds)*time.Second)
	}
	if d := j.Diagnosis; d != nil {
		fmt.Fprintf(&b, "\n%s: %s\n%s", d.Basis, d.Headline(), strings.TrimSuffix(d.Details(), "\n"))
	}
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "\nrank\tpid\tstate\tstarted\tcompleted\tcopies/s\tMB/s\tbuffers\t  waits for\n")
	for _, r := range j.Ranks {
		counts, rates, pool := "-\t-", "-\t-", "-"
		if r.heard {
			counts = fmt.Sprintf("%d\t%d", r.Started, r.Completed)
		}
		if r.Condition == Running {
			rates, pool = fmt.Sprintf("%.0f\t%.1f", r.CopiesPerSecond, r.BytesPerSecond/1e6), fmt.Sprintf("%d/%d", r.Pool.InUse, r.Pool.Count)
		}
		fmt.Fprintf(table, "%d\t%d\t%s\t%s\t%s\t%s\t%s\n", r.Rank, r.PID, r.Condition, counts, rates, pool, strings.TrimRight("  "+waiting(r.Row), " "))
	}
	_ = table.Flush() // A Builder takes all.
	for _, r := range j.Ranks {
		r.writeStacks(&b)
	}
	return b.String()
}

func waiting(r journal.Row) string {
	if text := r.Waiting(); text == "" || r.StillSeconds < 1 {
		return text
	}
	return fmt.Sprintf("%s; no progress for %.0fs", r.Waiting(), r.StillSeconds)
}

func (r *Rank) writeStacks(b *strings.Builder) {
	for _, stack := range r.Stacks {
		fmt.Fprintf(b, "\nrank %d, goroutine %d [%s]", r.Rank, stack.Goroutine, stack.Status)
		if stack.Count > 1 {
			fmt.Fprintf(b, " and %d more", stack.Count-1)
		}
		b.WriteString(":\n")
		for _, frame := range stack.Frames {
			fmt.Fprintf(b, "  %s\n      %s\n", frame.Function, frame.Site)
		}
	}
}
