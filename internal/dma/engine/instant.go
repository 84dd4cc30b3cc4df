package engine

import (
	"context"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/mem"
)

// A small copy between ends that this rank can address is done by its caller, with no lock
// and no event. On any trouble these functions report false, and the ordinary way then finds
// the same trouble and names it. Only a reduction that has faulted returns its error, since the
// ordinary way would apply part of it a second time.

// instantBytes is the most that the caller moves by itself. Waking a thread takes about as long.
const instantBytes = 256 << 10

// mayMove reports whether a copy between two ranks of the job may be done at once.
func (e *Engine) mayMove(ctx context.Context, dstRank, srcRank int32, bytes int64, after []event.ID) bool {
	return bytes <= instantBytes && !e.verbose && e.core.SubmitError(int(srcRank), int(dstRank)) == nil &&
		(len(after) == 0 || e.core.Succeeded(after...)) && ctx.Err() == nil
}

// copyUnplanned takes regions that are contiguous and have the very same shape. Planning
// would cost a small copy more than all the rest does.
func (e *Engine) copyUnplanned(ctx context.Context, dst, src *region.Region, after []event.ID) bool {
	to, from, n := &dst.Place, &src.Place, dst.ElementBytes
	if n != src.ElementBytes || dst.Class != src.Class || dst.Dims != src.Dims || to.GPU != region.Host || from.GPU != region.Host ||
		max(uint32(to.Rank), uint32(from.Rank)) >= uint32(e.node.Ranks()) || e.ledger.Tracer != nil {
		return false
	}
	for d := dst.Dims - 1; d >= 0; d-- {
		extent := dst.Shape[d]
		if extent != src.Shape[d] || extent != 1 && (dst.Strides[d] != n || src.Strides[d] != n) {
			return false
		}
		n *= extent
	}
	var d, s mem.Location
	d.Set(to.Rank, &dst.Handle, dst.Offset)
	s.Set(from.Rank, &src.Handle, src.Offset)
	if !e.mayMove(ctx, to.Rank, from.Rank, n, after) || !e.space.Move(&d, &s, n) {
		return false
	}
	if e.countsBytes(n) {
		e.countBytes(to.Rank, from.Rank, n, true)
	}
	return true
}

// spots reports whether the plan is a small copy of one run between hosts, and sets its ends.
func (p *plan) spots(dst, src *mem.Location) bool {
	dst.Set(p.dst.place.Rank, &p.dst.handle, p.dst.layout.Offset)
	src.Set(p.src.place.Rank, &p.src.handle, p.src.layout.Offset)
	return p.dst.layout.Dims == 0 && p.src.layout.Dims == 0 && p.dst.onHost() && p.src.onHost() &&
		p.bytes <= instantBytes && p.kind() == ledger.Copy
}

// Route looks up the memory of a transfer that will be started many times. Where the
// route's Move reports false, as it always may, the transfer must be started.
func (e *Engine) Route(route *mem.Route, t *Transfer) {
	var dst, src mem.Location
	if len(t.plans) != 1 || !t.plans[0].spots(&dst, &src) || e.verbose || e.ledger.Tracer != nil || !e.gate.enter() {
		return
	}
	defer e.gate.leave()
	var to, from mem.Ref
	p := &t.plans[0]
	// Pinning maps the memory.
	if e.choose(p) != byMemcpy || e.pinBoth(p, &to, &from) != nil || release(p, &to, &from) != nil {
		return
	}
	if e.space.Route(route, &dst, &src, p.bytes) && e.countsBytes(p.bytes) {
		route.Moved = func() { e.countBytes(p.dst.place.Rank, p.src.place.Rank, p.bytes, true) }
	}
}

// EndRoutes is for a ruling and for Close, from which on the core may refuse copies. Routes
// do not ask it.
func (e *Engine) EndRoutes() { e.space.EndRoutes() }

// copyInstantly takes any plan that is not to be traced.
func (e *Engine) copyInstantly(ctx context.Context, p *plan, after []event.ID) (moved bool, err *fault.Error) {
	if e.choose(p) != byMemcpy || !e.mayMove(ctx, p.dst.place.Rank, p.src.place.Rank, p.bytes, after) {
		return false, nil
	}
	var dst, src mem.Location
	moved = p.spots(&dst, &src) && e.space.Move(&dst, &src, p.bytes)
	if !moved {
		moved, err = e.movePinned(p)
	}
	if moved {
		e.countBytes(p.dst.place.Rank, p.src.place.Rank, p.bytes, p.pattern == nil)
	}
	return moved, err
}

// movePinned takes any layout, attached memory, fills and reductions, and maps what it needs.
func (e *Engine) movePinned(p *plan) (moved bool, err *fault.Error) {
	if !e.gate.enter() {
		return false, nil
	}
	defer e.gate.leave()
	var to, from mem.Ref
	if e.pinBoth(p, &to, &from) != nil {
		return false, nil
	}
	err = e.move(p, &to, &from, 0, p.bytes)
	freed := release(p, &to, &from)
	switch {
	case err != nil && p.kernel != 0:
		return false, err
	case err != nil || freed != nil:
		return false, nil
	}
	e.ledger.Copies.Instant[p.memcpyPath()].Add(1)
	return true, nil
}

// countMoves returns the copies that the space has counted, which are those without pins.
func (e *Engine) countMoves() (byPath [region.Paths]uint64) {
	byPath[region.PathMemcpy], byPath[region.PathMapped] = e.space.Moves()
	return byPath
}

// countsBytes reports whether countBytes has anything to do.
func (e *Engine) countsBytes(n int64) bool {
	return e.ledger.Copies.Bytes != nil || e.ledger.WorthCounting(n)
}

func (e *Engine) countBytes(dstRank, srcRank int32, n int64, isTraffic bool) {
	if counts := e.ledger.Copies.Bytes; counts != nil {
		counts[memcpyPath(dstRank, srcRank)].Add(uint64(n))
	}
	if isTraffic && e.ledger.WorthCounting(n) {
		e.ledger.Traffic.Add(int(srcRank), int(dstRank), n)
	}
}
