package engine

import (
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A sink is the destination of the copy that one peer is streaming to us.
type sink struct {
	engine   *Engine
	peer     *link.Peer
	dst      end
	ref      mem.Ref
	position int64
	// open is set during an item, and muted if the rest of it is to be dropped.
	open, muted bool
	// serial is that of our own request for the copy, or 0.
	serial uint64

	// A reduction has a kernel, and may have the start of an element.
	kernel       arith.Kernel
	partial      [arith.MaxElementBytes]byte
	partialBytes int

	// offer holds the payload of an Offer.
	offer []byte
	// heldBy is the serial number of the last stage that holds an item of the peer.
	heldBy uint64
}

func (e *Engine) sinkOf(from *link.Peer) *sink {
	if e.sinks[from.Rank()] == nil {
		e.sinks[from.Rank()] = &sink{engine: e, peer: from}
	}
	return e.sinks[from.Rank()]
}

// onPut checks a copy before it takes a byte of it.
func (e *Engine) onPut(from *link.Peer, size int64, head []byte) (link.Sink, error) {
	s, r := e.sinkOf(from), wire.NewReader(head)
	s.dst.read(&r, e.rank)
	if s.kernel, s.serial = 0, 0; r.Len() > 0 {
		s.kernel, s.serial = arith.Kernel(r.Uint8()), r.Uint64()
		s.follow(&r)
	}
	if r.End() != nil || !s.dst.takes(s.kernel) {
		return nil, wire.ErrMalformed
	}
	err := e.space.Check(e.rank, s.dst.handle)
	if s.serial != 0 && e.requests.sent[s.serial] == nil {
		err = ops.ErrCanceled
	}
	if err == nil {
		err = e.pin(&s.ref, &s.dst)
	}
	s.position, s.partialBytes, s.open, s.muted = 0, 0, true, false
	switch {
	case err != nil:
		s.mute(err)
		return s, nil
	case s.dst.layout.Bytes() != size:
		s.open = false
		s.ref.Release()
		return nil, wire.ErrMalformed
	case s.kernel != 0:
		return (*reducingSink)(s), nil
	case s.dst.onHost():
		if s.ref.MayFault() {
			from.ExpectFaults()
		}
		return s, nil
	}
	return (*deviceSink)(s), nil
}

func (s *sink) reject(err *fault.Error) { s.peer.Reject(s.peer.Incoming(), err.In("destination")) }

// mute fails the item of a sink, which takes no more of it.
func (s *sink) mute(err *fault.Error) {
	if !s.muted {
		s.muted = true
		s.ref.Release()
		s.reject(err)
	}
}

func (s *sink) Write(p []byte) int {
	switch {
	case s.muted:
	case s.ref.MayFault():
		s.store(func() { layout.Unpack(s.ref.Host, &s.dst.layout, s.position, p) })
	default:
		layout.Unpack(s.ref.Host, &s.dst.layout, s.position, p)
	}
	s.Wrote(len(p))
	return len(p)
}

func (s *sink) Window(limit int) []byte {
	if s.muted {
		return nil
	}
	at, length := s.dst.layout.RunAt(s.position)
	return s.ref.Host[at:][:min(length, int64(limit))]
}

func (s *sink) Wrote(n int) { s.position += int64(n) }

func (s *sink) End() error {
	if s.open = false; !s.ref.Release() {
		s.reject(mem.Freed(s.engine.rank))
	}
	return nil
}
