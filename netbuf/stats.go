package netbuf

import (
	"slices"
	"sync/atomic"
)

// Stats describes a pool's buffers.
type Stats struct {
	// Count and BufferBytes are -gex:obcount and -gex:obsize.
	Count       int
	BufferBytes int64
	// InUse is how many of those buffers are held now, and Peak the most that ever were. Neither counts the reserve
	// buffer.
	InUse, Peak int
	// Waits counts the times a flow had to wait for a buffer, and Reclaims the times buffers were taken back from a
	// flow whose link was full.
	Waits, Reclaims uint64
}

// Activity shows whether a pool is starved: flows wait, and Grants does not grow.
type Activity struct {
	// Waiting is how many flows wait for a buffer now.
	Waiting int
	// Holders lists in order the peers whose flows hold buffers. It is nil unless a flow waits.
	Holders []int
	// Grants counts the buffers handed out so far. Reclaims is as in [Stats].
	Grants, Reclaims uint64
}

// gauges can be read without the lock of the pool's owner.
type gauges struct {
	peak, waiting           atomic.Int64
	grants, waits, reclaims atomic.Uint64
}

// Stats is safe for concurrent use. It reads every buffer.
func (p *Pool) Stats() Stats {
	return Stats{
		Count: p.count, BufferBytes: int64(len(p.buffers[0].Bytes)),
		InUse: len(p.holders()), Peak: int(p.gauges.peak.Load()),
		Waits: p.gauges.waits.Load(), Reclaims: p.gauges.reclaims.Load(),
	}
}

// Activity is safe for concurrent use. It costs a few loads unless a flow waits.
func (p *Pool) Activity() Activity {
	a := Activity{Waiting: int(p.gauges.waiting.Load()), Grants: p.gauges.grants.Load(), Reclaims: p.gauges.reclaims.Load()}
	if a.Waiting > 0 {
		a.Holders = slices.Compact(slices.Sorted(slices.Values(p.holders())))
	}
	return a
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
