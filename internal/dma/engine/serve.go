package engine

import (
	"math"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A servedCopy is a copy from this rank's memory, or a fill of it, that another rank has requested. It has a ledger
// entry but no event. It keeps the request's credit until it ends, or until a verdict abandons it.
type servedCopy struct {
	copy           activeCopy
	requester      *link.Peer
	serial         uint64
	creditReturned bool
}

// onRequest decodes what request.send wrote, and starts the copy.
func (e *Engine) onRequest(from *link.Peer, body []byte) error {
	var spec datapath.Spec
	r := wire.NewReader(body)
	serial, revocable, isPiece := r.Uint64(), r.Bool(), r.Bool()
	e.readSpec(&spec, &r)
	info := ledger.Info{Kind: spec.Kind(), Requester: int32(from.Rank()), Number: r.Uint64(), Src: spec.Src.Place, Dst: spec.Dst.Place}
	info.ElementBytes, info.Dims = r.Int64(), min(r.Uint8(), region.MaxDims)
	for d := range info.Dims {
		info.Shape[d] = r.Int64()
	}
	e.Core.ReadOrigin(&r, &info)
	var signal counter.Signal
	if r.Len() > 0 {
		signal.Read(&r)
	}
	if r.End() != nil || revocable && spec.Dst.Rank() != from.Rank() {
		return wire.ErrMalformed
	}
	entry := e.Ledger.Open()
	entry.Info = info
	entry.Timeline = e.Ledger.Follow(&info.Span, ledger.Server)
	if isPiece {
		entry.Raise(ledger.Partial)
	}
	s := e.spareServed.Get()
	s.requester, s.serial, s.creditReturned = from, serial, false
	s.copy.Spec, s.copy.Serial, s.copy.Signal = spec, 0, signal
	if revocable {
		s.copy.Serial = serial
	}
	s.copy.start(e, s, entry)
	return nil
}

// readSpec decodes what appendSpec wrote. It repeats the requester's checks, which only a broken requester fails.
func (e *Engine) readSpec(s *datapath.Spec, r *wire.Reader) {
	valid := func(at *datapath.End) bool {
		return e.Space.Check(at.Rank(), at.Handle) == nil && at.Layout.Fits(math.MaxInt64)
	}
	s.Dst.Read(r, int(r.Int32()))
	element := r.Text()
	if !valid(&s.Dst) || len(element) > 0 && s.Dst.Rank() != e.Rank {
		r.Fail()
		return
	}
	if len(element) > 0 {
		s.SetFill(element)
		return
	}
	s.Src.Read(r, e.Rank)
	s.Bytes = s.Dst.Layout.Bytes()
	s.Kernel = arith.Kernel(r.Uint8())
	if !valid(&s.Src) || s.Src.Layout.Bytes() != s.Bytes || !s.Src.Accepts(s.Kernel) || !s.Dst.Accepts(s.Kernel) {
		r.Fail()
	}
}

func (e *Engine) onStopCopy(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	serial := r.Uint64()
	if err := r.End(); err != nil {
		return err
	}
	// The copy may have ended already.
	for c := range e.active.All {
		if s, ok := c.origin.(*servedCopy); ok && s.requester == from && s.serial == serial {
			c.stop(ops.ErrCanceled)
			break
		}
	}
	return nil
}

func (s *servedCopy) finish(path region.Path, err *fault.Error) {
	e := s.copy.engine
	s.requester.Post(wire.Done, wire.AppendError(e.Node.Body().Uint64(s.serial).Uint8(uint8(path)), err))
	s.returnCredit()
	e.Ledger.Close(s.copy.Entry)
	e.spareServed.Put(s)
	if l := e.closedLinks[s.requester.Rank()]; l != nil {
		l.served--
		e.confirm()
	}
}

// returnCredit lets the requester ask for another copy. It may be called again.
func (s *servedCopy) returnCredit() {
	if !s.creditReturned {
		s.creditReturned = true
		s.requester.Release(wire.Work, 1)
	}
}
