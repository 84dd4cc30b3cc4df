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

// If the watchdog had not warned yet, a diagnosis can still be a suspicion: of a rank that has not answered for
// suspiciousSilence, or of a standstill that has lasted for briefStandstill.
const (
	suspiciousSilence = 2 * time.Second
	briefStandstill   = time.Second
)

// A Basis says what a diagnosis is based on.
type Basis string

// These are the values of Basis, from the most certain to the least.
const (
	ByVerdict   Basis = "verdict"   // The report is the one that the job printed.
	ByWarning   Basis = "warning"   // The report is the one that a warning would have become.
	BySuspicion Basis = "suspicion" // The stall had not lasted long enough for a warning.
	Healthy     Basis = "none"      // Nothing was stuck, and the report has no cause.
)

// A Diagnosis is a watchdog report on a job, with its basis.
type Diagnosis struct {
	watchdog.Report
	Basis Basis `json:"basis"`
	// MayBeComputing is set if the diagnosis is only a suspicion, and the job may be computing or be an idle service.
	MayBeComputing bool `json:"-"`
}

// A Job holds the records of some or all of a job's ranks, in the order of the ranks.
type Job struct {
	Ranks       int
	RankRecords []RankRecord
	// Verdict comes from outside the records, such as from report.json. It may be nil.
	Verdict *Verdict
}

// Of returns the record of a rank, or nil.
func (j *Job) Of(rank int) *RankRecord {
	at, found := slices.BinarySearchFunc(j.RankRecords, rank, func(a RankRecord, rank int) int { return a.Identity.Rank - rank })
	if !found {
		return nil
	}
	return &j.RankRecords[at]
}

// A diagnoser is a job with the time at which its last record ends.
type diagnoser struct {
	*Job
	end time.Duration
}

// Diagnose works out what is holding the job up. It prefers a verdict, then a warning that has not cleared, then a
// suspicion.
//
// Ranks that are killed together do not die at the same instant. A stopped rank may be woken first, which clears the
// warning about it, and the last rank to die may report the first as lost. So a warning still counts if it cleared less
// than grace before its rank's record ends. Such a warning also overrides a peer-lost verdict about other ranks, unless
// all the remaining ranks lived to record that verdict.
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
			return Diagnosis{Report: *report, Basis: BySuspicion, MayBeComputing: f.Cause == watchdog.AppStalled && !j.isClearStandstill()}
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

// overrides reports whether a warning explains the job better than a verdict does. That is so if the warning came later
// and has another cause, or if the verdict is the loss of a rank that the warning does not name.
func (i *Incident) overrides(v *Verdict) bool {
	isOtherRank := func(rank int) bool { return !slices.Contains(i.Finding.Culprits, rank) }
	// A verdict that is only in report.json has an At of 0, and came after the records ended.
	return v.At > 0 && i.At > v.At && i.Finding.Cause != v.Report.Cause ||
		v.Report.Cause == watchdog.PeerLost && slices.ContainsFunc(v.Report.Culprits, isOtherRank)
}

// suspicion returns the finding that a watchdog with shorter timeouts would have made, or nil.
func (r diagnoser) suspicion(grace time.Duration) *snapshot.Finding {
	var silences []Incident
	for _, a := range r.RankRecords {
		if a.State.Closed {
			return nil
		}
		probes := map[int]detect.Probe{}
		for _, s := range a.State.Silent {
			// Ignore a silence if the silent rank resumed too late for this record to show its answer.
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
	case len(r.RankRecords) == r.Ranks && r.Ranks > 0 && !r.onlyListens():
		return &snapshot.Finding{Cause: watchdog.AppStalled}
	}
	return nil
}

// onlyListens reports whether the job is a service that waits for its next request.
func (j *Job) onlyListens() bool {
	snapshots := make([]snapshot.Snapshot, len(j.RankRecords))
	for i := range j.RankRecords {
		snapshots[i] = j.RankRecords[i].State.Snapshot
	}
	return detect.OnlyListens(snapshots)
}

// compose builds the report that an inquiry into the finding would have given. Like an inquiry, it leaves out the
// snapshot of a rank that does not answer, and gives only that rank's last known state.
func (r diagnoser) compose(f snapshot.Finding) *watchdog.Report {
	var snapshots []snapshot.Snapshot
	silentRanks := map[int]watchdog.Suspect{}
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
		// Compose requires every snapshot to show a stall this long, and the records end at different times.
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
		waits = waits || s.Waiters() > 0
		allClosing = allClosing && s.ClosedAt != ""
	}
	return waits || allClosing
}

// couldNotAnswer reports whether a finding implies that an inquiry would not have reached a rank: the rank is a stalled
// culprit, or is on the culprit's host and that host is cut off from the others.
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
