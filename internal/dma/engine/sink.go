package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/dma/staging"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A sink is the destination of the copy that is arriving on one lane, or of a piece of one. It implements link.UnlockedSink.
type sink struct {
	engine *Engine
	lane   *link.Lane
	datapath.Head
	ref      mem.Ref
	position int64
	// open is set during an item, and rejected if the rest of that item is to be dropped.
	open, rejected bool
	// partial holds the start of a reduction's element that straddles two reads.
	partial      [arith.MaxElementBytes]byte
	partialBytes int
	// beforeTrailer counts the bytes that a signaledSink has yet to take before the trailer. complete is what that said.
	beforeTrailer int64
	complete      bool

	// unlocked is set from Unlock to Relock. A failure meanwhile waits in failure, and bytes for a GPU in loan, or in
	// operands if they are a reduction's.
	unlocked bool
	failure  *fault.Error
	loan     staging.Loan
	operands []byte
}

// openSink reads the head of a Put, a PutPiece or a Reserve. It pins the destination, or else rejects the item.
func (e *Engine) openSink(from *link.Lane, kind wire.Kind, size int64, head []byte) (*sink, error) {
	s := e.sinks.Of(from)
	s.engine, s.lane = e, from
	if err := e.ReadHead(&s.Head, from, kind, size, head); err != nil {
		return nil, err
	}
	s.position, s.partialBytes = s.Position, 0
	s.open, s.rejected = true, false
	if s.Serial != 0 && e.requests.sent[s.Serial] == nil {
		s.reject(ops.ErrCanceled) // This rank has revoked its request.
	} else {
		s.reject(e.HoldSignal(&s.Head, from))
	}
	if !s.rejected {
		s.reject(e.CheckAndPin(&s.ref, &s.Dst))
	}
	return s, nil
}

// onPut checks an incoming copy, and returns the sink for its bytes.
func (e *Engine) onPut(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	s, err := e.openSink(from, wire.Put, size, head)
	if err != nil {
		return nil, err
	}
	var into link.Sink = s
	if s.Signal.IsSet() {
		size = max(size-int64(len(trailerComplete)), 0)
		into, s.beforeTrailer, s.complete = signaledSink{s}, size, false
	}
	switch {
	case !s.rejected && s.Dst.Layout.Bytes() != size:
		return nil, s.malformed()
	case s.ref.MayFault() && s.Kernel == 0:
		from.ExpectFaults()
	}
	return into, nil
}

// onPutPiece is onPut for a piece of a copy. Each piece checks the whole destination, so a bad one gets no bytes.
func (e *Engine) onPutPiece(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	s, err := e.openSink(from, wire.PutPiece, size, head)
	switch {
	case err != nil:
		return nil, err
	case s.rejected:
	case s.Signal.IsSet() || s.Position < 0 || size > s.Dst.Layout.Bytes()-s.Position,
		s.Kernel != 0 && (s.Position|size)%int64(s.Kernel.ElementBytes()) != 0:
		return nil, s.malformed()
	case s.ref.MayFault() && s.Kernel == 0:
		from.ExpectFaults()
	}
	return s, nil
}

// onReserve checks a copy by RDMA writes as if it were streamed, and passes its destination to package rdma.
func (e *Engine) onReserve(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	s, err := e.openSink(from, wire.Reserve, size, head)
	if err != nil {
		return nil, err
	}
	if size != 0 || s.Dst.Layout.Run <= 0 || from != &from.Peer().Lane {
		return nil, s.malformed()
	}
	s.reject(e.rdma.CheckReserve(from.Peer(), &s.Head))
	if s.rejected {
		return s, nil
	}
	// From here on, only the source can end the copy.
	if own := e.requests.sent[s.Serial]; own != nil {
		own.revocable = false
	}
	e.rdma.Grant(from.Peer(), &s.Head, s.ref)
	s.ref = mem.Ref{}
	return s, nil
}

// malformed closes a sink whose peer has broken the protocol.
func (s *sink) malformed() error {
	s.open = false
	s.ref.Release()
	return wire.ErrMalformed
}

// reject fails the open item and drops the rest of it, unless err is nil.
func (s *sink) reject(err *fault.Error) {
	switch {
	case err == nil || s.rejected:
	case s.unlocked:
		s.rejected, s.failure = true, err
	default:
		s.rejected = true
		s.sendRejection(err)
	}
}

