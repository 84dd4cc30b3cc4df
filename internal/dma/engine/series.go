package engine

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/dma/mem"
)

const (
	// maxUnfinishedPieces is how many pieces of a series may be active at once.
	maxUnfinishedPieces = 512
	// tracedPieces is how many pieces of a traced series get spans.
	tracedPieces = 8
	// stackBytes is about what the goroutine of a series costs.
	stackBytes = 8 << 10
)

// A series is one operation that consists of many copies: of fields, of blocks, or of the rows of a gather or a
// scatter. One goroutine iterates over them. It does the small memcpys itself, and starts each of the others as a
// piece. Pieces take the same paths as any copy, and so share writes to the link.
type series struct {
	operation
	*Transfer
	inEngine fifo.Link[*series]
	// err is the first failure. The goroutine reads it without the lock.
	err  atomic.Pointer[fault.Error]
	path region.Path

	// pieces lists the unfinished pieces, and unfinished is their number. started counts all pieces so far.
	pieces              fifo.List[*activeCopy]
	unfinished, started int
	// running is set until the goroutine is done. wakeBelow is positive while it waits for unfinished to fall below
	// that.
	running   bool
	wakeBelow int
	waiter    progress.Waiter
	// fetching is set while the only piece is the copy of the index.
	fetching bool

	// signal is zero unless the series signals a counter. signaledPieces counts the pieces that carry it. While delivery
	// waits, it counts as an unfinished piece.
	signal         counter.Signal
	signaledPieces uint64
	delivery       counter.Delivery
}

// A piece is one copy of a series. It has a ledger entry but no event.
type piece struct {
	copy     activeCopy
	series   *series
	inSeries fifo.Link[*activeCopy]
}

// Start submits a transfer that this engine has checked.
func (e *Engine) Start(ctx context.Context, t *Transfer, after []event.ID, tag Tag) event.ID {
	if len(t.fields) == 1 {
		return e.submit(ctx, &t.fields[0], &t.src, after, &tag)
	}
	if tag.Signals > 0 {
		if err := e.checkSignal(&tag, t.dst.Place); err != nil {
			return e.Refuse(ledger.Copy, tag, err)
		}
	}
	shape, span := t.shape(), ops.SpanOf(ctx)
	timeline := e.Ledger.Sample(ctx, ledger.Copy, "")
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	ticket, err := e.Core.Admit(ctx, t.src.Rank(), t.dst.Rank(), t.heldBytes())
	if err != nil {
		e.Ledger.Refused(timeline, err)
		return e.refuse(ledger.Copy, tag, err)
	}
	s := &series{Transfer: t}
	id := e.Core.Open(&s.Op, s, ledger.Copy, ticket)
	s.describe(e, &tag, t.dst.Place, &shape)
	s.expectSignal(id)
	s.Entry.Trace(span, timeline)
	e.Core.Launch(&s.Op, after)
	return id
}

// heldBytes is about the memory that a series holds while it runs.
func (t *Transfer) heldBytes() int {
	pieces := len(t.fields) + len(t.blocks)
	bytes := len(t.fields)*int(unsafe.Sizeof(datapath.Spec{})) + len(t.blocks)*int(unsafe.Sizeof(dma.Block{}))
	if t.index != nil {
		pieces, bytes = int(t.index.Shape[0]), int(t.index.Bytes())
	}
	return stackBytes + bytes + min(pieces, maxUnfinishedPieces)*ops.PlaceBytes
}

// Start implements ops.Body.
func (s *series) Start() {
	e := s.engine
	e.Ledger.Copies.Started.Add(1)
	e.series.Push(&s.inEngine, s)
	s.signal = s.startSignal()
	err := e.Core.LocalPairError(s.src.Rank(), s.dst.Rank())
	if err == nil && s.signal.IsSet() && s.dst.Rank() == e.Rank {
		err = e.Counters.Accepts(&s.signal)
	}
	if err != nil {
		s.err.Store(err)
		s.finishIfDone()
		return
	}
	if e.verbose {
		s.logStart()
	}
	s.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	s.running = true
	e.unlocked.Add(1)
	e.Node.Go(func() {
		defer e.unlocked.Done()
		err := s.run()
		e.Node.Lock()
		defer e.Node.FlushAndUnlock()
		if err != nil {
			s.Stop(err)
		}
		if s.signal.IsSet() && s.err.Load() == nil {
			s.sendTotal()
		}
		s.running = false
		s.finishIfDone()
	})
}

// run is the goroutine's work. It starts without the lock, as do runIndexed and issue.
func (s *series) run() *fault.Error {
	switch {
	case s.index != nil:
		return s.runIndexed()
	case s.fields == nil:
		return s.issue(s.blockSpecs(slices.Values(s.blocks)))
	}
	return s.issue(s.fieldSpecs)
}

