package account

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/detect"
	"github.com/sluice/sluice/watchdog"
)

// suspicious is the silence that counts as evidence where no warning had come yet.
const suspicious = 2 * time.Second

// leftBehind is how long before the job's end an account must end to show that its rank has
// stopped: that silence, and the second between two updates of a journal.
const leftBehind = suspicious + time.Second

// briefStandstill is the same for a job that is plainlyStill.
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
	Ranks    int
	Accounts []Account
	// Verdict is one that is known though no account may have it, or nil.
	Verdict *Verdict
}

// Of returns the account of a rank, or nil.
func (j *Job) Of(rank int) *Account {
	at, found := slices.BinarySearchFunc(j.Accounts, rank, func(a Account, rank int) int { return a.Identity.Rank - rank })
	if !found {
		return nil
	}
	return &j.Accounts[at]
}

// Diagnose says what holds the job up.
//
// Ranks that are killed together do not die at the same instant. A stopped one may be
// woken first, and the last may take the first for lost. So a warning that cleared within
// echo of its account's end still stands, and outranks the loss of other ranks, unless the
// whole job outlived that loss.
func (j *Job) Diagnose(echo time.Duration) Diagnosis {
	verdict := j.latestVerdict()
	stall := gravest(j.standing(echo, j.outlived(verdict)))
	if verdict != nil && (stall == nil || !stall.outranks(verdict)) {
		return Diagnosis{Report: *verdict.Report, Basis: ByVerdict}
	}
	if stall != nil {
		if report := j.compose(stall.Finding); report != nil {
			return Diagnosis{Report: *report, Basis: ByWarning}
		}
	}
	if f := j.suspicion(echo); f != nil {
		if report := j.compose(*f); report != nil {
			return Diagnosis{Report: *report, Basis: BySuspicion, MayBeAtWork: f.Cause == watchdog.AppStalled && !j.plainlyStill()}
		}
	}
	report := j.compose(detect.Finding{})
	report.Culprits, report.Advice = []int{}, []string{}
	return Diagnosis{Report: *report, Basis: Healthy}
}

func (j *Job) latestVerdict() *Verdict {
	var latest *Verdict
	for _, a := range j.Accounts {
		if a.Verdict != nil && (latest == nil || a.Verdict.At > latest.At) {
			latest = a.Verdict
		}
	}
	return cmp.Or(latest, j.Verdict)
}

func (i *Incident) outranks(v *Verdict) bool {
	bystander := func(rank int) bool { return !slices.Contains(i.Finding.Culprits, rank) }
	// A verdict that no account has, and so has no time, came after they ended.
	return v.At > 0 && i.At > v.At && i.Finding.Cause != v.Report.Cause ||
		v.Report.Cause == watchdog.PeerLost && slices.ContainsFunc(v.Report.Culprits, bystander)
}

// outlived returns the time of a verdict that every rank but its culprits has lived to record, or 0.
func (j *Job) outlived(v *Verdict) time.Duration {
	if v == nil {
		return 0
	}
	for rank := range j.Ranks {
		a := j.Of(rank)
		recorded := a != nil && a.Verdict != nil && a.Verdict.Report.Cause == v.Report.Cause && slices.Equal(a.Verdict.Report.Culprits, v.Report.Culprits)
		if !recorded && !slices.Contains(v.Report.Culprits, rank) {
			return 0
		}
	}
	return v.At
}

