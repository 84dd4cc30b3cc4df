package detect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// explainLocalFailure replaces the advice on a link that one of its own ends broke. The other
// end saw only that the connection closed, and may have been the first to say so.
func (r draft) explainLocalFailure(snapshots []snapshot.Snapshot) {
	for _, s := range snapshots {
		at := slices.IndexFunc(s.Links, func(l snapshot.Link) bool { return l.FailedLocally() && slices.Contains(r.Culprits, l.Peer) })
		if at < 0 || !slices.Contains(r.Culprits, s.Rank) {
			continue
		}
		r.Rerun, r.Advice = "", []string{fmt.Sprintf("the network is not at fault: a socket call of rank %d failed on its own host (%s); "+
			"look there for a shortage of memory, or for code that closes descriptors or unmaps memory which Sluice owns",
			s.Rank, strings.TrimPrefix(s.Links[at].Failure, snapshot.LocalFailure))}
		return
	}
}
