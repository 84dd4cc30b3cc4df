// Package datapath has what the engine and the packages of its paths share.
//
// The engine gives a [Copy] to the package of the path that its planner chose. That package keeps its own state for the
// copy, moves the bytes, and reports the result to its [Owner]. Unless a comment says otherwise, everything in these
// packages needs the rank's lock. A path refuses a copy that it cannot carry, and the engine then chooses another. To
// pin memory is to keep it from being reused (see [mem.Ref]), not to page-lock it.
//
//   - copy.go describes a copy and its two ends.
//   - env.go has the parts of the rank that every path uses.
//   - item.go sends a copy to a peer as an item of the link, and trace.go traces its arrival.
//   - batch.go turns a copy into batches for a GPU.
//   - retry.go has the exponential backoff for a path that has refused a copy.
package datapath

import (
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/wire"
)

// An End is the source or the destination of a copy, with its contiguous dimensions merged (folded).
type End struct {
	Place  region.Place
	Handle region.Handle
	Layout layout.Layout
}

// Rank returns the rank that owns the end.
func (e *End) Rank() int { return int(e.Place.Rank) }

// OnHost reports whether the end lies in host memory.
func (e *End) OnHost() bool { return e.Place.OnHost() }

// Fold sets the end to a region.
func (e *End) Fold(r *region.Region) {
	e.Place, e.Handle = r.Place, r.Handle
	e.Layout.Fold(r.Offset, r.ElementBytes, r.Shape[:r.Dims], r.Strides[:r.Dims])
}

// Window returns n bytes of the end, from position at.
func (e *End) Window(at, n int64) End {
	return End{Place: e.Place, Handle: e.Handle, Layout: e.Layout.Window(at, n)}
}

// Append encodes all of the end but its rank.
func (e *End) Append(b wire.Body) wire.Body {
	return e.Layout.Append(mem.AppendHandle(b.Int32(e.Place.GPU), e.Handle))
}

// Read decodes what Append wrote.
func (e *End) Read(r *wire.Reader, rank int) {
	e.Place = region.Place{Rank: int32(rank), GPU: r.Int32()}
	e.Handle = mem.ReadHandle(r)
	e.Layout.Read(r)
}

// Accepts reports whether a peer's kernel is zero, or is valid and the end's runs hold whole elements.
func (e *End) Accepts(k arith.Kernel) bool {
	// An element's size is a power of two, so one test serves all three numbers.
	return k == 0 || k.Valid() && (e.Layout.Run|e.Layout.Skip|e.Layout.Length)%int64(k.ElementBytes()) == 0
}

// A Spec is a copy, a fill or a reduction that has been checked.
type Spec struct {
	Dst, Src End
	Bytes    int64
	// Pattern is set for a fill. Its Src has only a place, which is that of Dst.
	Pattern *layout.Pattern
	// Kernel is set for a reduction.
	Kernel arith.Kernel
}

// SetEnds sets the ends and the size to those of a copy between two regions.
func (s *Spec) SetEnds(dst, src *region.Region) {
	s.Dst.Fold(dst)
	s.Src.Fold(src)
	s.Bytes = s.Src.Layout.Bytes()
}

// SetFill makes the spec a fill of its Dst, which must be set.
func (s *Spec) SetFill(element []byte) {
	s.Src, s.Bytes = End{Place: s.Dst.Place}, s.Dst.Layout.Bytes()
	s.Pattern = new(layout.NewPattern(element, s.Bytes))
}

// Kind returns the kind of operation.
func (s *Spec) Kind() ledger.Kind {
	switch {
	case s.Pattern != nil:
		return ledger.Fill
	case s.Kernel != 0:
		return ledger.Reduction
	}
	return ledger.Copy
}

// InvolvesGPU reports whether either end lies on a GPU.
func (s *Spec) InvolvesGPU() bool { return !s.Src.OnHost() || !s.Dst.OnHost() }

// A MemoryPair is the memories at the two ends of a copy.
type MemoryPair struct{ Dst, Src region.Place }

// Memories returns the memories of the two ends.
func (s *Spec) Memories() MemoryPair { return MemoryPair{Dst: s.Dst.Place, Src: s.Src.Place} }

// Pins keep the memory of a copy's destination and source accessible.
type Pins struct{ To, From mem.Ref }

// Release releases whichever pins are held. It returns an error if either end was freed meanwhile.
func (p *Pins) Release(in MemoryPair) *fault.Error {
	dstIntact, srcIntact := p.To.Release(), p.From.Release()
	switch {
	case !srcIntact:
		return mem.Freed(int(in.Src.Rank)).In("source")
	case !dstIntact:
		return mem.Freed(int(in.Dst.Rank)).In("destination")
	}
	return nil
}

// A Copy is a Spec that has started. The engine pins its ends before it gives it to a path: the source if the path
// leads to a peer, and otherwise both.
type Copy struct {
	Spec
	Pins
	Entry *ledger.Entry
	Path  region.Path
	// Serial is the request's serial number if the destination rank requested the copy and may cancel it without
	// waiting for the source (a revocable request). Otherwise it is 0.
	Serial uint64
	// Signal, unless it is zero, is for a counter of the destination's rank.
	Signal counter.Signal
	// SignalFollows is set if the signal is sent after the bytes have been acknowledged, and not in their item's head.
	SignalFollows bool
	Owner         Owner

	// Err is set once the copy has failed or must stop. A path checks it between steps, or sets Stopper to act at once.
	Err     *fault.Error
	Stopper interface{ Stop(err *fault.Error) }
}

// An Owner takes a Copy back from its path. The path calls exactly one method, and does not use the Copy afterwards.
type Owner interface {
	// Finish ends a copy whose memory nothing accesses any more.
	Finish(err *fault.Error)
	// FinishInDoubt ends a copy whose link closed before the peer had acknowledged it. Its bytes may still arrive.
	FinishInDoubt(err *fault.Error)
	// Replan takes back a copy that its path has refused, and gives it to the next best path.
	Replan()
}

// A Cursor is a position in the layout of an end that is pinned.
type Cursor struct {
	Ref      *mem.Ref
	Layout   *layout.Layout
	Position int64
}

// DstAt returns a cursor in the destination.
func (c *Copy) DstAt(position int64) Cursor { return Cursor{&c.To, &c.Dst.Layout, position} }

// SrcAt returns a cursor in the source.
func (c *Copy) SrcAt(position int64) Cursor { return Cursor{&c.From, &c.Src.Layout, position} }
