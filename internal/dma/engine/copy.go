package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A copy, a fill or a reduction passes through these stages:
//
//  1. It is checked and folded (plan.go). A small one between ends that this rank
//     can address is done there and then (instant.go).
//  2. It is admitted (submit.go), and waits for its preconditions.
//  3. Start chooses a method (method.go), and that pins its memory (pin.go) and moves it.
//  4. finish lets go of its memory, and fires its event.

// A copyOp is a copy that this rank requested, a piece of a series, or a copy that
// it serves. Of the Op of the last two, only Entry is set.
type copyOp struct {
	ops.Op
	plan
	engine *Engine
	tag    Tag
	// requester is the peer that asked for a served copy.
	requester *link.Peer
	series    *series
	inSeries  fifo.Link[*copyOp]

	// inRunning lists it from Start on.
	inRunning fifo.Link[*copyOp]
	method    method
	to, from  mem.Ref
	path      region.Path
	// err stops a copy that runs outside the lock at its next step.
	err *fault.Error
	// verdict is set once a ruling has evicted one of its ranks and failed to stop it, so
	// that it may never end.
	verdict *fault.Error
	// unconfirmed is set while it only waits for a confirmation (confirm.go).
	unconfirmed bool
	// touching is set while its attached end is being touched (touch.go).
	touching bool

	// next is the first position that no thread or GPU has been given, and left
	// counts the bytes that threads have not finished.
	next, left int64
	onDevice   *deviceRun
	item       link.Item
	// paddedFrom is the position from which a stream has padding, since its source faulted.
	paddedFrom int64
	// offered is the payload of an Offer.
	offered wire.Body
	request request
}

// isWhole reports whether the copy has an event of its own.
func (c *copyOp) isWhole() bool { return c.requester == nil && c.series == nil }

// Start implements ops.Body.
func (c *copyOp) Start() {
	e := c.engine
	c.path, c.err, c.verdict = region.PathNone, nil, nil
	e.running.Push(&c.inRunning, c)
	if c.isWhole() {
		e.ledger.Copies.Started.Add(1)
	}
	if err := e.core.PairError(c.src.rank(), c.dst.rank()); err != nil {
		c.finish(err)
		return
	}
	err := c.chooseMethod()
	if e.verbose {
		c.logPlan()
	}
	if err != nil {
		c.finish(err)
		return
	}
	switch c.method {
	case byMemcpy:
		c.startMemcpy()
	case byDevice:
		err = c.startDevice()
	case byMill:
		err = c.startMill()
	case byStream:
		err = c.startStream()
	case byRequest:
		c.startRequest()
	}
	if err != nil {
		c.finish(err)
	}
}

// Stop implements ops.Stopper.
func (c *copyOp) Stop(err *fault.Error) {
	if c.unconfirmed {
		return
	}
	switch c.method {
	case byMemcpy:
		c.engine.copier.abort(c, err)
	case byDevice, byMill:
		c.err = err
	case byStream:
		c.err = err
		if !c.touching {
			c.engine.node.Peer(c.dst.rank()).Withdraw(&c.item, err)
		}
	case byRequest:
		c.stopRequest(err)
	}
}

// GiveUp implements ops.Stopper.
func (c *copyOp) GiveUp(err *fault.Error) { c.engine.abandon(&c.Op, err) }

// finish ends a started copy, whose memory nothing touches any more.
func (c *copyOp) finish(err *fault.Error) {
	e := c.engine
	if freed := release(&c.plan, &c.to, &c.from); err == nil {
		err = freed
	}
	if c.Entry.Outcome.Path = c.path; err != nil {
		c.Entry.Outcome.Err = err
	} else if c.method != byRequest && c.pattern == nil {
		e.ledger.Traffic.Add(c.src.rank(), c.dst.rank(), c.bytes)
	}
	e.running.Remove(&c.inRunning)

	switch {
	case c.requester != nil:
		c.reply(err)
	case c.series != nil:
		c.series.pieceEnded(c, err)
	default:
		e.finish(&c.Op, c.tag, c.path, err)
	}
}

// Recycle implements ops.Body.
func (c *copyOp) Recycle() {
	c.tag.Record, c.pattern, c.requester, c.series = nil, nil, nil, nil
	c.engine.spare.Put(c)
}

// finish accounts for the result of an operation that this rank requested, and
// fires its event.
func (e *Engine) finish(op *ops.Op, tag Tag, path region.Path, err *fault.Error) {
	switch {
	case op.Abandoned():
	case err != nil:
		err = e.countFailure(op, err)
	default:
		e.ledger.Copies.Completed[path].Add(1)
		op.Entry.Outcome.Path = path
		if counts := e.ledger.Copies.Bytes; counts != nil {
			counts[path].Add(uint64(op.Entry.Bytes()))
		}
		if tag.record(path); e.verbose {
			e.dmaLog.Info(logName(&op.Entry.Info)+" completed -", "path", path)
		}
	}
	e.core.Finish(op, err)
}

func (e *Engine) abandon(op *ops.Op, err *fault.Error) {
	if !op.Abandoned() {
		e.core.Abandon(op, e.countFailure(op, err))
	}
}

// countFailure returns the error with the operation's name.
func (e *Engine) countFailure(op *ops.Op, err *fault.Error) *fault.Error {
	e.ledger.Copies.Failed.Add(1)
	e.dmaLog.Info(logName(&op.Entry.Info)+" failed -", "error", err)
	return err.In(op.Name())
}

func logName(info *ledger.Info) string {
	return fmt.Sprintf("dma request %d:%d", info.Requester, info.Number)
}

func (e *Engine) logStart(info *ledger.Info) {
	e.dmaLog.Info(logName(info)+" started -", "src", info.Src, "dst", info.Dst, "bytes", info.Describe().Copy.Bytes(), "label", info.Label)
}

func (c *copyOp) logPlan() {
	if c.isWhole() {
		c.engine.logStart(&c.Entry.Info)
	}
	c.engine.planLog.Info("plan for "+logName(&c.Entry.Info), "method", c.method, "src", c.src.layout.String(), "dst", c.dst.layout.String())
}
