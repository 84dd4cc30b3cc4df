package journal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// suspicious is the silence that counts as evidence where no warning had come yet.
const suspiciousSilence = 2 * time.Second

// briefStandstill is the same for a job that is isClearStandstill.
const briefStandstill = time.Second

// A Basis says how far the watchdog had come.
type Basis string

// The bases.
const (
	// ByVerdict: the report is the one that the job printed.
	ByVerdict Basis = "verdict"
	// ByWarning: it is the one that a warning would have become.
	ByWarning Basis = "warning"
	// BySuspicion: the stall had not lasted long enough for a warning.
	BySuspicion Basis = "suspicion"
	// Healthy: nothing was stuck, and the report has no cause.
	Healthy Basis = "none"
)

// A Diagnosis is the watchdog's report on a job, and what it rests on.
type Diagnosis struct {
	watchdog.Report
	Basis Basis `json:"basis"`
	// MayBeAtWork is set for a suspicion of a job that computes, or may be an idle service.
	MayBeAtWork bool `json:"-"`
}

// A Job is the accounts of some of a job's ranks, in ascending order.
type Job struct {
	Ranks       int
	RankRecords []RankRecord
	// Verdict is one that is known though no account may have it, or nil.
	Verdict *Verdict
}

// Of returns the account of a rank, or nil.
func (j *Job) Of(rank int) *RankRecord {
	at, found := slices.BinarySearchFunc(j.RankRecords, rank, func(a RankRecord, rank int) int { return a.Identity.Rank - rank })
	if !found {
		return nil
	}
	return &j.RankRecords[at]
}

// A review is a job under diagnosis, with the time at which its last account ends.
type diagnoser struct {
	*Job
	end time.Duration
}

// Diagnose says what holds the job up.
//
// Ranks that are killed together do not die at the same instant. A stopped one may be
// woken first, and the last may take the first for lost. So a warning that cleared within
// echo of its account's end still stands, and outranks the loss of other ranks, unless the
// whole job outlived that loss.
func (j *Job) Diagnose(grace time.Duration) Diagnosis {
	r := diagnoser{Job: j, end: End(j.RankRecords)}
	verdict := j.latestVerdict()
	stall := rootWarning(r.activeWarnings(grace, r.survivedAt(verdict)))
	if verdict != nil && (stall == nil || !stall.overrides(verdict)) {
		return Diagnosis{Report: *verdict.Report, Basis: ByVerdict}
	}
	if stall != nil {
		if report := r.compose(stall.Finding); report != nil {
			return Diagnosis{Report: *report, Basis: ByWarning}
		}
	}
	if f := r.suspicion(grace); f != nil {
		if report := r.compose(*f); report != nil {
			return Diagnosis{Report: *report, Basis: BySuspicion, MayBeAtWork: f.Cause == watchdog.AppStalled && !j.isClearStandstill()}
		}
	}
	report := r.compose(snapshot.Finding{})
	report.Culprits, report.Advice = []int{}, []string{}
	return Diagnosis{Report: *report, Basis: Healthy}
}

func (j *Job) latestVerdict() *Verdict {
	var latest *Verdict
	for _, a := range j.RankRecords {
		if a.Verdict != nil && (latest == nil || a.Verdict.At > latest.At) {
			latest = a.Verdict
		}
	}
	return cmp.Or(latest, j.Verdict)
}

func (i *Incident) overrides(v *Verdict) bool {
	isOtherRank := func(rank int) bool { return !slices.Contains(i.Finding.Culprits, rank) }
	// A verdict that no account has, and so has no time, came after they ended.
	return v.At > 0 && i.At > v.At && i.Finding.Cause != v.Report.Cause ||
		v.Report.Cause == watchdog.PeerLost && slices.ContainsFunc(v.Report.Culprits, isOtherRank)
}

