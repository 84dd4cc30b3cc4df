package detect

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// explainPools names every starved rank, and the count that cures them all.
func (r draft) explainPools(snapshots []snapshot.Snapshot) {
	var worst snapshot.Pool
	var pools []string
	for _, s := range snapshots {
		if !starved(s) {
			continue
		}
		if !slices.Contains(r.Culprits, s.Rank) {
			r.Culprits = append(r.Culprits, s.Rank)
		}
		pools = append(pools, describePool(s))
		worst.Count = max(worst.Count, s.Pool.Count)
		worst.BufferBytes = max(worst.BufferBytes, s.Pool.BufferBytes)
		worst.Reclaim = worst.Reclaim || s.Pool.Reclaim
	}
	slices.Sort(r.Culprits)
	if len(pools) > shownPools {
		// A long list of culprits already takes much of the screen.
		pools = []string{pools[0], fmt.Sprintf("%d ranks are starved in this way", len(pools))}
	}
	r.Evidence = append(r.Evidence, pools...)

	// A rank has one flow to each other rank, and a flow keeps one buffer.
	count := max(r.Ranks-1, worst.Count+1)
	r.Rerun = "-gex:obcount " + strconv.Itoa(count)
	r.Advice = []string{fmt.Sprintf("%d buffers are enough for any traffic among %d ranks, and cost %s per rank",
		count, r.Ranks, format.Bytes(int64(count)*worst.BufferBytes))}
	if !worst.Reclaim {
		r.Advice = append(r.Advice, "reclaiming would also cure it, at any count and no cost: drop -gex:reclaim 0")
	}
}

func describePool(s snapshot.Snapshot) string {
	held := fmt.Sprintf("all %d are held by flows that never give them back", s.Pool.Count)
	if s.Pool.Count == 1 {
		held = "its only one is held by a flow that never gives it back"
	}
	return fmt.Sprintf("rank %d waits for an output buffer: %s (to %s)", s.Rank, held, watchdog.NameRanks(s.Pool.Holders))
}
