package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// maxFillBytes keeps the value of a fill within a frame.
const maxFillBytes = 2048

// A Tag is what the application's options add to an operation.
type Tag struct {
	Label string
	// Record, unless it is nil, is set to the copy's path before the operation succeeds.
	Record *region.Path
	// Signals counts the options that name a counter to signal, and Counter is the last of those.
	Counter counter.ID
	Signals int
	// Surplus lists the counters of the other options, which make the operation invalid.
	Surplus *SurplusSignal
}

func (t *Tag) record(path region.Path) {
	if t.Record != nil {
		*t.Record = path
	}
}

// Copy submits a copy.
func (e *Engine) Copy(ctx context.Context, dst, src *region.Region, after []event.ID, tag Tag) event.ID {
	if e.Ledger.Tracer == nil {
		var done bool
		if tag.Signals == 0 {
			done = e.copyContiguous(ctx, dst, src, after)
		} else {
			done = e.copyContiguousAndSignal(ctx, dst, src, after, &tag)
		}
		if done {
			tag.record(memcpyPath(dst.Place.Rank, src.Place.Rank))
			return event.ID{}
		}
	}
	return e.checkAndSubmit(ctx, dst, src, after, &tag)
}

// checkAndSubmit is separate from Copy so that a contiguous copy does not pay for zeroing a Spec.
func (e *Engine) checkAndSubmit(ctx context.Context, dst, src *region.Region, after []event.ID, tag *Tag) event.ID {
	var s datapath.Spec
	if err := e.checkCopy(&s, dst, src); err != nil {
		return e.Refuse(ledger.Copy, *tag, err)
	}
	return e.submit(ctx, &s, src, after, tag)
}

// Reduce submits a copy that combines src into dst.
func (e *Engine) Reduce(ctx context.Context, dst, src *region.Region, kernel arith.Kernel, after []event.ID, tag Tag) event.ID {
	s := datapath.Spec{Kernel: kernel}
	err := e.checkCopy(&s, dst, src)
	if err == nil {
		err = cmp.Or(dst.CheckType(kernel.Element()), src.CheckType(kernel.Element()))
	}
	if kernel.Averages() {
		err = fault.New(fault.Invalid, "Average is only for collectives, since a one-sided Reduce does not know how many values there are; "+
			"use Sum, and divide when all have arrived")
	}
	if err != nil {
		return e.Refuse(ledger.Reduction, tag, err)
	}
	return e.submit(ctx, &s, src, after, &tag)
}

// Fill submits a fill of dst with an element. It does not keep the element.
func (e *Engine) Fill(ctx context.Context, dst *region.Region, element []byte, class arith.Class, after []event.ID, tag Tag) event.ID {
	err := e.CheckHandle(dst).In("destination")
	if err == nil {
		err = dst.CheckValue(element, class)
	}
	if bytes.Count(element, element[:1]) == len(element) {
		element = element[:1]
	}
	if err == nil && len(element) > maxFillBytes {
		err = fault.New(fault.Invalid, "the value has %d B, and the limit is %d unless all are the same; fill its fields one by one", len(element), maxFillBytes)
	}
	if err != nil {
		return e.Refuse(ledger.Fill, tag, err)
	}
	var s datapath.Spec
	s.Dst.Fold(dst)
	s.SetFill(element)
	return e.submit(ctx, &s, dst, after, &tag)
}

// CheckHandle returns an error unless a rank of this job could have made the region. It needs no lock.
func (e *Engine) CheckHandle(r *region.Region) *fault.Error {
	if err := r.CheckUsable(); err != nil {
		return err
	}
	return e.Space.Check(r.Rank(), r.Handle)
}

// checkEnds checks the handles and the element types of a copy's regions. None of the check methods needs the lock.
func (e *Engine) checkEnds(dst, src *region.Region) *fault.Error {
	if err := e.CheckHandle(dst); err != nil {
		return err.In("destination")
	}
	if err := e.CheckHandle(src); err != nil {
		return err.In("source")
	}
	return region.CheckSameElements(dst, src)
}

// checkCopy checks a copy, and sets the ends and the size of s.
func (e *Engine) checkCopy(s *datapath.Spec, dst, src *region.Region) *fault.Error {
	switch err := e.checkEnds(dst, src); {
	case err != nil:
		return err
	case !dst.SameShape(src, 0):
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; their shapes must match, so take a part of the larger (Sub in Go), or transpose one", *src, *dst)
	case dst.Overlaps(src):
		return fault.New(fault.Invalid, "the source and the destination overlap in one allocation on %v; copy through a third region", dst.Place)
	}
	s.SetEnds(dst, src)
	return nil
}

// Refuse returns the failed event of an operation that was not submitted.
func (e *Engine) Refuse(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	return e.refuse(kind, tag, err)
}

