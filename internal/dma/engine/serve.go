package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// onRequest starts a copy from this rank's memory, or a fill of it, for another
// rank. The request keeps its credit until the copy ends, or a verdict gives up on it.
func (e *Engine) onRequest(from *link.Peer, body []byte) error {
	var p plan
	r := wire.NewReader(body)
	asked := request{serial: r.Uint64(), revocable: r.Bool()}
	isPiece := r.Bool()
	e.readPlan(&p, &r)
	info := ledger.Info{Kind: p.kind(), Requester: int32(from.Rank()), Number: r.Uint64(), Src: p.src.place, Dst: p.dst.place}
	info.ElementBytes, info.Dims = r.Int64(), min(r.Uint8(), region.MaxDims)
	for d := range info.Dims {
		info.Shape[d] = r.Int64()
	}
	e.core.ReadOrigin(&r, &info)
	if r.End() != nil || asked.revocable && p.dst.rank() != from.Rank() {
		return wire.ErrMalformed
	}
	c := e.spare.Get()
	c.Op, c.plan, c.engine, c.requester = ops.Op{Entry: e.ledger.Open()}, p, e, from
	c.request, c.Entry.Info, c.Entry.Timeline = asked, info, e.ledger.Follow(&info.Span, ledger.Server)
	if isPiece {
		c.Entry.Raise(ledger.Partial)
	}
	c.Start()
	return nil
}

func (e *Engine) onStopCopy(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	serial := r.Uint64()
	if err := r.End(); err != nil {
		return err
	}
	// It may have ended.
	for c := range e.running.All {
		if c.requester == from && c.request.serial == serial {
			c.Stop(ops.ErrCanceled)
			break
		}
	}
	return nil
}

// reply ends a served copy.
func (c *copyOp) reply(err *fault.Error) {
	e := c.engine
	c.requester.Post(wire.Done, wire.AppendError(e.node.Body().Uint64(c.request.serial).Uint8(uint8(c.path)), err))
	c.returnCredit()
	e.ledger.Close(c.Entry)
	l := e.closedLinks[c.requester.Rank()]
	c.Recycle()
	if l != nil {
		l.served--
		e.confirm()
	}
}

// returnCredit lets the requester of a served copy ask for another. It may be called again.
func (c *copyOp) returnCredit() {
	if !c.request.credited {
		c.request.credited = true
		c.requester.Release(wire.Work, 1)
	}
}
