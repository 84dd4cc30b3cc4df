package journal

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// If a rank's record ends at least staleAfter before the last record does, that rank is taken to have stopped.
const staleAfter = suspiciousSilence + WriteInterval

// survivedAt returns the time of a verdict if every rank except its culprits lived to record it, and otherwise 0.
func (r diagnoser) survivedAt(v *Verdict) time.Duration {
	if v == nil {
		return 0
	}
	for rank := range r.Ranks {
		a := r.Of(rank)
		recorded := a != nil && a.Verdict != nil && snapshot.SameVerdict(a.Verdict.Report, v.Report)
		if !recorded && !slices.Contains(v.Report.Culprits, rank) {
			return 0
		}
	}
	return v.At
}

// activeWarnings returns the warnings that had not cleared, each with the full length of its stall. A warning from
// before survivedAt gets no grace period, because the job was evidently not being killed then.
func (r diagnoser) activeWarnings(fullGrace, survivedAt time.Duration) (warnings []Incident) {
	for _, a := range r.RankRecords {
		for _, i := range a.State.Incidents {
			grace := fullGrace
			if cmp.Or(i.Cleared, i.At) < survivedAt {
				grace = 0
			}
			lasted := cmp.Or(i.Cleared, a.State.At) - i.At
			own := i.Finder == a.Identity.Rank
			switch {
			case !i.Finding.Warning, a.State.Closed && a.Verdict == nil:
			case i.Cleared != 0 && a.State.At-i.Cleared >= grace, r.recovered(i, grace):
			// A warning that another rank printed counts only if that rank's own record is missing, and only until the
			// warning would have become a verdict.
			case !own && (r.Of(i.Finder) != nil || i.Finding.Stalled+lasted > a.Identity.Timeout):
			default:
				i.Finding.Stalled += lasted
				if i.Finding.Cause == watchdog.PeerStalled && !i.Finding.Unreachable && r.stopped(i.Finder) {
					i.Finding.Culprits = snapshot.Union(i.Finding.Culprits, []int{i.Finder})
				}
				warnings = append(warnings, i)
			}
		}
	}
	return warnings
}

// recovered reports whether every rank that a peer-stalled warning names has resumed since its silence began. That is
// needed because the finder, the rank that printed the warning, may be stopped itself, and so unable to clear it. But
// if the finder and such a rank have both run for the grace period and the warning has not cleared, the rank is still
// silent.
func (r diagnoser) recovered(warning Incident, grace time.Duration) bool {
	finder := r.Of(warning.Finder)
	mayBeSilent := func(rank int) bool {
		if !r.resumedSince(rank, warning.At-warning.Finding.Stalled, grace) {
			return true
		}
		return warning.Cleared == 0 && finder != nil && finder.State.At-max(finder.State.Resumed, r.Of(rank).State.Resumed) >= grace
	}
	return warning.Finding.Cause == watchdog.PeerStalled && !slices.ContainsFunc(warning.Finding.Culprits, mayBeSilent)
}

// resumedSince reports whether a rank resumed at or after a time, and then ran both for the grace period and until the
// job's end.
func (r diagnoser) resumedSince(rank int, since, grace time.Duration) bool {
	a := r.Of(rank)
	if a == nil || a.State.Resumed == 0 {
		return false
	}
	return a.State.Resumed >= since && a.State.At-a.State.Resumed >= grace && r.isCurrent(a)
}

// stopped reports whether a rank has stopped recording, and does not answer some rank that still records.
func (r diagnoser) stopped(rank int) bool {
	if a := r.Of(rank); a != nil && r.isCurrent(a) {
		return false
	}
	silent := func(s snapshot.Silence) bool { return s.Rank == rank && s.For >= suspiciousSilence }
	return slices.ContainsFunc(r.RankRecords, func(a RankRecord) bool { return slices.ContainsFunc(a.State.Silent, silent) && r.isCurrent(&a) })
}

// isCurrent reports whether a record continues until the job's end.
func (r diagnoser) isCurrent(a *RankRecord) bool { return r.end-a.State.At < staleAfter }

// rootCauses lists the causes of warnings. Each comes before the causes that it can lead to.
var rootCauses = []watchdog.Cause{
	watchdog.GPUStalled, watchdog.LockHeld, watchdog.PeerStalled, watchdog.LinkFailed, watchdog.LinkStalled, watchdog.Unknown, watchdog.AppStalled,
}

// causeOrder returns a cause's index in rootCauses. A cause from a later release comes last.
func causeOrder(cause watchdog.Cause) int {
	if at := slices.Index(rootCauses, cause); at >= 0 {
		return at
	}
	return len(rootCauses)
}

// rootWarning returns the earliest warning of the most fundamental cause, or nil. For peer-stalled it merges the
// culprits of all such warnings, unless the network is partitioned, in which case each side blames the other.
func rootWarning(warnings []Incident) *Incident {
	if len(warnings) == 0 {
		return nil
	}
	root := slices.MinFunc(warnings, func(a, b Incident) int {
		return cmp.Or(causeOrder(a.Finding.Cause)-causeOrder(b.Finding.Cause), cmp.Compare(a.At, b.At))
	})
	for _, other := range warnings {
		if f := &root.Finding; f.Cause == watchdog.PeerStalled && other.Finding.Cause == f.Cause && !f.Unreachable {
			f.Culprits = snapshot.Union(f.Culprits, other.Finding.Culprits)
		}
	}
	return &root
}
