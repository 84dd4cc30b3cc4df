package status

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A Job is one that has ranks on this host.
type Job struct {
	Job     string `json:"job"`
	Program string `json:"program"`
	// Size counts the ranks on other hosts too.
	Size    int     `json:"ranks"`
	Seconds float64 `json:"seconds"`
	// Diagnosis is nil unless something seems stuck.
	Diagnosis *journal.Diagnosis `json:"diagnosis,omitempty"`
	Ranks     []Rank             `json:"per_rank"`
}

// A Rank is one on this host. One that has not answered has only the counts that its
// watcher last heard.
type Rank struct {
	journal.Row
	Condition Condition `json:"state"`
	// The rates are since the survey before.
	CopiesPerSecond float64          `json:"copies_per_s"`
	BytesPerSecond  float64          `json:"bytes_per_s"`
	Stacks          []watchdog.Stack `json:"stacks,omitempty"`

	heard bool
}

// A Surveyor asks this user's ranks, and remembers enough to give their rates.
type Surveyor struct {
	// Job, unless it is "", is the only one to ask.
	Job    string
	before map[address]reading
}

type reading struct {
	at            time.Duration
	copies, bytes uint64
}

// Survey returns within three seconds, whatever state the ranks are in.
func (s *Surveyor) Survey(wantsStacks func(rank int) bool) ([]Job, error) {
	ranks, err := listening()
	replies := askAll(slices.DeleteFunc(ranks, func(a address) bool { return s.Job != "" && a.job != s.Job }), wantsStacks)
	jobs, now := []Job{}, map[address]reading{}
	for len(replies) > 0 {
		n := 1
		for n < len(replies) && replies[n].job == replies[0].job {
			n++
		}
		job := s.join(replies[:n], now)
		addStacks(job.Diagnosis, replies[:n])
		jobs, replies = append(jobs, job), replies[n:]
	}
	s.before = now
	return jobs, err
}

// addStacks asks the culprits of a standstill where they are, as the watchdog does for its
// report. Some of the advice rests on that.
func addStacks(d *journal.Diagnosis, replies []reply) {
	if d == nil || d.Basis == journal.ByVerdict || d.Cause != watchdog.AppStalled && d.Cause != watchdog.Unknown {
		return
	}
	var culprits []address
	for _, r := range replies {
		if r.condition == Running && slices.ContainsFunc(d.Suspects, func(s watchdog.Suspect) bool { return s.Rank == r.rank }) {
			culprits = append(culprits, r.address)
		}
	}
	for _, r := range askAll(culprits, func(int) bool { return true }) {
		detect.Attest(&d.Report, r.rank, r.Stacks)
	}
}

// join makes a job of its ranks' replies, and notes their readings.
func (s *Surveyor) join(replies []reply, now map[address]reading) Job {
	job, accounts := Job{Job: replies[0].job, Size: replies[0].ranks}, journal.Job{Ranks: replies[0].ranks}
	for _, r := range replies {
		if r.condition == Running {
			accounts.Accounts = append(accounts.Accounts, r.Account)
			job.Program, job.Seconds = r.Account.Identity.Program, r.Account.State.At.Seconds()
		}
	}
	if d := accounts.Diagnose(0); d.Basis != journal.Healthy {
		job.Diagnosis = &d
	}
	for _, r := range replies {
		rank := Rank{Row: journal.Row{Rank: r.rank, Waits: []watchdog.Backlog{}}, Condition: r.condition, Stacks: r.Stacks}
		if r.condition == Running {
			rank.Row, rank.heard = r.Account.Row(), true
			now[r.address] = reading{at: r.Account.State.At, copies: rank.Completed, bytes: rank.MovedBytes}
			rank.measure(s.before[r.address], now[r.address])
		} else {
			rank.recall(accounts.Accounts)
		}
		// The rank may know itself by another, in a container.
		rank.PID = r.pid
		job.Ranks = append(job.Ranks, rank)
	}
	return job
}

func (r *Rank) measure(before, now reading) {
	if seconds := (now.at - before.at).Seconds(); seconds > 0 {
		r.CopiesPerSecond, r.BytesPerSecond = float64(now.copies-before.copies)/seconds, float64(now.bytes-before.bytes)/seconds
	}
}

func (r *Rank) recall(others []journal.Account) {
	for _, a := range others {
		for _, silent := range a.State.Silent {
			if silent.Rank == r.Rank && silent.State != nil && silent.State.Started >= r.Started {
				r.Host, r.State, r.StillSeconds, r.heard = silent.Host, *silent.State, silent.For.Seconds(), true
			}
		}
	}
}
