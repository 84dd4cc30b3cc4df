package detect

import (
	"fmt"
	"slices"
	"strings"
)

// LocalFailure opens the Failure of a Link whose own end failed, as for want of memory.
const LocalFailure = "a call failed on its own host: "

// FailedLocally reports whether the link broke for a reason that lies at this end.
func (l Link) FailedLocally() bool { return strings.HasPrefix(l.Failure, LocalFailure) }

// explainLocalFailure replaces the advice on a link that one of its own ends broke. The other
// end saw only that the connection closed, and may have been the first to say so.
func (r draft) explainLocalFailure(snapshots []Snapshot) {
	for _, s := range snapshots {
		at := slices.IndexFunc(s.Links, func(l Link) bool { return l.FailedLocally() && slices.Contains(r.Culprits, l.Peer) })
		if at < 0 || !slices.Contains(r.Culprits, s.Rank) {
			continue
		}
		r.Rerun, r.Advice = "", []string{fmt.Sprintf("the network is not at fault: a socket call of rank %d failed on its own host (%s); "+
			"look there for a shortage of memory, or for code that closes descriptors or unmaps memory which Sluice owns",
			s.Rank, strings.TrimPrefix(s.Links[at].Failure, LocalFailure))}
		return
	}
}