// standing returns the warnings that had not cleared, each with its stall's full length. Those
// from before the time that the job outlived get no echo.
func (j *Job) standing(lastEcho, outlived time.Duration) (warnings []Incident) {
	for _, a := range j.Accounts {
		for _, i := range a.State.Incidents {
			echo := lastEcho
			if cmp.Or(i.Cleared, i.At) < outlived {
				echo = 0
			}
			lasted, own := cmp.Or(i.Cleared, a.State.At)-i.At, i.Finder == a.Identity.Rank
			switch {
			case !i.Finding.Warning, a.State.Closed && a.Verdict == nil:
			case i.Cleared != 0 && a.State.At-i.Cleared >= echo, j.recovered(i, echo):
			// Without its finder's word, a warning can stand until it would be a verdict.
			case !own && (j.Of(i.Finder) != nil || i.Finding.Stalled+lasted > a.Identity.Timeout):
			default:
				i.Finding.Stalled += lasted
				if i.Finding.Cause == watchdog.PeerStalled && !i.Finding.Unreachable && j.stopped(i.Finder) {
					i.Finding.Culprits = detect.Union(i.Finding.Culprits, []int{i.Finder})
				}
				warnings = append(warnings, i)
			}
		}
	}
	return warnings
}

// recovered reports whether every rank that a peer-stalled warning names is back since its silence
// began. The finder cannot be relied on to clear the warning, since it may be stopped itself. But if
// it has run beside such a rank for echo without clearing, the rank is still silent.
func (j *Job) recovered(warning Incident, echo time.Duration) bool {
	finder := j.Of(warning.Finder)
	mayBeSilent := func(rank int) bool {
		if !j.backSince(rank, warning.At-warning.Finding.Stalled, echo) {
			return true
		}
		return warning.Cleared == 0 && finder != nil && finder.State.At-max(finder.State.Resumed, j.Of(rank).State.Resumed) >= echo
	}
	return warning.Finding.Cause == watchdog.PeerStalled && !slices.ContainsFunc(warning.Finding.Culprits, mayBeSilent)
}

// backSince reports whether a rank has resumed since a moment, and has then run for at least echo
// and until the job's end.
func (j *Job) backSince(rank int, moment, echo time.Duration) bool {
	a := j.Of(rank)
	if a == nil || a.State.Resumed == 0 {
		return false
	}
	return a.State.Resumed >= moment && a.State.At-a.State.Resumed >= echo && j.current(a)
}

// stopped reports whether a rank has ceased to record, and is silent to a rank that has not.
func (j *Job) stopped(rank int) bool {
	if a := j.Of(rank); a != nil && j.current(a) {
		return false
	}
	silent := func(s Silence) bool { return s.Rank == rank && s.For >= suspicious }
	for i := range j.Accounts {
		if a := &j.Accounts[i]; slices.ContainsFunc(a.State.Silent, silent) && j.current(a) {
			return true
		}
	}
	return false
}

// current reports whether an account goes on until the job's end.
func (j *Job) current(a *Account) bool { return j.end()-a.State.At < leftBehind }

// end returns when the last account ends.
func (j *Job) end() (end time.Duration) {
	for i := range j.Accounts {
		end = max(end, j.Accounts[i].State.At)
	}
	return end
}

// rootCauses has the causes of warnings, each before those that it may bring about.
var rootCauses = []watchdog.Cause{watchdog.GPUStalled, watchdog.LockHeld, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.Unknown, watchdog.AppStalled}

// depth is a cause's place in rootCauses. One from a later release comes last.
func depth(cause watchdog.Cause) int {
	if at := slices.Index(rootCauses, cause); at >= 0 {
		return at
	}
	return len(rootCauses)
}

// gravest returns the earliest warning of a root cause, or nil. It names every rank
// that does not answer, unless the network is cut and each side accuses the other.
func gravest(warnings []Incident) *Incident {
	if len(warnings) == 0 {
		return nil
	}
	root := slices.MinFunc(warnings, func(a, b Incident) int {
		return cmp.Or(depth(a.Finding.Cause)-depth(b.Finding.Cause), cmp.Compare(a.At, b.At))
	})
	for _, other := range warnings {
		if f := &root.Finding; f.Cause == watchdog.PeerStalled && other.Finding.Cause == f.Cause && !f.Unreachable {
			f.Culprits = detect.Union(f.Culprits, other.Finding.Culprits)
		}
	}
	return &root
}

