package engine

import (
	"unsafe"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/staging"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// minDirectRunBytes is the shortest run for which a vectored write from the region is faster than packing.
const minDirectRunBytes = 2 << 10

// A stream (not a CUDA stream) sends a copy's bytes over the link, as the payload of a Put. It implements link.Source and
// link.UnlockedSource.
type stream struct {
	datapath.Outgoing
	copy *activeCopy
	// packer is set if the source is on a GPU.
	packer *staging.Packer
	// padding has the parts of the payload in which an attached source has faulted.
	padding []byteRange
}

type byteRange struct{ start, end int64 }

func (s *stream) start(c *activeCopy) {
	s.copy, s.packer, s.padding = c, nil, nil
	it, run := &s.Item, c.Src.Layout.Run
	it.Source, it.Size, it.Packer = s, c.Bytes, nil
	// No piece knows that it is the last to arrive, so a copy is either divided or carries its signal.
	it.PieceKind, it.ToGPU = wire.PutPiece, !c.Dst.OnHost()
	c.SignalFollows = c.Bytes > link.WholeBytes
	if c.Signal.IsSet() && !c.SignalFollows {
		it.PieceKind = 0
		it.Size += int64(len(trailerComplete))
	}
	if d := c.From.Device(); d != nil && c.Bytes > 0 {
		s.packer = c.engine.staging.Packer(d)
		it.Packer = s.packer
	}
	it.Direct = c.Src.OnHost() && c.Bytes >= link.DirectBytes && run >= minDirectRunBytes
	it.MayFault = c.From.MayFault()
	it.Narrow = run < link.NarrowRunBytes && c.Bytes > run
	// A reduction must not be padded with zeros, which would be taken for operands.
	it.Exact = c.Kernel != 0
	s.Send(&c.engine.Env, &c.Copy, wire.Put)
}

func (s *stream) Pack(dst []byte, offset int64) {
	switch c := s.copy; {
	case offset+int64(len(dst)) > c.Bytes:
		n := c.Bytes - offset
		if n > 0 {
			s.Pack(dst[:n], offset)
		}
		copy(dst[n:], s.trailer())
	case s.packer != nil:
		s.packer.Add(dst, c.SrcAt(offset))
	case s.Item.MayFault:
		s.packOrPad(dst, offset)
	default:
		layout.Pack(dst, c.From.Host, &c.Src.Layout, offset)
	}
}

func (s *stream) PackUnlocked(dst []byte, offset int64) bool {
	c := s.copy
	n := min(int64(len(dst)), c.Bytes-offset)
	if n > 0 && c.engine.host.Pack(dst[:n], c.SrcAt(offset)) != nil {
		return false
	}
	if n < int64(len(dst)) {
		copy(dst[n:], s.trailer())
	}
	return true
}

// packOrPad packs an attached source. After a fault, the rest of each fragment that has begun must still be sent. What
// cannot be read is padded with whole elements that leave the destination of a reduction unchanged. Lanes pack their
// pieces in any order, and may pack a range again, so an element that has once been padding stays so.
func (s *stream) packOrPad(packed []byte, at int64) {
	for len(packed) > 0 {
		end, isPadding := s.runAt(at, at+int64(len(packed)))
		run := packed[:end-at]
		if isPadding {
			layout.NewPattern(s.paddingElement(), end-at).Pack(run, at)
		} else if err := s.copy.engine.host.Pack(run, s.copy.SrcAt(at)); err != nil {
			size := int64(len(s.paddingElement()))
			faulted := byteRange{start: (at + size - 1) / size * size, end: (end + size - 1) / size * size}
			s.padding = append(s.padding, faulted)
			// Complete the element whose start was packed earlier. If the rest of it faults too, nothing can repair it.
			run = run[:min(faulted.start, end)-at]
			clear(run)
			_ = s.copy.engine.host.Pack(run, s.copy.SrcAt(at))
			s.Stop(err.In("source"))
		}
		packed, at = packed[len(run):], at+int64(len(run))
	}
}

// runAt reports whether the byte at a position is padding, and returns where that may change, up to limit.
func (s *stream) runAt(at, limit int64) (end int64, isPadding bool) {
	end = limit
	for _, r := range s.padding {
		switch {
		case at < r.start:
			end = min(end, r.start)
		case at < r.end:
			return min(limit, r.end), true
		}
	}
	return end, false
}

func (s *stream) paddingElement() []byte {
	if kernel := s.copy.Kernel; kernel != 0 {
		return kernel.Identity()
	}
	return []byte{0}
}

func (s *stream) Span(offset int64) []byte {
	if offset == s.copy.Bytes {
		return s.trailer()
	}
	at, length := s.copy.Src.Layout.RunAt(offset)
	return s.copy.From.Host[at:][:length]
}

func (s *stream) Finished(err *fault.Error) {
	s.copy.Path += region.Path(s.Peer.Network())
	if s.Item.InDoubt {
		s.copy.FinishInDoubt(err)
	} else {
		s.copy.Finish(err)
	}
}

// Prefetch implements cpu.Prefetcher.
func (s *stream) Prefetch(own bool) {
	if own {
		cpu.PrefetchBytes(s.Copy, unsafe.Sizeof(*s.copy)) // Unlike s.copy, s.Copy is next to s.Item, which is cached.
		return
	}
	cpu.Prefetch(s.copy.Entry)
	if requested, ok := s.copy.origin.(*requestedCopy); ok {
		cpu.Prefetch(&requested.operation)
	}
}
