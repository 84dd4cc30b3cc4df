package journal

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// leftBehind is how long before the job's end an account must end to show that its rank has
// stopped: a suspicious silence, and the time between two updates of a journal.
const leftBehind = suspicious + WriteInterval

// outlived returns the time of a verdict that every rank but its culprits has lived to record, or 0.
func (r review) outlived(v *Verdict) time.Duration {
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
func (r review) standing(lastEcho, outlived time.Duration) (warnings []Incident) {
	for _, a := range r.Accounts {
		for _, i := range a.State.Incidents {
			echo := lastEcho
			if cmp.Or(i.Cleared, i.At) < outlived {
				echo = 0
			}
			lasted, own := cmp.Or(i.Cleared, a.State.At)-i.At, i.Finder == a.Identity.Rank
			switch {
			case !i.Finding.Warning, a.State.Closed && a.Verdict == nil:
			case i.Cleared != 0 && a.State.At-i.Cleared >= echo, r.recovered(i, echo):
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
func (r review) recovered(warning Incident, echo time.Duration) bool {
	finder := r.Of(warning.Finder)
	mayBeSilent := func(rank int) bool {
		if !r.backSince(rank, warning.At-warning.Finding.Stalled, echo) {
			return true
		}
		return warning.Cleared == 0 && finder != nil && finder.State.At-max(finder.State.Resumed, r.Of(rank).State.Resumed) >= echo
	}
	return warning.Finding.Cause == watchdog.PeerStalled && !slices.ContainsFunc(warning.Finding.Culprits, mayBeSilent)
}

// backSince reports whether a rank has resumed since a moment, and has then run for at least echo
// and until the job's end.
func (r review) backSince(rank int, moment, echo time.Duration) bool {
	a := r.Of(rank)
	if a == nil || a.State.Resumed == 0 {
		return false
	}
	return a.State.Resumed >= moment && a.State.At-a.State.Resumed >= echo && r.current(a)
}

// stopped reports whether a rank has ceased to record, and is silent to a rank that has not.
func (r review) stopped(rank int) bool {
	if a := r.Of(rank); a != nil && r.current(a) {
		return false
	}
	silent := func(s snapshot.Silence) bool { return s.Rank == rank && s.For >= suspicious }
	for i := range r.Accounts {
		if a := &r.Accounts[i]; slices.ContainsFunc(a.State.Silent, silent) && r.current(a) {
			return true
		}
	}
	return false
}

// current reports whether an account goes on until the job's end.
func (r review) current(a *Account) bool { return r.end-a.State.At < leftBehind }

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
			f.Culprits = snapshot.Union(f.Culprits, other.Finding.Culprits)
		}
	}
	return &root
}
