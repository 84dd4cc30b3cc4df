// Package report implements the output of "sluice report". It builds a [Summary] of a job's journals, which is also
// what -json prints (summary.go), and works out which ranks wait for which (waits.go). It then presents the summary as
// text (text.go), as OpenTelemetry spans (spans.go), or as a web page (page.go). The page's pictures are the chain of
// waits (chain.go), the traffic matrix (matrix.go) and the charts over time (chart.go).
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
	"github.com/sluice/sluice/watchdog"
)

const (
	// killGrace is the most time between the deaths of ranks that are killed together.
	killGrace  = 2 * time.Second
	maxSlowest = 20
)

// A Summary is the JSON of "sluice report". It extends the JSON of -wd:report.
type Summary struct {
	journal.Diagnosis
	Job     string    `json:"job"`
	Folder  string    `json:"folder"`
	Program string    `json:"program"`
	Began   time.Time `json:"began,omitzero"`
	// Seconds is how much of the job the journals cover. Closed is set if every rank with a journal finished Close.
	Seconds float64 `json:"seconds"`
	Closed  bool    `json:"closed"`
	// Missing lists the ranks without a readable journal. Unread says what is wrong with the journals that do exist,
	// and with report.json.
	Missing []int    `json:"missing"`
	Unread  []string `json:"unread,omitempty"`

	Events []Event `json:"events"`
	// Notices holds the latest lines that the job printed about its links.
	Notices []journal.Notice `json:"notices,omitempty"`
	PerRank []Rank           `json:"per_rank"`
	Traffic []journal.Flow   `json:"traffic"`
	// Slow counts the slow operations. An operation counts once for each rank that saw it.
	Slow    uint64 `json:"slow"`
	Slowest []Slow `json:"slowest"`

	// RepeatedHosts comes from the history of jobs, and not from the journals.
	RepeatedHosts []RepeatedHost `json:"repeated_hosts,omitempty"`

	recording *journal.Recording
}

// A RepeatedHost is a culprit's host that earlier jobs also blamed. Jobs lists those jobs, oldest first.
type RepeatedHost struct {
	Host string   `json:"host"`
	Jobs []string `json:"jobs"`
	// Command is the command line that lists those jobs.
	Command string `json:"-"`
}

// A Rank describes a rank at the last update of its journal.
type Rank struct {
	journal.Row
	Seconds float64 `json:"seconds"`
	Closed  bool    `json:"closed"`
}

// An Event is a verdict, or a warning that one or more ranks gave about the same cause and culprits. It is not a
// runtime.Event.
type Event struct {
	Seconds float64 `json:"seconds"`
	// Kind is "warning" or "verdict".
	Kind     string         `json:"kind"`
	Cause    watchdog.Cause `json:"cause"`
	Culprits []int          `json:"culprits"`
	By       []int          `json:"by"`
	// ClearedSeconds is when the last of those ranks cleared its warning, or 0 if any did not.
	ClearedSeconds float64 `json:"cleared_seconds,omitempty"`
}

// A Slow is a slow operation, as one rank saw it.
type Slow struct {
	journal.Operation
	Rank int `json:"rank"`
}

// Diagnose works out what held up a recorded job.
func Diagnose(r *journal.Recording) journal.Diagnosis { return r.Diagnose(killGrace) }

