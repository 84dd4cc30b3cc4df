package netbuf

import (
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// Stats describes a rank's output buffers.
type Stats struct {
	// Count and BufferBytes are -gex:obcount and -gex:obsize.
	Count       int
	BufferBytes int64
	// InUse is how many of those buffers are held now, and Peak the most that
	// ever were. Neither counts the one reserve buffer for GPUs.
	InUse, Peak int
	// Waits counts the times a flow had to wait for a buffer, and Reclaims the
	// times buffers were taken back from a flow behind a full link.
	Waits, Reclaims uint64
}

// gauges can be read without the pool's lock.
type gauges struct {
	peak, waiting           atomic.Int64
	grants, waits, reclaims atomic.Uint64
}

// Stats is safe for concurrent use, also after Close.
func (p *Pool) Stats() Stats {
	return Stats{
		Count: p.count, BufferBytes: int64(len(p.buffers[0].Bytes)),
		InUse: len(p.holders()), Peak: int(p.gauges.peak.Load()),
		Waits: p.gauges.waits.Load(), Reclaims: p.gauges.reclaims.Load(),
	}
}

// Snapshot is safe for concurrent use.
func (p *Pool) Snapshot() snapshot.Pool {
	s := snapshot.Pool{
		Count: p.count, BufferBytes: int64(len(p.buffers[0].Bytes)), Reclaim: p.reclaim,
		Waiting: int(p.gauges.waiting.Load()), Grants: p.gauges.grants.Load(), Reclaims: p.gauges.reclaims.Load(),
	}
	if s.Waiting > 0 {
		s.Holders = slices.Compact(slices.Sorted(slices.Values(p.holders())))
	}
	return s
}

func (p *Pool) holders() []int {
	var peers []int
	for i := range p.count {
		if holder := p.buffers[i].holder.Load(); holder != 0 {
			peers = append(peers, int(holder-1))
		}
	}
	return peers
}