// suspicion returns what a less patient watchdog would have found, or nil.
func (r diagnoser) suspicion(grace time.Duration) *snapshot.Finding {
	var silences []Incident
	for _, a := range r.RankRecords {
		if a.State.Closed {
			return nil
		}
		probes := map[int]detect.Probe{}
		for _, s := range a.State.Silent {
			// An account that ends before a rank could answer again says nothing about that rank.
			if !r.resumedSince(s.Rank, a.State.At-grace, grace) {
				probes[s.Rank] = detect.Probe{Silence: s.For}
			}
		}
		findings, _ := detect.NewDetector(suspiciousSilence, math.MaxInt64).Observe(a.State.At, snapshot.Snapshot{Rank: a.Identity.Rank}, probes)
		for _, f := range findings {
			silences = append(silences, Incident{At: a.State.At - f.Stalled, Finding: f})
		}
	}
	switch root := rootWarning(silences); {
	case root != nil:
		return &root.Finding
	case len(r.RankRecords) == r.Ranks && r.Ranks > 0:
		return &snapshot.Finding{Cause: watchdog.AppStalled}
	}
	return nil
}

// compose holds the inquiry that the job did not. Like that, it has no snapshot of a
// rank that does not answer, but only the last that is known of it.
func (r diagnoser) compose(f snapshot.Finding) *watchdog.Report {
	var (
		snapshots   []snapshot.Snapshot
		silentRanks = map[int]watchdog.Suspect{}
	)
	for _, a := range r.RankRecords {
		if r.couldNotAnswer(f, &a) {
			continue
		}
		s := a.State.Snapshot
		for _, silent := range a.State.Silent {
			if silent.State != nil {
				s.Seen = append(s.Seen, silent.Suspect)
			}
			silentRanks[silent.Rank] = silent.Suspect
		}
		snapshots = append(snapshots, s)
	}
	if f.Cause == watchdog.AppStalled {
		// The accounts end at different times, and Compose wants all to show the stall.
		f.Stalled = r.RankRecords[0].Identity.Warn
		if r.isClearStandstill() {
			f.Stalled = min(f.Stalled, briefStandstill)
		}
	}
	report := detect.Compose(f, r.Ranks, snapshots)
	if report == nil {
		return nil
	}
	for i := range report.Suspects {
		s := &report.Suspects[i]
		s.Host, s.SlurmNode, s.PID = silentRanks[s.Rank].Host, silentRanks[s.Rank].SlurmNode, silentRanks[s.Rank].PID
		if a := r.Of(s.Rank); a != nil {
			s.Host, s.SlurmNode, s.PID = a.Identity.Host, a.Identity.SlurmNode, a.Identity.PID
			if s.State == nil {
				s.State, s.StateAgeSeconds = &a.State.Snapshot.State, (r.end - a.State.At).Seconds()
			}
		}
	}
	report.Suspects = slices.DeleteFunc(report.Suspects, func(s watchdog.Suspect) bool { return s.PID == 0 })
	return report
}

// isClearStandstill reports whether the job waits, and is neither computing nor an idle service.
func (j *Job) isClearStandstill() bool {
	waits, allClosing := false, true
	for _, a := range j.RankRecords {
		s := &a.State.Snapshot
		if s.Idle < briefStandstill {
			return false
		}
		waits, allClosing = waits || s.Waiters() > 0, allClosing && s.ClosedAt != ""
	}
	return waits || allClosing
}

// silenced reports whether a finding says that a rank could not have been asked.
func (j *Job) couldNotAnswer(f snapshot.Finding, a *RankRecord) bool {
	if f.Cause != watchdog.PeerStalled {
		return false
	}
	culprit := j.Of(f.Culprits[0])
	elsewhere := func(other RankRecord) bool { return other.Identity.Host != a.Identity.Host }
	return slices.Contains(f.Culprits, a.Identity.Rank) ||
		f.Unreachable && culprit != nil && !elsewhere(*culprit) && slices.ContainsFunc(j.RankRecords, elsewhere)
}

// Headline gives the diagnosis in one line, as in "cause=peer-stalled culprit=3".
func (d *Diagnosis) Headline() string {
	if d.Basis == Healthy {
		return "nothing is stuck"
	}
	culprits := fmt.Sprint(d.Culprits[0])
	for _, rank := range d.Culprits[1:] {
		culprits += fmt.Sprint(",", rank)
	}
	return fmt.Sprintf("cause=%s culprit=%s", d.Cause, culprits)
}
