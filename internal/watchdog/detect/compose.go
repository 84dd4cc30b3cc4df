package detect

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

const (
	// reportVersion is the format of a report's JSON.
	reportVersion = 1

	keptOperations = 20
	keptSuspects   = 4
	shownPools     = 3
)

// Causes has every cause that a verdict may name.
var Causes = []watchdog.Cause{
	watchdog.OBCount, watchdog.PeerLost, watchdog.PeerStalled, watchdog.LinkStalled, watchdog.LinkFailed, watchdog.Deadlock,
	watchdog.CollectiveMismatch, watchdog.AppStalled, watchdog.GPULost, watchdog.GPUError, watchdog.GPUStalled, watchdog.FDLimit,
	watchdog.LockHeld, watchdog.Aborted, watchdog.Unknown,
}

// A draft is a report that is being composed, and the snapshots for it in the order of their ranks.
type draft struct {
	*watchdog.Report
	snapshots []snapshot.Snapshot
}

func (r draft) blame(ranks ...int) { r.Culprits = snapshot.Union(r.Culprits, ranks) }

func (r draft) ranksWhere(holds func(snapshot.Snapshot) bool) (ranks []int) {
	for _, s := range r.snapshots {
		if holds(s) {
			ranks = append(ranks, s.Rank)
		}
	}
	return ranks
}

// Compose makes the report for a finding in a job of the given size, from the snapshots of the ranks that answered. It
// returns nil if they show that the finding no longer holds.
func Compose(f snapshot.Finding, ranks int, snapshots []snapshot.Snapshot) *watchdog.Report {
	if f.Cause == watchdog.OBCount && !slices.ContainsFunc(snapshots, starved) {
		return nil
	}
	snapshots = slices.SortedFunc(slices.Values(snapshots), func(a, b snapshot.Snapshot) int { return a.Rank - b.Rank })
	r := draft{snapshots: snapshots, Report: &watchdog.Report{
		Version: reportVersion, Cause: f.Cause, Culprits: slices.Clone(f.Culprits),
		Ranks: ranks, Answered: len(snapshots), StalledSeconds: f.Stalled.Seconds(),
		Evidence: []string{},
	}}
	if f.Evidence != "" {
		r.Evidence = append(r.Evidence, f.Evidence)
	}
	for _, s := range snapshots {
		r.Started += s.Started
		r.Completed += s.Completed
		r.Evidence = append(r.Evidence, s.Evidence...)
	}
	r.Backlog = mergeBacklogs(snapshots)
	who := watchdog.NameRanks(r.Culprits)
	switch f.Cause {
	case watchdog.OBCount:
		r.explainPools()
	case watchdog.PeerLost:
		r.showLastCalls()
		r.Advice = []string{"look for the reason in the output of " + who + " and, if it was killed, in its host's kernel log"}
	case watchdog.PeerStalled:
		r.showLastCalls()
		verb := " is"
		if len(r.Culprits) > 1 {
			verb = " are"
		}
		r.Advice = []string{"check whether " + who + verb + " stopped, swapping or cut off; if such pauses are expected, raise -wd:timeout"}
		if f.Unreachable {
			r.explainPartition()
		}
	case watchdog.Aborted:
		r.Reason = f.Reason
		r.Advice = []string{}
	case watchdog.LockHeld:
		r.Advice = []string{"a copy may be stuck in a page fault on attached memory, as on a file server that hangs; " +
			"otherwise suspect a bug in Sluice, and keep the output of sluice status -stacks " + strconv.Itoa(r.Culprits[0])}
	case watchdog.FDLimit:
		r.Advice = []string{fmt.Sprintf("raise ulimit -n, or look for a leak; among %d ranks, Sluice needs at most %d descriptors", ranks, descriptorsFor(ranks))}
	case watchdog.LinkStalled, watchdog.LinkFailed:
		r.Advice = []string{"check the network between " + who}
		if f.Cause == watchdog.LinkFailed {
			r.explainLinkFailure()
		}
	case watchdog.GPULost, watchdog.GPUError, watchdog.GPUStalled:
		r.explainGPU(f)
	case watchdog.Deadlock:
		if !r.explainCycle(f) {
			return nil
		}
	case watchdog.CollectiveMismatch:
		r.explainMismatch(f.Group)
	case watchdog.AppStalled:
		if !r.explainStandstill(f) {
			return nil
		}
	}
	if r.Cause == watchdog.Unknown {
		r.Advice = append(r.Advice, "the evidence fits no known cause; -wd:action freeze holds the ranks for a debugger")
	}
	if r.Stuck == nil {
		r.Stuck = r.mostAffected()
	}
	for _, rank := range first(r.Culprits, keptSuspects) {
		r.Suspects = append(r.Suspects, lastSeen(rank, snapshots))
	}
	return r.Report
}

