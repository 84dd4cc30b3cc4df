package journal

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// staleAfter is how long before the job's end an account must end to show that its rank has
// stopped: a suspicious silence, and the time between two updates of a journal.
const staleAfter = suspiciousSilence + WriteInterval

// outlived returns the time of a verdict that every rank but its culprits has lived to record, or 0.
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

// standing returns the warnings that had not cleared, each with its stall's full length. Those
// from before the time that the job outlived get no echo.
func (r diagnoser) activeWarnings(fullGrace, survivedAt time.Duration) (warnings []Incident) {
	for _, a := range r.RankRecords {
		for _, i := range a.State.Incidents {
			grace := fullGrace
			if cmp.Or(i.Cleared, i.At) < survivedAt {
				grace = 0
			}
			lasted, own := cmp.Or(i.Cleared, a.State.At)-i.At, i.Finder == a.Identity.Rank
			switch {
			case !i.Finding.Warning, a.State.Closed && a.Verdict == nil:
			case i.Cleared != 0 && a.State.At-i.Cleared >= grace, r.recovered(i, grace):
			// Without its finder's word, a warning can stand until it would be a verdict.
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

// recovered reports whether every rank that a peer-stalled warning names is back since its silence
// began. The finder cannot be relied on to clear the warning, since it may be stopped itself. But if
// it has run beside such a rank for echo without clearing, the rank is still silent.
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

// resumedSince reports whether a rank has resumed since a moment, and has then run for at least echo
// and until the job's end.
func (r diagnoser) resumedSince(rank int, since, grace time.Duration) bool {
	a := r.Of(rank)
	if a == nil || a.State.Resumed == 0 {
		return false
	}
	return a.State.Resumed >= since && a.State.At-a.State.Resumed >= grace && r.isCurrent(a)
}

// stopped reports whether a rank has ceased to record, and is silent to a rank that has not.
func (r diagnoser) stopped(rank int) bool {
	if a := r.Of(rank); a != nil && r.isCurrent(a) {
		return false
	}
	silent := func(s snapshot.Silence) bool { return s.Rank == rank && s.For >= suspiciousSilence }
	for i := range r.RankRecords {
		if a := &r.RankRecords[i]; slices.ContainsFunc(a.State.Silent, silent) && r.isCurrent(a) {
			return true
		}
	}
	return false
}

// current reports whether an account goes on until the job's end.
func (r diagnoser) isCurrent(a *RankRecord) bool { return r.end-a.State.At < staleAfter }

// rootCauses has the causes of warnings, each before those that it may bring about.
var rootCauses = []watchdog.Cause{watchdog.GPUStalled, watchdog.LockHeld, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.Unknown, watchdog.AppStalled}

// depth is a cause's place in rootCauses. One from a later release comes last.
func causeOrder(cause watchdog.Cause) int {
	if at := slices.Index(rootCauses, cause); at >= 0 {
		return at
	}
	return len(rootCauses)
}

// gravest returns the earliest warning of a root cause, or nil. It names every rank
// that does not answer, unless the network is cut and each side accuses the other.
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
