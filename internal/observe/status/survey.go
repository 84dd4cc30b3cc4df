package status

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A Job is a job that has ranks on this host.
type Job struct {
	Job     string `json:"job"`
	Program string `json:"program"`
	// Size counts all the job's ranks, including those on other hosts.
	Size    int     `json:"ranks"`
	Seconds float64 `json:"seconds"`
	// Diagnosis is nil unless something seems stuck.
	Diagnosis *journal.Diagnosis `json:"diagnosis,omitempty"`
	Ranks     []Rank             `json:"per_rank"`

	// allConnectionsOf is the Surveyor's.
	allConnectionsOf func(rank int) bool
}

// A Rank is a rank on this host. If it has not answered, its counts are the last that it sent to another rank.
type Rank struct {
	journal.Row
	Condition Condition `json:"state"`
	// The rates cover the time since the previous survey.
	CopiesPerSecond float64          `json:"copies_per_s"`
	BytesPerSecond  float64          `json:"bytes_per_s"`
	Stacks          []watchdog.Stack `json:"stacks,omitempty"`
	// Connections leaves out MoreConnections others, which are up and have carried the fewest bytes.
	Connections     []Connection `json:"connections,omitempty"`
	MoreConnections int          `json:"more_connections,omitempty"`

	hasCounts bool
}

// A Surveyor queries this user's ranks. It remembers their counters, to compute rates in the next survey.
type Surveyor struct {
	// If Job is not "", only that job is queried.
	Job string
	// If AllConnectionsOf is set, it selects the ranks whose connections are all listed, however many they are.
	AllConnectionsOf func(rank int) bool
	before           map[address]counters
}

type counters struct {
	at            time.Duration
	copies, bytes uint64
	connections   []Connection
}

// Survey queries the ranks, and returns their jobs. It waits at most responseTimeout for each round of queries.
func (s *Surveyor) Survey(wantsStacks func(rank int) bool) ([]Job, error) {
	ranks, err := listeningRanks()
	results := queryAll(slices.DeleteFunc(ranks, func(a address) bool { return s.Job != "" && a.job != s.Job }), func(rank int) request {
		return request{Stacks: wantsStacks(rank), AllConnections: s.AllConnectionsOf != nil && s.AllConnectionsOf(rank)}
	})
	jobs, now := []Job{}, map[address]counters{}
	for len(results) > 0 {
		n := 1
		for n < len(results) && results[n].job == results[0].job {
			n++
		}
		job := s.buildJob(results[:n], now)
		addStacks(job.Diagnosis, results[:n])
		jobs, results = append(jobs, job), results[n:]
	}
	s.before = now
	return jobs, err
}

// addStacks adds the goroutine stacks of a standstill's culprits to the diagnosis, as the watchdog does for its report.
// Some of the advice depends on the stacks.
func addStacks(d *journal.Diagnosis, results []result) {
	if d == nil || d.Basis == journal.ByVerdict || d.Cause != watchdog.AppStalled && d.Cause != watchdog.Unknown {
		return
	}
	var culprits []address
	for _, r := range results {
		if r.condition == Running && slices.ContainsFunc(d.Suspects, func(s watchdog.Suspect) bool { return s.Rank == r.rank }) {
			culprits = append(culprits, r.address)
		}
	}
	for _, r := range queryAll(culprits, func(int) request { return request{Stacks: true} }) {
		detect.AddStacks(&d.Report, r.rank, r.Stacks)
	}
}

// buildJob makes a job from its ranks' results, and stores their counters in now.
func (s *Surveyor) buildJob(results []result, now map[address]counters) Job {
	job := Job{Job: results[0].job, Size: results[0].ranks, allConnectionsOf: s.AllConnectionsOf}
	records := journal.Job{Ranks: results[0].ranks}
	for _, r := range results {
		if r.condition == Running {
			records.RankRecords = append(records.RankRecords, r.RankRecord)
			job.Program, job.Seconds = r.RankRecord.Identity.Program, r.RankRecord.State.At.Seconds()
		}
	}
	if d := records.Diagnose(0); d.Basis != journal.Healthy {
		job.Diagnosis = &d
	}
	for _, r := range results {
		rank := Rank{Row: journal.Row{Rank: r.rank, Waits: []watchdog.Backlog{}}, Condition: r.condition, Stacks: r.Stacks}
		if r.condition == Running {
			rank.Row, rank.hasCounts = r.RankRecord.Row(), true
			rank.Connections, rank.MoreConnections = r.Connections, r.MoreConnections
			now[r.address] = counters{at: r.RankRecord.State.At, copies: rank.Completed, bytes: rank.MovedBytes, connections: r.Connections}
			rank.setRates(s.before[r.address], now[r.address])
		} else {
			rank.useLastKnownCounts(records.RankRecords)
		}
		// Use the PID that this command sees. In a container, the rank may see a different one.
		rank.PID = r.pid
		job.Ranks = append(job.Ranks, rank)
	}
	return job
}

func (r *Rank) setRates(before, now counters) {
	if seconds := (now.at - before.at).Seconds(); seconds > 0 {
		r.CopiesPerSecond = float64(now.copies-before.copies) / seconds
		r.BytesPerSecond = float64(now.bytes-before.bytes) / seconds
		setConnectionRates(r.Connections, before.connections, seconds)
	}
}

// useLastKnownCounts gives a rank that has not answered the latest counts that other ranks have from it.
func (r *Rank) useLastKnownCounts(others []journal.RankRecord) {
	for _, a := range others {
		for _, silent := range a.State.Silent {
			if silent.Rank == r.Rank && silent.State != nil && silent.State.Started >= r.Started {
				r.Host, r.State, r.StillSeconds = silent.Host, *silent.State, silent.For.Seconds()
				r.hasCounts = true
			}
		}
	}
}

// Text formats the job for a terminal.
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
		if r.hasCounts {
			counts = fmt.Sprintf("%d\t%d", r.Started, r.Completed)
		}
		if r.Condition == Running {
			rates, pool = fmt.Sprintf("%.0f\t%.1f", r.CopiesPerSecond, r.BytesPerSecond/1e6), fmt.Sprintf("%d/%d", r.Pool.InUse, r.Pool.Count)
		}
		fmt.Fprintf(table, "%d\t%d\t%s\t%s\t%s\t%s\t%s\n", r.Rank, r.PID, r.Condition, counts, rates, pool, strings.TrimRight("  "+waiting(r.Row), " "))
	}
	_ = table.Flush() // A strings.Builder never fails.
	j.writeConnections(&b)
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
		fmt.Fprintf(b, "\nrank %d, %s [%s]", r.Rank, stack.Name(), stack.Status)
		if stack.Count > 1 {
			fmt.Fprintf(b, " and %d more", stack.Count-1)
		}
		b.WriteString(":\n")
		for _, frame := range stack.Frames {
			fmt.Fprintf(b, "  %s\n", frame.Function)
			if frame.Site != "" {
				fmt.Fprintf(b, "      %s\n", frame.Site)
			}
		}
	}
}
