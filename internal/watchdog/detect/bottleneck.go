package detect

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
)

// bottleneckWindow is how long a rank must have been busy before its pool is judged.
const bottleneckWindow = 2 * time.Second

// A Bottleneck finds a pool that works, but is too small for its rank's GPUs.
//
// With reclaiming on, host data never waits for a buffer, so only GPUs can be held
// up. They are not if each has a full pipeline, however long the queue behind it:
// unless buffers that they have filled are taken back and must be filled again.
type Bottleneck struct {
	// Ranks is the size of the job, GPUs those of this rank, and Depth how many buffers
	// keep one of them busy.
	Ranks, GPUs, Depth int

	last, opening snapshot.Pool
	lastSeen      time.Duration
	// busy and lost are the time in this window in which buffers were changing hands,
	// and that part of it in which a flow was waiting for one.
	busy, lost time.Duration
}

// Observe takes a sample of the pool, and returns a line of advice or "".
func (b *Bottleneck) Observe(now time.Duration, rank int, pool snapshot.Pool) string {
	if pool.Grants != b.last.Grants {
		if b.busy += now - b.lastSeen; pool.Waiting > 0 {
			b.lost += now - b.lastSeen
		}
	}
	if b.last, b.lastSeen = pool, now; b.busy < bottleneckWindow {
		return ""
	}
	busy, lost, grants, reclaims := b.busy, b.lost, pool.Grants-b.opening.Grants, pool.Reclaims-b.opening.Reclaims
	b.busy, b.lost, b.opening = 0, 0, pool
	// Every flow then has a full pipeline, and one buffer is never lent to a GPU.
	enough := b.Depth*(b.Ranks-1) + 1
	if !pool.Reclaim || pool.Count >= enough || lost < busy/4 || pool.Count >= b.Depth*b.GPUs && reclaims < grants/4 {
		return ""
	}
	return fmt.Sprintf("rank %d's copies waited for an output buffer for %.1fs of %.1fs; -gex:obcount %d would end that, for %s per rank",
		rank, lost.Seconds(), busy.Seconds(), enough, format.Bytes(int64(enough)*pool.BufferBytes))
}
