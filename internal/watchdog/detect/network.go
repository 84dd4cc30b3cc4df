package detect

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// DescribeRefusal is the evidence on a rank whose address refuses, and whose death nothing has proved.
func DescribeRefusal(self, rank int, refusal string) string {
	return fmt.Sprintf("rank %d cannot reach rank %d (%s), and cannot tell a dead process from a firewall", self, rank, refusal)
}

// explainPartition names the two sides. Each side prints a report of its own, since from
// either the other looks just as it would if its hosts were down.
func (r draft) explainPartition(snapshots []snapshot.Snapshot) {
	var near, far []int
	for rank := range r.Ranks {
		if _, answered := slices.BinarySearchFunc(snapshots, rank, func(s snapshot.Snapshot, rank int) int { return s.Rank - rank }); answered {
			near = append(near, rank)
		} else {
			far = append(far, rank)
		}
	}
	r.Advice = []string{fmt.Sprintf("check the network between %s on this side and %s on the other, and that the other side is up",
		watchdog.NameRanks(near), watchdog.NameRanks(far))}
}
