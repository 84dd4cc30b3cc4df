package recorder

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/observe/journal"
)

// pendingOperations is how many operations of each kind of wait a state describes.
const pendingOperations = 4

// Account returns the rank's identity, state and verdict. It reads the whole ledger.
func (r *Recorder) Account() journal.Account {
	r.mu.Lock()
	a, seen, ending := journal.Account{Identity: r.config.Identity, Verdict: r.verdict}, r.seen, r.ending
	now := r.now()
	a.State = journal.State{At: now, Resumed: r.resumedBy(now), Still: r.still, Silent: r.silent, Incidents: slices.Clone(r.incidents), Closed: r.closed}
	r.mu.Unlock()
	if r.survey(&a.State, seen); ending {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.final = cmp.Or(r.final, new(a.State))
		a.State, a.State.Closed = *r.final, r.closed
	}
	return a
}

// survey adds what the ledger and the pool show now to what the watchdog has seen.
func (r *Recorder) survey(state *journal.State, seen snapshot.Snapshot) {
	var culprits []int
	for _, i := range state.Incidents {
		if i.Cleared == 0 {
			culprits = append(culprits, i.Finding.Culprits...)
		}
	}
	book := r.config.Ledger
	s := book.Snapshot()
	if s.Pool, s.GPUs, s.ClosedAt = r.config.Pool.Snapshot(), seen.GPUs, seen.ClosedAt; s.Progress == seen.Progress {
		s.Still, s.Idle = seen.Still, seen.Idle
	}
	book.DescribePending(&s, pendingOperations, culprits)
	s.Links = slices.DeleteFunc(s.Links, func(l snapshot.Link) bool { return !l.Awaited && l.Failure == "" })
	pool := r.config.Pool.Stats()
	state.Snapshot, state.Failed, state.Paths = s, book.Copies.Failed.Load(), map[string]uint64{}
	state.Buffers, state.PeakBuffers, state.BufferWaits = pool.InUse, pool.Peak, pool.Waits
	_, _, byPath := book.Copies.Load()
	for code, copies := range byPath {
		if copies > 0 {
			state.Paths[r.config.PathName(uint8(code))] = copies
		}
	}
	book.Traffic.Each(func(src, dst int, bytes uint64) {
		state.Traffic = append(state.Traffic, journal.Flow{Src: src, Dst: dst, Bytes: bytes})
	})
}