// Summarize diagnoses a recorded job, and adds the rest of the report.
func Summarize(r *journal.Recording) *Summary {
	s := &Summary{
		Diagnosis: Diagnose(r), recording: r,
		Job: r.Identity.Job, Folder: r.Folder, Program: r.Identity.Program, Began: r.Identity.Began, Closed: len(r.RankRecords) > 0,
		Missing: []int{}, Events: events(r), PerRank: []Rank{}, Traffic: traffic(r), Slowest: slowest(r),
	}
	s.Journal, s.Inspect = "", ""
	s.Seconds = journal.End(r.RankRecords).Seconds()
	for _, a := range r.RankRecords {
		s.PerRank = append(s.PerRank, Rank{Row: a.Row(), Seconds: a.State.At.Seconds(), Closed: a.State.Closed})
		s.Closed = s.Closed && a.State.Closed
		s.Slow += a.State.Slow
		s.Notices = append(s.Notices, a.State.Notices...)
	}
	slices.SortStableFunc(s.Notices, func(a, b journal.Notice) int { return cmp.Compare(a.At, b.At) })
	for rank := range r.Ranks {
		if r.Of(rank) == nil {
			s.Missing = append(s.Missing, rank)
		}
	}
	if r.UnreadVerdict != nil {
		s.Unread = append(s.Unread, fmt.Sprintf("%s is left out: %v", journal.ReportFile, r.UnreadVerdict))
	}
	for _, rank := range slices.Sorted(maps.Keys(r.Unread)) {
		s.Unread = append(s.Unread, fmt.Sprintf("rank %d's journal is left out: %v", rank, r.Unread[rank]))
	}
	for _, rank := range r.Damaged {
		s.Unread = append(s.Unread, fmt.Sprintf("rank %d's journal is damaged, and lacks some of its records", rank))
	}
	return s
}

// events merges the ranks' incidents, so that an incident that many ranks recorded is listed once.
func events(r *journal.Recording) []Event {
	var incidents []journal.Incident
	for _, a := range r.RankRecords {
		for _, i := range a.State.Incidents {
			if i.Finder == a.Identity.Rank || r.Of(i.Finder) == nil {
				incidents = append(incidents, i)
			}
		}
	}
	slices.SortStableFunc(incidents, func(a, b journal.Incident) int { return cmp.Compare(a.At, b.At) })
	merged, open := []Event{}, map[string]int{}
	for _, i := range incidents {
		e := Event{Seconds: i.At.Seconds(), Kind: "verdict", Cause: i.Finding.Cause, Culprits: i.Finding.Culprits, ClearedSeconds: i.Cleared.Seconds()}
		if i.Finding.Warning {
			e.Kind = "warning"
		}
		subject := fmt.Sprint(e.Kind, e.Cause, e.Culprits)
		at, known := open[subject]
		if !known || merged[at].ClearedSeconds != 0 && merged[at].ClearedSeconds < e.Seconds {
			at = len(merged)
			open[subject] = at
			merged = append(merged, e)
		}
		same := &merged[at]
		same.By = snapshot.Union(same.By, []int{i.Finder})
		if e.ClearedSeconds == 0 || same.ClearedSeconds == 0 {
			same.ClearedSeconds = 0
		} else {
			same.ClearedSeconds = max(same.ClearedSeconds, e.ClearedSeconds)
		}
	}
	return merged
}

func traffic(r *journal.Recording) []journal.Flow {
	sums := map[[2]int]uint64{}
	for _, a := range r.RankRecords {
		for _, f := range a.State.Traffic {
			sums[[2]int{f.Src, f.Dst}] += f.Bytes
		}
	}
	flows := []journal.Flow{}
	for pair, bytes := range sums {
		flows = append(flows, journal.Flow{Src: pair[0], Dst: pair[1], Bytes: bytes})
	}
	slices.SortFunc(flows, byPair)
	return flows
}

func byPair(a, b journal.Flow) int { return cmp.Or(a.Src-b.Src, a.Dst-b.Dst) }

// slowest returns the slowest operations, as their requesters saw them. It leaves out user events and merged events,
// which only wait for other operations, and any operation that a verdict may have failed.
func slowest(r *journal.Recording) []Slow {
	slow := []Slow{}
	for _, a := range r.RankRecords {
		for _, op := range a.Slow {
			if op.Kind != "event" && op.Kind != "merge" && op.Requester == a.Identity.Rank && (a.Verdict == nil || op.Error == "") {
				slow = append(slow, Slow{Operation: op, Rank: a.Identity.Rank})
			}
		}
		slices.SortStableFunc(slow, func(a, b Slow) int { return cmp.Compare(b.Took(), a.Took()) })
		slow = slow[:min(len(slow), maxSlowest)]
	}
	return slow
}

// Took returns how long the operation lasted.
func (s Slow) Took() time.Duration { return s.Ended - s.Began }

// Name identifies the operation.
func (s Slow) Name() string { return s.Describe(s.Rank).Name() }