// descriptorsFor returns the most file descriptors that a rank needs. Each peer takes four: the link, its mapped memory
// and a watchdog connection each way. The rest are for listening. Bulk lanes take up to an eighth of the limit.
func descriptorsFor(ranks int) int { return ((4*ranks+128)*8 + 6) / 7 }

// lastSeen returns the state that a rank has sent itself, or else the latest that another rank has of it.
func lastSeen(rank int, snapshots []snapshot.Snapshot) watchdog.Suspect {
	latest := watchdog.Suspect{Rank: rank}
	for _, s := range snapshots {
		if s.Rank == rank {
			return watchdog.Suspect{Rank: rank, State: &s.State}
		}
		for _, seen := range s.Seen {
			if seen.Rank == rank && (latest.State == nil || seen.StateAgeSeconds < latest.StateAgeSeconds) {
				latest = seen
			}
		}
	}
	return latest
}

func mergeBacklogs(snapshots []snapshot.Snapshot) (merged []watchdog.Backlog) {
	for _, s := range snapshots {
		for _, b := range s.Backlog {
			at := slices.IndexFunc(merged, func(m watchdog.Backlog) bool { return m.Kind == b.Kind && m.Wait == b.Wait })
			if at < 0 {
				at = len(merged)
				merged = append(merged, watchdog.Backlog{Kind: b.Kind, Wait: b.Wait})
			}
			m := &merged[at]
			m.Count += b.Count
			m.Ranks, m.Peers = append(m.Ranks, s.Rank), snapshot.Union(m.Peers, b.Peers)
		}
	}
	slices.SortFunc(merged, MostCommonFirst)
	return merged
}

// MostCommonFirst compares backlogs in the order in which reports list them.
func MostCommonFirst(a, b watchdog.Backlog) int {
	return cmp.Or(b.Count-a.Count, cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Wait, b.Wait))
}

func (r draft) allPending() (pending []watchdog.Operation) {
	for _, s := range r.snapshots {
		pending = append(pending, s.Pending...)
	}
	return pending
}

func oldestFirst(a, b watchdog.Operation) int {
	return cmp.Or(cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Number, b.Number))
}

// mostAffected picks the operations that the cause holds up most directly.
func (r draft) mostAffected() []watchdog.Operation {
	pending := r.allPending()
	slices.SortStableFunc(pending, func(a, b watchdog.Operation) int { return cmp.Or(r.distance(a)-r.distance(b), oldestFirst(a, b)) })
	return distinct(slices.DeleteFunc(pending, func(op watchdog.Operation) bool { return r.distance(op) == unrelated }))
}

// distinct returns the first few operations. An operation that is pending on two ranks is listed once.
func distinct(pending []watchdog.Operation) []watchdog.Operation {
	stuck := []watchdog.Operation{}
	for _, op := range pending {
		if len(stuck) == keptOperations {
			break
		}
		if !slices.ContainsFunc(stuck, func(o watchdog.Operation) bool { return snapshot.RefOf(o) == snapshot.RefOf(op) }) {
			stuck = append(stuck, op)
		}
	}
	return stuck
}

// unrelated is the distance of an operation that is unfinished, but perhaps not because of the cause.
const unrelated = 3

// distance says how indirectly the cause holds an operation up.
func (r draft) distance(op watchdog.Operation) int {
	involved := snapshot.Needs(op, r.Culprits...)
	if snapshot.IsLinkFault(r.Cause) {
		// The two ranks' operations with other ranks do not cross this link.
		joins := func(a, b int) bool { return a != b && slices.Contains(r.Culprits, a) && slices.Contains(r.Culprits, b) }
		involved = joins(op.Rank, op.Peer) || op.Copy != nil && joins(op.Copy.Src.Rank, op.Copy.Dst.Rank) ||
			op.Counter != nil && slices.ContainsFunc(op.Counter.Feeders, func(f watchdog.Feeder) bool { return joins(op.Rank, f.Rank) })
	}
	switch {
	case r.Cause == watchdog.OBCount && op.Wait == watchdog.WaitBuffer, r.Cause == watchdog.CollectiveMismatch && op.Group == r.Group:
		return 0
	case r.Cause == watchdog.OBCount || r.Cause == watchdog.CollectiveMismatch || !involved:
		return unrelated
	case op.Copy == nil && op.Task == nil || op.Wait == watchdog.WaitPrecondition:
		return 2
	case op.Wait == watchdog.WaitPeer:
		return 1
	}
	return 0
}

func first[T any](items []T, n int) []T { return items[:min(len(items), n)] }
