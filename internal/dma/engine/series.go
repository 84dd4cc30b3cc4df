package engine

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/mem"
)

const (
	// seriesWindow is how many pieces of a series may be unfinished.
	seriesWindow = 512
	// stackBytes is about what its goroutine costs.
	stackBytes = 8 << 10
)

// A series is one operation made of many pieces: fields, blocks, or the rows of a
// gather or a scatter. A goroutine goes through them. It moves the small ones
// itself where it can address both ends, and makes a copyOp of each other one, so
// that they take the same paths as any copy, and share writes.
type series struct {
	ops.Op
	*Transfer
	engine   *Engine
	tag      Tag
	inEngine fifo.Link[*series]

	// err is the first failure. The goroutine reads it without the lock.
	err  atomic.Pointer[fault.Error]
	path region.Path
	// pieces holds the unfinished ones, and count is their number.
	pieces fifo.List[*copyOp]
	count  int
	// begun counts all its pieces so far.
	begun int
	// issuing is set until the goroutine is done. While it waits for count to fall
	// below wakeBelow, that is above zero.
	issuing   bool
	wakeBelow int
	waiter    progress.Waiter
	// fetching is set while its only piece is the copy of its index.
	fetching bool
}

// heldBytes is about the memory that a series holds while it runs.
func (t *Transfer) heldBytes(shape *region.Region) int {
	pieces, bytes := len(t.plans)+len(t.blocks), len(t.plans)*int(unsafe.Sizeof(plan{}))+len(t.blocks)*int(unsafe.Sizeof(dma.Block{}))
	if t.index != nil {
		pieces, bytes = int(shape.Shape[0]), int(t.index.Bytes())
	}
	return stackBytes + bytes + min(pieces, seriesWindow)*ops.PlaceBytes
}

func (e *Engine) submitSeries(ctx context.Context, t *Transfer, after []event.ID, tag Tag) event.ID {
	shape, span, trail := t.shape(), ops.SpanOf(ctx), e.ledger.Sample(ctx, ledger.Copy, "")
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	ticket, err := e.core.Admit(ctx, t.src.Rank(), t.dst.Rank(), t.heldBytes(&shape))
	if err != nil {
		e.ledger.Refused(trail, err)
		return e.refuse(ledger.Copy, tag, err)
	}
	s := &series{Transfer: t, engine: e, tag: tag}
	id := e.core.Open(&s.Op, s, ledger.Copy, ticket)
	describe(&s.Entry.Info, t.dst.Place, t.src.Place, &shape)
	s.Entry.Label = tag.Label
	s.Entry.Trace(span, trail)
	e.core.Launch(&s.Op, after)
	return id
}

// Start implements ops.Body.
func (s *series) Start() {
	e := s.engine
	e.ledger.Copies.Started.Add(1)
	e.series.Push(&s.inEngine, s)
	if err := e.core.LocalPairError(s.src.Rank(), s.dst.Rank()); err != nil {
		s.err.Store(err)
		s.finishIfDone()
		return
	}
	if e.verbose {
		e.logStart(&s.Entry.Info)
	}
	s.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	s.issuing = true
	e.copier.unfinished.Add(1)
	e.node.Go(func() {
		defer e.copier.unfinished.Done()
		err := s.run()
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		if err != nil {
			s.Stop(err)
		}
		s.issuing = false
		s.finishIfDone()
	})
}

func (s *series) run() *fault.Error {
	pieces := s.fieldPlans
	switch {
	case s.index != nil:
		return s.runIndexed()
	case s.plans == nil:
		pieces = s.rowPlans(slices.Values(s.blocks))
	}
	return s.issue(pieces)
}

// runIndexed first fetches an index that this rank cannot address.
func (s *series) runIndexed() *fault.Error {
	e, index := s.engine, *s.index
	var at end
	if at.fold(&index); !e.addressable(&at) {
		var err *fault.Error
		index, _, _ = region.New(e.HostMemory(), arith.Element{Bytes: index.ElementBytes}, index.Extents())
		if index.Handle, err = e.space.AllocHost(index.Bytes()); err != nil {
			return err.In("index")
		}
		defer e.freeIndex(&index)
		fetch := plan{src: at, bytes: index.Bytes()}
		fetch.dst.fold(&index)
		e.node.Lock()
		s.fetching = true
		s.startPiece(&fetch)
		s.await(1)
		s.path, s.fetching = region.PathNone, false
		e.node.FlushAndUnlock()
		if s.err.Load() != nil {
			return nil
		}
		at = fetch.dst
	}
	var ref mem.Ref
	switch err := e.pin(&ref, &at); {
	case isUnmapped(err):
		return s.runIndexed()
	case err != nil:
		return err.In("index")
	}
	x := indexReader{memory: ref.Host, region: &index}
	if ref.MayFault() {
		x.guard = &guardedIndex{engine: e}
	}
	err := s.checkIndex(x)
	if err == nil {
		err = s.issue(s.rowPlans(s.indexedBlocks(x)))
	}
	if x.guard != nil && x.guard.err != nil {
		err = x.guard.err
	}
	if !ref.Release() {
		return mem.Freed(at.rank()).In("index")
	}
	return err
}

