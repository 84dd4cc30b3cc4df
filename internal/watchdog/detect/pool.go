package detect

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// starved reports whether flows wait for buffers that nothing will give back. With reclaiming on,
// the buffers that a GPU is filling do come back, and so do those that a lane's thread holds.
func starved(s snapshot.Snapshot) bool {
	return s.Pool.Waiting > 0 && (!s.Pool.Reclaim || !s.GPU.Pending) && !slices.ContainsFunc(s.Links, snapshot.Link.Working)
}

// explainPools names every starved rank, and the count that cures them all.
func (r draft) explainPools() {
	var worst snapshot.Pool
	var pools []string
	for _, s := range r.snapshots {
		if !starved(s) {
			continue
		}
		pools = append(pools, describePool(s))
		worst.Count = max(worst.Count, s.Pool.Count)
		worst.BufferBytes = max(worst.BufferBytes, s.Pool.BufferBytes)
		worst.Reclaim = worst.Reclaim || s.Pool.Reclaim
	}
	r.blame(r.ranksWhere(starved)...)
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

// bottleneckWindow is how long a rank must have been busy before its pool is judged.
const bottleneckWindow = 2 * time.Second

// A Bottleneck finds a pool that works, but is too small for its rank's GPUs.
//
// With reclaiming on, host data never waits for a buffer, so only GPUs can be slowed down. A GPU that has Depth buffers
// runs at full speed, however many flows wait, unless the buffers that it has filled are reclaimed and must be filled
// again.
type Bottleneck struct {
	// Ranks is the size of the job, GPUs is how many this rank has, and Depth is how many buffers keep one GPU busy.
	Ranks, GPUs, Depth int

	last, atWindowStart snapshot.Pool
	lastAt              time.Duration
	// busy is the time in this window in which buffers were handed out, and waited is the part of it
	// in which a flow was waiting for one.
	busy, waited time.Duration
}

// Observe takes a sample of the pool and the links, and returns a line of advice or "".
func (b *Bottleneck) Observe(now time.Duration, rank int, pool snapshot.Pool, links []snapshot.Link) string {
	if pool.Grants != b.last.Grants {
		b.busy += now - b.lastAt
		if pool.Waiting > 0 {
			b.waited += now - b.lastAt
		}
	}
	b.last, b.lastAt = pool, now
	if b.busy < bottleneckWindow {
		return ""
	}
	busy, waited := b.busy, b.waited
	grants, reclaims := pool.Grants-b.atWindowStart.Grants, pool.Reclaims-b.atWindowStart.Reclaims
	b.busy, b.waited, b.atWindowStart = 0, 0, pool
	// With this many buffers, every flow has a full pipeline, and one is left that GPUs never get.
	enough := b.Depth*(b.Ranks-1+extraFlows(links)) + 1
	if !pool.Reclaim || pool.Count >= enough || waited < busy/4 || pool.Count >= b.Depth*b.GPUs && reclaims < grants/4 {
		return ""
	}
	return fmt.Sprintf("rank %d's copies waited for an output buffer for %.1fs of %.1fs; -gex:obcount %d would end that, for %s per rank",
		rank, waited.Seconds(), busy.Seconds(), enough, format.Bytes(int64(enough)*pool.BufferBytes))
}

// extraFlows counts the bulk lanes on which a rank sends, beyond one for each peer.
func extraFlows(links []snapshot.Link) (extra int) {
	for _, link := range links {
		owned := 0
		for _, lane := range link.Lanes {
			if lane.Number.Owned() {
				owned++
			}
		}
		extra += max(owned-1, 0)
	}
	return extra
}