// runIndexed runs a gather or a scatter. If this rank cannot address the index, it first fetches the index.
func (s *series) runIndexed() *fault.Error {
	e := s.engine
	x := &indexReader{host: e.host, index: s.index}
	local, bytes, _ := region.New(e.HostMemory(), arith.Element{Bytes: s.index.ElementBytes}, s.index.Extents())
	var fetch datapath.Spec
	fetch.SetEnds(&local, s.index)
	var err *fault.Error
	addressable := e.canMemcpy(&fetch)
	if addressable {
		err = e.Pin(&x.ref, &fetch.Src)
	}
	if !addressable || isUnmapped(err) {
		local.Handle, err = e.Space.AllocHost(bytes)
		if err != nil {
			return err.In("index")
		}
		defer e.freeIndex(&local)
		fetch.Dst.Handle = local.Handle
		fetched := s.fetchIndex(&fetch)
		if !fetched {
			return nil
		}
		x.index = &local
		err = e.Pin(&x.ref, &fetch.Dst)
	}
	if err != nil {
		return err.In("index")
	}
	err = s.checkIndex(x)
	if err == nil {
		err = s.issue(s.blockSpecs(s.indexedBlocks(x)))
	}
	intact := x.ref.Release()
	if !intact {
		return mem.Freed(x.index.Rank()).In("index")
	}
	return cmp.Or(x.err.In("index"), err)
}

// fetchIndex does the copy of the index as a piece, and reports whether the series can go on.
func (s *series) fetchIndex(fetch *datapath.Spec) bool {
	s.engine.Node.Lock()
	defer s.engine.Node.FlushAndUnlock()
	s.fetching = true
	s.startPiece(fetch)
	s.await(1)
	s.fetching = false
	s.path = region.PathNone
	return s.err.Load() == nil
}

// freeIndex frees a fetched index, and ends any registration through which it came.
func (e *Engine) freeIndex(index *region.Region) {
	_ = e.Space.Free(index.Handle, index.Bytes()) // It is a whole allocation of this rank, so this cannot fail.
	e.Node.Lock()
	defer e.Node.FlushAndUnlock()
	e.rdma.Retire(index.Handle)
}

// issue does or starts every copy, until one fails. It keeps the lock from one piece to the next.
func (s *series) issue(specs iter.Seq[*datapath.Spec]) *fault.Error {
	e := s.engine
	m := mover{engine: e}
	locked, mappable := false, true
	for spec := range specs {
		if s.err.Load() != nil {
			break
		}
		if mappable && spec.Bytes <= hostcopy.ChunkBytes && e.canMemcpy(spec) {
			if locked {
				locked = false
				e.Node.FlushAndUnlock()
			}
			err := m.move(spec)
			if err == nil {
				continue
			}
			if !isUnmapped(err) {
				return err
			}
			mappable = false
		}
		if !locked {
			locked = true
			e.Node.Lock()
		}
		if s.unfinished == maxUnfinishedPieces {
			s.await(maxUnfinishedPieces / 2)
		}
		s.startPiece(spec)
	}
	if !locked {
		e.Node.Lock()
	}
	defer e.Node.FlushAndUnlock()
	s.path = cmp.Or(m.path, s.path)
	return m.pins.Release(m.memories)
}

// await waits until fewer than n pieces are unfinished, or the series has failed.
func (s *series) await(n int) {
	if s.unfinished >= n && s.err.Load() == nil {
		s.wakeBelow = n
		s.engine.Node.Await(context.Background(), &s.waiter)
	}
}

func (s *series) wakeIfDue() {
	if s.unfinished < s.wakeBelow || s.wakeBelow > 0 && s.err.Load() != nil {
		s.wakeBelow = 0
		s.engine.Node.Signal(&s.waiter)
	}
}

func (s *series) startPiece(spec *datapath.Spec) {
	if s.err.Load() != nil {
		return
	}
	e := s.engine
	s.started++
	s.unfinished++
	entry := e.Ledger.Open()
	entry.Info = s.Entry.Info
	entry.Raise(ledger.Partial)
	entry.Src, entry.Dst = spec.Src.Place, spec.Dst.Place
	entry.Dims, entry.Shape[0], entry.ElementBytes = 1, spec.Bytes, 1
	if s.started > tracedPieces {
		entry.Span.Own = false
	}
	entry.Timeline = e.Ledger.Follow(&entry.Span, ledger.Piece)
	p := e.sparePieces.Get()
	p.series, p.copy.Spec, p.copy.Signal = s, *spec, counter.Signal{}
	if s.signal.IsSet() && !s.fetching {
		s.signaledPieces++
		p.copy.Signal = s.signal.As(counter.Piece)
	}
	s.pieces.Push(&p.inSeries, &p.copy)
	p.copy.start(e, p, entry)
}

func (p *piece) finish(path region.Path, err *fault.Error) {
	s := p.series
	s.pieces.Remove(&p.inSeries)
	s.unfinished--
	s.path = path
	s.engine.Ledger.Close(p.copy.Entry)
	p.series = nil
	s.engine.sparePieces.Put(p)
	if s.fetching {
		err = err.In("index: fetching it")
	}
	// The other pieces end by themselves. Stopping them here could change a list that a caller is iterating over.
	s.err.CompareAndSwap(nil, err)
	s.wakeIfDue()
	s.finishIfDone()
}

func (s *series) finishIfDone() {
	if !s.running && s.unfinished == 0 {
		s.engine.series.Remove(&s.inEngine)
		s.finish(s.path, s.err.Load())
	}
}

// Stop implements ops.Stopper.
func (s *series) Stop(err *fault.Error) {
	s.err.CompareAndSwap(nil, err)
	s.wakeIfDue()
	s.delivery.Stop(err)
	for _, c := range s.pieces.Values() {
		if c.inActive.Listed() {
			c.stop(err)
		}
	}
}

// Recycle implements ops.Body.
func (*series) Recycle() {}