// freeIndex ends a fetched index, and any registration through which it came.
func (e *Engine) freeIndex(index *region.Region) {
	_ = e.space.Free(index.Handle, index.Bytes()) // It is ours, and whole.
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.doomAll(index.Handle)
}

// issue moves or starts every piece, until one fails.
func (s *series) issue(pieces iter.Seq[*plan]) *fault.Error {
	e := s.engine
	m := mover{engine: e}
	locked := false
	for p := range pieces {
		if s.err.Load() != nil {
			break
		}
		if p.bytes <= chunkBytes && e.choose(p) == byMemcpy {
			if locked {
				locked = false
				e.node.FlushAndUnlock()
			}
			err := m.move(p)
			if err == nil {
				continue
			}
			if !isUnmapped(err) {
				return err
			}
		}
		if !locked {
			locked = true
			e.node.Lock()
		}
		if s.count == seriesWindow {
			s.await(seriesWindow / 2)
		}
		s.startPiece(p)
	}
	if !locked {
		e.node.Lock()
	}
	defer e.node.FlushAndUnlock()
	if m.path != region.PathNone {
		s.path = m.path
	}
	return m.rest()
}

// await waits until fewer than n pieces are unfinished, or the series has failed.
func (s *series) await(n int) {
	if s.count >= n && s.err.Load() == nil {
		s.wakeBelow = n
		s.engine.node.Await(context.Background(), &s.waiter)
	}
}

func (s *series) wake() {
	if s.count < s.wakeBelow || s.wakeBelow > 0 && s.err.Load() != nil {
		s.wakeBelow = 0
		s.engine.node.Signal(&s.waiter)
	}
}

// tracedPieces is how many pieces of a series get spans, if it is traced.
const tracedPieces = 8

func (s *series) startPiece(p *plan) {
	if s.err.Load() != nil {
		return
	}
	e := s.engine
	c := e.spare.Get()
	c.Op, c.plan, c.engine, c.series = ops.Op{Entry: e.ledger.Open()}, *p, e, s
	c.Entry.Info = s.Entry.Info
	c.Entry.Raise(ledger.Partial)
	c.Entry.Src, c.Entry.Dst = p.src.place, p.dst.place
	c.Entry.Dims, c.Entry.Shape[0], c.Entry.ElementBytes = 1, p.bytes, 1
	if s.begun++; s.begun > tracedPieces {
		c.Entry.Span.Own = false
	}
	c.Entry.Timeline = e.ledger.Follow(&c.Entry.Span, ledger.Piece)
	s.pieces.Push(&c.inSeries, c)
	s.count++
	c.Start()
}

func (s *series) pieceEnded(c *copyOp, err *fault.Error) {
	s.pieces.Remove(&c.inSeries)
	s.count, s.path = s.count-1, c.path
	s.engine.ledger.Close(c.Entry)
	if c.Recycle(); err != nil && s.fetching {
		err = err.In("index: fetching it")
	}
	// The others end by themselves. Stopping them here could disturb a caller that
	// is going through them.
	s.err.CompareAndSwap(nil, err)
	s.wake()
	s.finishIfDone()
}

func (s *series) finishIfDone() {
	if e := s.engine; !s.issuing && s.count == 0 {
		e.series.Remove(&s.inEngine)
		e.finish(&s.Op, s.tag, s.path, s.err.Load())
	}
}

// Stop implements ops.Stopper.
func (s *series) Stop(err *fault.Error) {
	s.err.CompareAndSwap(nil, err)
	s.wake()
	for _, c := range s.pieces.Values() {
		if c.series == s {
			c.Stop(err)
		}
	}
}

// GiveUp implements ops.Stopper.
func (s *series) GiveUp(err *fault.Error) { s.engine.abandon(&s.Op, err) }

// Recycle implements ops.Body.
func (*series) Recycle() {}
