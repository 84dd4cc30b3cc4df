package engine

import (
	"context"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// This file has the engine's part in the signals of copies. Package counter describes the rest.

// A SurplusSignal is an element of Tag.Surplus. That is a linked list so that it takes only one word of every Tag.
type SurplusSignal struct {
	Counter counter.ID
	Next    *SurplusSignal
}

// RefuseSignal returns a failed event for an operation that was told to signal a counter, but is of a kind that cannot.
// It fails the counter too. The operation must take the event as a precondition, so that its failure also reaches any
// ranks that wait for its message, its collective call or its trigger. It takes the lock.
func (e *Engine) RefuseSignal(kind ledger.Kind, tag Tag) event.ID {
	return e.Refuse(kind, tag, fault.New(fault.Invalid, "only a copy, a fill or a one-sided Reduce takes the option Signal; "+
		"to signal a counter once this operation has completed, call Add with After"))
}

// checkSignal checks the counter that an operation is to signal. It needs no lock.
func (e *Engine) checkSignal(tag *Tag, dst region.Place) *fault.Error {
	if tag.Signals > 1 {
		return fault.New(fault.Invalid, "it has %d Signal options; give one, and signal other counters by Add with After", tag.Signals)
	}
	if err := e.Counters.Check(tag.Counter); err != nil {
		return err
	}
	if tag.Counter.Rank != dst.Rank {
		return fault.New(fault.Invalid, "the destination is on rank %d, but %v belongs to rank %d; "+
			"signal a counter of the destination's rank, or signal this one by Add with After", dst.Rank, tag.Counter, tag.Counter.Rank)
	}
	return nil
}

// signalImmediate calls move, which tries an immediate copy of some size, and signals a counter if it succeeds. It does
// nothing if the signal would have to wait for an answer or for credit. It takes the lock.
func (e *Engine) signalImmediate(id counter.ID, bytes int64, move func() (done bool)) (done bool) {
	e.Node.Lock()
	feed := e.Counters.Ready(id)
	switch {
	case feed == nil:
	case bytes <= maxLockedBytes:
		done = move()
	default:
		e.Node.FlushAndUnlock()
		done = move()
		e.Node.Lock()
	}
	if done {
		feed.Add(1)
	}
	e.Node.FlushAndUnlock()
	return done
}

// copyContiguousAndSignal is copyContiguous for a copy that has a signal. It takes the lock.
func (e *Engine) copyContiguousAndSignal(ctx context.Context, dst, src *region.Region, after []event.ID, tag *Tag) (done bool) {
	rank := dst.Place.Rank
	if tag.Signals > 1 || tag.Counter.Rank != rank || uint32(rank) >= uint32(e.Node.Ranks()) || !e.Space.CanMap(int(rank)) {
		return false
	}
	return e.signalImmediate(tag.Counter, dst.Bytes(), func() bool { return e.copyContiguous(ctx, dst, src, after) })
}

// copyImmediatelyAndSignal is copyImmediately for an operation that has a signal. It takes the lock.
func (e *Engine) copyImmediatelyAndSignal(ctx context.Context, s *datapath.Spec, after []event.ID, id counter.ID) (done bool, err *fault.Error) {
	done = e.signalImmediate(id, s.Bytes, func() (moved bool) {
		moved, err = e.copyImmediately(ctx, s, after)
		return moved
	})
	return done, err
}

// expectSignal makes an operation that has just been opened signal the counter of its tag, if it has one.
func (o *operation) expectSignal(id event.ID) {
	o.pending = nil
	if o.tag.Signals > 0 {
		o.pending = o.engine.Counters.Expect(o.tag.Counter, id)
	}
}

// startSignal returns the signal of an operation that is starting, or the zero Signal.
func (o *operation) startSignal() counter.Signal {
	if o.pending == nil {
		return counter.Signal{}
	}
	return o.pending.Start()
}

// carriesSignal reports whether the copy's path takes its signal along, in a Request or in the head of an item.
func (c *activeCopy) carriesSignal() bool {
	return c.Path == askSource || c.Dst.Rank() != c.engine.Rank && !memcpyPaths.has(c.Path) && !c.SignalFollows
}

// sendSignal sends the signal of a copy whose bytes are visible, if its path has not carried it.
func (c *activeCopy) sendSignal() {
	c.Stopper = &c.delivery
	c.engine.Counters.Send(&c.delivery, c, c.Entry, c.Dst.Rank(), c.Signal, 1)
}

// SignalSent implements counter.Sender.
func (c *activeCopy) SignalSent(err *fault.Error) { c.end(err) }

// sendTotal follows the last piece of a series with the number of pieces that the counter's owner must wait for. Those
// that the series has copied itself are visible already.
func (s *series) sendTotal() {
	s.unfinished++
	s.engine.Counters.Send(&s.delivery, s, s.Entry, s.dst.Rank(), s.signal.As(counter.Total), s.signaledPieces)
}

// SignalSent implements counter.Sender.
func (s *series) SignalSent(err *fault.Error) {
	// The series no longer waits on the link to the owner. Its pieces show what it does wait for.
	s.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	s.unfinished--
	s.err.CompareAndSwap(nil, err)
	s.finishIfDone()
}

// The payload of a Put that has a signal ends with one more byte, its trailer. The link pads a copy that fails in its
// last fragment with zeros, so without a trailer the destination would take that copy for a complete one.
var (
	trailerComplete = []byte{1}
	trailerFailed   = []byte{0}
)

// trailer returns the trailer of a stream whose other bytes have been packed, or are about to be written.
func (s *stream) trailer() []byte {
	if s.Item.Withdrawn() || !s.copy.From.Intact() {
		return trailerFailed
	}
	return trailerComplete
}

// A signaledSink is the sink of a copy that has a signal. It keeps the trailer from the destination.
type signaledSink struct{ *sink }

func (s signaledSink) Window(limit int) []byte {
	if s.beforeTrailer == 0 {
		return nil
	}
	return s.sink.Window(int(min(int64(limit), s.beforeTrailer)))
}

func (s signaledSink) Wrote(n int) {
	s.sink.Wrote(n)
	s.beforeTrailer -= int64(n)
}

func (s signaledSink) Write(p []byte) int {
	data := p[:min(int64(len(p)), s.beforeTrailer)]
	taken := 0
	if len(data) > 0 {
		taken = s.sink.Write(data)
		s.beforeTrailer -= int64(taken)
	}
	if taken < len(data) || taken == len(p) {
		return taken
	}
	s.complete = p[taken] == trailerComplete[0]
	return len(p)
}

func (s signaledSink) Unlock(limit int) int {
	if !s.Dst.OnHost() {
		limit = int(min(int64(limit), s.beforeTrailer)) // Such a sink has nothing but windows while it is unlocked.
	}
	return s.sink.Unlock(limit)
}

func (s signaledSink) End() error {
	if s.complete {
		s.engine.Counters.Complete(s.lane, s.lane.Incoming())
	}
	return s.sink.End()
}