func (s *sink) sendRejection(err *fault.Error) {
	s.endStaging()
	s.ref.Release()
	s.lane.Reject(s.lane.Incoming(), err.In("destination"))
}

func (s *sink) endStaging() {
	if !s.Dst.OnHost() {
		s.engine.staging.EndItem(s.lane)
	}
}

// stop is reject for a caller other than the link. Once it returns, the sink no longer uses the destination.
func (s *sink) stop(err *fault.Error) {
	s.lane.AwaitStep()
	s.Relock()
	s.reject(err)
}

func (s *sink) Unlock(limit int) int {
	switch {
	case s.rejected || s.Dst.OnHost() || limit == 0:
	case s.Kernel != 0 && s.engine.staging.Backlogged():
		return 0
	case s.Kernel != 0:
		limit = min(limit, hostcopy.ChunkBytes-s.partialBytes)
	default:
		s.loan = s.engine.staging.Lend(s.ref.Device(), limit)
		limit = len(s.loan.Room)
	}
	s.unlocked = limit > 0
	return limit
}

func (s *sink) Relock() {
	s.unlocked = false
	if s.loan.Room != nil {
		at := s.cursor()
		at.Position -= int64(s.loan.Used)
		s.engine.staging.Return(&s.loan, s.lane, at)
	}
	if s.operands != nil {
		at := s.cursor()
		at.Position -= int64(len(s.operands))
		s.engine.staging.QueueOperands(s.lane, at, s.Kernel, s.operands)
		s.operands = nil
	}
	if s.failure != nil {
		s.sendRejection(s.failure)
		s.failure = nil
	}
}

func (s *sink) cursor() datapath.Cursor {
	return datapath.Cursor{Ref: &s.ref, Layout: &s.Dst.Layout, Position: s.position}
}

func (s *sink) Write(p []byte) int {
	taken := len(p)
	switch {
	case s.rejected:
	case s.Kernel != 0:
		return s.reduce(p)
	case s.Dst.OnHost():
		s.reject(s.engine.host.Unpack(s.cursor(), p))
	default:
		taken = s.engine.staging.Write(s.lane, s.cursor(), p)
	}
	s.position += int64(taken)
	return taken
}

func (s *sink) Window(limit int) []byte {
	switch {
	case s.rejected || s.Kernel != 0:
		return nil
	case s.loan.Room != nil:
		return s.loan.Room[s.loan.Used:][:limit]
	case !s.Dst.OnHost():
		return s.engine.staging.Window(s.ref.Device(), limit)
	}
	at, length := s.Dst.Layout.RunAt(s.position)
	return s.ref.Host[at:][:min(length, int64(limit))]
}

func (s *sink) Wrote(n int) {
	if s.loan.Room != nil {
		s.loan.Used += n
	} else if !s.Dst.OnHost() {
		s.engine.staging.Wrote(s.lane, s.cursor(), n)
	}
	s.position += int64(n)
}

func (s *sink) End() error {
	s.open = false
	s.endStaging()
	intact := s.ref.Release()
	if !intact {
		s.reject(mem.Freed(s.engine.Rank))
	}
	return nil
}

// reduce is Write for a reduction.
func (s *sink) reduce(p []byte) int {
	if !s.Dst.OnHost() && !s.unlocked {
		paused := s.engine.staging.PauseIfBacklogged(s.lane)
		if paused {
			return 0
		}
	}
	size, rest := s.Kernel.ElementBytes(), p
	if s.partialBytes > 0 {
		n := copy(s.partial[s.partialBytes:size], rest)
		rest = rest[n:]
		s.partialBytes += n
		if s.partialBytes < size {
			return len(p)
		}
		s.apply(s.partial[:size])
	}
	whole := len(rest) - len(rest)%size
	for operands := range slices.Chunk(rest[:whole], hostcopy.ChunkBytes) {
		s.apply(operands)
	}
	s.partialBytes = copy(s.partial[:], rest[whole:])
	return len(p)
}

func (s *sink) apply(operands []byte) {
	switch {
	case s.rejected:
	case s.Dst.OnHost():
		s.reject(s.engine.host.Reduce(s.cursor(), s.Kernel, operands))
	case s.unlocked:
		s.operands = append(s.operands, operands...)
	default:
		s.engine.staging.QueueOperands(s.lane, s.cursor(), s.Kernel, slices.Clone(operands))
	}
	s.position += int64(len(operands))
}