func (e *Engine) refuse(kind ledger.Kind, tag Tag, err *fault.Error) event.ID {
	err = err.In(fmt.Sprintf("%s (requested by rank %d)", kind.WithLabel(tag.Label), e.Rank))
	if tag.Signals > 0 {
		e.Counters.Refused(tag.Counter, err)
	}
	for s := tag.Surplus; s != nil; s = s.Next {
		e.Counters.Refused(s.Counter, err)
	}
	return e.Core.Failed(err)
}

// submit does a checked copy at once if it can, and otherwise admits it. The argument shape is the region whose shape
// the watchdog's reports show.
func (e *Engine) submit(ctx context.Context, s *datapath.Spec, shape *region.Region, after []event.ID, tag *Tag) event.ID {
	kind := s.Kind()
	if tag.Signals > 0 {
		if err := e.checkSignal(tag, s.Dst.Place); err != nil {
			return e.Refuse(kind, *tag, err)
		}
	}
	timeline := e.Ledger.Sample(ctx, kind, "")
	if timeline == nil && e.canMemcpy(s) {
		var done bool
		var err *fault.Error
		if tag.Signals == 0 {
			done, err = e.copyImmediately(ctx, s, after)
		} else {
			done, err = e.copyImmediatelyAndSignal(ctx, s, after, tag.Counter)
		}
		if err != nil {
			return e.failImmediate(kind, *tag, err)
		}
		if done {
			tag.record(memcpyPath(s.Dst.Place.Rank, s.Src.Place.Rank))
			return event.ID{}
		}
	}
	heldBytes := 0
	if s.Pattern != nil {
		heldBytes = s.Pattern.Bytes()
	}
	span := ops.SpanOf(ctx)
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	ticket, err := e.Core.Admit(ctx, s.Src.Rank(), s.Dst.Rank(), heldBytes)
	if err != nil {
		e.Ledger.Refused(timeline, err)
		return e.refuse(kind, *tag, err)
	}
	r := e.spareRequested.Get()
	r.copy.Spec = *s
	id := e.Core.Open(&r.Op, r, kind, ticket)
	r.describe(e, tag, s.Dst.Place, shape)
	r.expectSignal(id)
	r.Entry.Trace(span, timeline)
	e.Core.Launch(&r.Op, after)
	return id
}

// An operation is what this rank's application has submitted and has an event for: a requestedCopy or a series.
type operation struct {
	ops.Op
	engine *Engine
	tag    Tag
	// pending is nil unless the operation signals a counter.
	pending *counter.Pending
}

// describe fills in the ledger entry of an operation that has just been opened. Reports show the shape of src.
func (o *operation) describe(e *Engine, tag *Tag, dst region.Place, src *region.Region) {
	o.engine, o.tag = e, *tag
	info := &o.Entry.Info
	info.Src, info.Dst = src.Place, dst
	info.Dims, info.Shape, info.ElementBytes = uint8(src.Dims), src.Shape, src.ElementBytes
	info.Label = tag.Label
}

func (o *operation) logStart() {
	info := &o.Entry.Info
	o.engine.DMALog.Info(logName(info)+" started -", "src", info.Src, "dst", info.Dst, "bytes", info.Describe().Copy.Bytes(), "label", info.Label)
}

// finish counts the operation's result, and fires its event.
func (o *operation) finish(path region.Path, err *fault.Error) {
	e := o.engine
	switch {
	case o.Abandoned():
	case err != nil:
		err = o.countFailure(err)
	default:
		e.Ledger.Copies.Completed[path].Add(1)
		o.Entry.Outcome.Path = path
		if counts := e.Ledger.Copies.Bytes; counts != nil {
			counts[path].Add(uint64(o.Entry.Bytes()))
		}
		o.tag.record(path)
		if e.verbose {
			e.DMALog.Info(logName(&o.Entry.Info)+" completed -", "path", path)
		}
	}
	e.Core.Finish(&o.Op, err)
}

// GiveUp implements ops.Stopper.
func (o *operation) GiveUp(err *fault.Error) {
	if !o.Abandoned() {
		o.engine.Core.Abandon(&o.Op, o.countFailure(err))
	}
}

// countFailure counts and logs a failure, and returns the error with the operation's name.
func (o *operation) countFailure(err *fault.Error) *fault.Error {
	o.engine.Ledger.Copies.Failed.Add(1)
	o.engine.DMALog.Info(logName(&o.Entry.Info)+" failed -", "error", err)
	return err.In(o.Name())
}

// A requestedCopy is an operation that is a single copy, fill or reduction.
type requestedCopy struct {
	operation
	copy activeCopy
}

// Start implements ops.Body.
func (r *requestedCopy) Start() {
	r.engine.Ledger.Copies.Started.Add(1)
	r.copy.Signal = r.startSignal()
	r.copy.start(r.engine, r, r.Entry)
}

// Stop implements ops.Stopper.
func (r *requestedCopy) Stop(err *fault.Error) { r.copy.stop(err) }

// Recycle implements ops.Body.
func (r *requestedCopy) Recycle() {
	r.tag.Record, r.copy.Pattern = nil, nil
	r.engine.spareRequested.Put(r)
}