// suspicion returns what a less patient watchdog would have found, or nil.
func (j *Job) suspicion(echo time.Duration) *detect.Finding {
	var silences []Incident
	for _, a := range j.Accounts {
		if a.State.Closed {
			return nil
		}
		probes := map[int]detect.Probe{}
		for _, s := range a.State.Silent {
			// An account that ends before a rank could answer again says nothing about that rank.
			if !j.backSince(s.Rank, a.State.At-echo, echo) {
				probes[s.Rank] = detect.Probe{Silence: s.For}
			}
		}
		findings, _ := detect.NewDetector(suspicious, math.MaxInt64).Observe(a.State.At, detect.Snapshot{Rank: a.Identity.Rank}, probes)
		for _, f := range findings {
			silences = append(silences, Incident{At: a.State.At - f.Stalled, Finding: f})
		}
	}
	switch root := gravest(silences); {
	case root != nil:
		return &root.Finding
	case len(j.Accounts) == j.Ranks && j.Ranks > 0:
		return &detect.Finding{Cause: watchdog.AppStalled}
	}
	return nil
}

// compose holds the inquiry that the job did not. Like that, it has no snapshot of a
// rank that does not answer, but only the last that is known of it.
func (j *Job) compose(f detect.Finding) *watchdog.Report {
	var (
		snapshots []detect.Snapshot
		end       = j.end()
		accused   = map[int]watchdog.Suspect{}
	)
	for _, a := range j.Accounts {
		if j.silenced(f, &a) {
			continue
		}
		s := a.State.Snapshot
		for _, silent := range a.State.Silent {
			if silent.State != nil {
				s.Seen = append(s.Seen, silent.Suspect)
			}
			accused[silent.Rank] = silent.Suspect
		}
		snapshots = append(snapshots, s)
	}
	if f.Cause == watchdog.AppStalled {
		// The accounts end at different times, and Compose wants all to show the stall.
		f.Stalled = j.Accounts[0].Identity.Warn
		if j.plainlyStill() {
			f.Stalled = min(f.Stalled, briefStandstill)
		}
	}
	report := detect.Compose(f, j.Ranks, snapshots)
	if report == nil {
		return nil
	}
	for i := range report.Suspects {
		s := &report.Suspects[i]
		s.Host, s.SlurmNode, s.PID = accused[s.Rank].Host, accused[s.Rank].SlurmNode, accused[s.Rank].PID
		if a := j.Of(s.Rank); a != nil {
			s.Host, s.SlurmNode, s.PID = a.Identity.Host, a.Identity.SlurmNode, a.Identity.PID
			if s.State == nil {
				s.State, s.StateAgeSeconds = &a.State.Snapshot.State, (end - a.State.At).Seconds()
			}
		}
	}
	report.Suspects = slices.DeleteFunc(report.Suspects, func(s watchdog.Suspect) bool { return s.PID == 0 })
	return report
}

// plainlyStill reports whether the job waits, and is neither computing nor an idle service.
func (j *Job) plainlyStill() bool {
	waits, allClosing := false, true
	for _, a := range j.Accounts {
		s := &a.State.Snapshot
		if s.Idle < briefStandstill {
			return false
		}
		waits, allClosing = waits || s.Waiters() > 0, allClosing && s.ClosedAt != ""
	}
	return waits || allClosing
}

// silenced reports whether a finding says that a rank could not have been asked.
func (j *Job) silenced(f detect.Finding, a *Account) bool {
	if f.Cause != watchdog.PeerStalled {
		return false
	}
	culprit := j.Of(f.Culprits[0])
	elsewhere := func(other Account) bool { return other.Identity.Host != a.Identity.Host }
	return slices.Contains(f.Culprits, a.Identity.Rank) ||
		f.Unreachable && culprit != nil && !elsewhere(*culprit) && slices.ContainsFunc(j.Accounts, elsewhere)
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
