package engine

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
)

// There are three ways to do a memcpy:
//
//  1. The submitting goroutine does a small copy that is ready to start, with no lock and no event (this file). The
//     goroutine of a series does its small pieces likewise.
//  2. A copy of up to maxLockedBytes that had to wait, or that a peer asked for, runs under the rank's lock (copy.go).
//  3. The copier threads share any other copy, in chunks (package hostcopy).
//
// If anything goes wrong, the functions here report false. The copy is then admitted like any other, and fails there
// with a proper error. Nothing in this file needs the lock.

// maxImmediateBytes is the most that the submitting goroutine copies by itself. Waking a thread takes about as long.
const maxImmediateBytes = 256 << 10

// mayCopyNow reports whether a memcpy between two ranks of the job is small and ready to start.
func (e *Engine) mayCopyNow(ctx context.Context, dstRank, srcRank int32, bytes int64, after []event.ID) bool {
	return bytes <= maxImmediateBytes && !e.verbose && e.Core.SubmitError(int(srcRank), int(dstRank)) == nil &&
		(len(after) == 0 || e.Core.Succeeded(after...)) && ctx.Err() == nil
}

// copyContiguous does a copy between contiguous regions of the very same shape, if their memory is mapped already. The
// regions need not have been checked, since checking them and making layouts would cost a small copy more than all the
// rest.
func (e *Engine) copyContiguous(ctx context.Context, dst, src *region.Region, after []event.ID) (done bool) {
	to, from, n := &dst.Place, &src.Place, dst.ElementBytes
	if n != src.ElementBytes || dst.Class != src.Class || dst.Dims != src.Dims || !to.OnHost() || !from.OnHost() ||
		max(uint32(to.Rank), uint32(from.Rank)) >= uint32(e.Node.Ranks()) {
		return false
	}
	for d := dst.Dims - 1; d >= 0; d-- {
		extent := dst.Shape[d]
		if extent != src.Shape[d] || extent != 1 && (dst.Strides[d] != n || src.Strides[d] != n) {
			return false
		}
		n *= extent
	}
	if !e.mayCopyNow(ctx, to.Rank, from.Rank, n, after) {
		return false
	}
	var d, s mem.Location
	d.Set(to.Rank, &dst.Handle, dst.Offset)
	s.Set(from.Rank, &src.Handle, src.Offset)
	done = e.Space.Move(&d, &s, n)
	if done && e.countsBytes(n) {
		e.countBytes(to.Rank, from.Rank, n, true)
	}
	return done
}

// copyImmediately does any small memcpy, fill or reduction that is ready to start, and maps the memory that it needs.
// It returns an error only for a reduction that has faulted, because a second attempt would apply part of it twice.
func (e *Engine) copyImmediately(ctx context.Context, s *datapath.Spec, after []event.ID) (done bool, _ *fault.Error) {
	dstRank, srcRank := s.Dst.Place.Rank, s.Src.Place.Rank
	if !e.mayCopyNow(ctx, dstRank, srcRank, s.Bytes, after) {
		return false, nil
	}
	var dst, src mem.Location
	contiguous := locate(&dst, &src, s)
	if contiguous {
		done = e.Space.Move(&dst, &src, s.Bytes)
	}
	if done {
		e.countBytes(dstRank, srcRank, s.Bytes, true)
		return true, nil
	}
	entered := e.SpaceUsers.Enter()
	if !entered {
		return false, nil
	}
	defer e.SpaceUsers.Leave()
	var pins datapath.Pins
	if err := e.PinBoth(&pins, s); err != nil {
		return false, nil
	}
	err := e.host.Move(s, &pins, 0, s.Bytes)
	freed := pins.Release(s.Memories())
	switch {
	case err != nil && s.Kernel != 0:
		return false, err
	case err != nil || freed != nil:
		return false, nil
	}
	e.Ledger.Copies.Immediate[memcpyPath(dstRank, srcRank)].Add(1)
	e.countBytes(dstRank, srcRank, s.Bytes, s.Pattern == nil)
	return true, nil
}

// locate sets dst and src to the ends of s, and reports whether s is a contiguous copy, which needs no pins.
func locate(dst, src *mem.Location, s *datapath.Spec) bool {
	dst.Set(s.Dst.Place.Rank, &s.Dst.Handle, s.Dst.Layout.Offset)
	src.Set(s.Src.Place.Rank, &s.Src.Handle, s.Src.Layout.Offset)
	return s.Dst.Layout.Dims == 0 && s.Src.Layout.Dims == 0 && s.Kind() == ledger.Copy
}

// failImmediate returns the failed event of an operation that failed partway through copyImmediately.
func (e *Engine) failImmediate(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	e.Ledger.Copies.Started.Add(1)
	e.Ledger.Copies.Failed.Add(1)
	return e.refuse(kind, tag, err)
}

// CacheMove looks up the memory of a transfer once, if it is a small contiguous copy, so that cached.Move can repeat
// it. Move may report false at any time, and the caller must then Start the transfer.
func (e *Engine) CacheMove(cached *mem.CachedMove, t *Transfer) {
	if len(t.fields) != 1 || e.verbose || e.Ledger.Tracer != nil {
		return
	}
	s := &t.fields[0]
	entered := e.SpaceUsers.Enter()
	if !entered {
		return
	}
	defer e.SpaceUsers.Leave()
	var dst, src mem.Location
	contiguous := locate(&dst, &src, s)
	if !contiguous || s.Bytes > maxImmediateBytes || !e.canMemcpy(s) {
		return
	}
	// Pinning maps the memory.
	var pins datapath.Pins
	if err := cmp.Or(e.PinBoth(&pins, s), pins.Release(s.Memories())); err != nil {
		return
	}
	found := e.Space.CacheMove(cached, &dst, &src, s.Bytes)
	if found && e.countsBytes(s.Bytes) {
		cached.Moved = func() { e.countBytes(s.Dst.Place.Rank, s.Src.Place.Rank, s.Bytes, true) }
	}
}

// EndCachedMoves makes every cached move fail. Call it at a verdict and at Close: the core may refuse copies from then on, and
// cached moves do not ask it.
func (e *Engine) EndCachedMoves() { e.Space.EndCachedMoves() }

// countMoves returns the counts of the contiguous copies, which the Space keeps.
func (e *Engine) countMoves() (byPath [region.Paths]uint64) {
	byPath[region.PathMemcpy], byPath[region.PathMapped] = e.Space.Moves()
	return byPath
}

// countsBytes reports whether countBytes has anything to do.
func (e *Engine) countsBytes(n int64) bool {
	return e.Ledger.Copies.Bytes != nil || e.Ledger.WorthCounting(n)
}

func (e *Engine) countBytes(dstRank, srcRank int32, n int64, isTraffic bool) {
	if counts := e.Ledger.Copies.Bytes; counts != nil {
		counts[memcpyPath(dstRank, srcRank)].Add(uint64(n))
	}
	if isTraffic && e.Ledger.WorthCounting(n) {
		e.Ledger.Traffic.Add(int(srcRank), int(dstRank), n)
	}
}
