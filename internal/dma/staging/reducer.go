package staging

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
)

const (
	// maxBacklogBytes limits the queued operands of GPU reductions. At the limit, reading from their senders stops.
	maxBacklogBytes = 1 << 20
	// queueEntryBytes is about what a queued turn costs besides its operands.
	queueEntryBytes = 512
)

// The hostReducer downloads a chunk of a GPU's memory, combines it with the operands on the host, and uploads the
// result. It does one chunk at a time, called a turn, which makes reductions into a GPU atomic against each other.
type hostReducer struct {
	// The turn that is running has these two page-locked buffers, the batch and the work.
	operands, current []byte
	batch             device.Batch
	work              hostWork
	// turns holds the functions that wait to run. Each must lead to a call of endTurn.
	turns fifo.Queue[func()]
	// busy is set during a turn. starting is set inside startTurns, so that turns which end at once do not recurse.
	busy, starting bool
	backlogBytes   int
}

func (r *hostReducer) queueTurn(turn func()) {
	r.turns.Push(turn)
	r.startTurns()
}

func (r *hostReducer) endTurn() {
	r.busy = false
	r.startTurns()
}

func (r *hostReducer) startTurns() {
	if r.starting {
		return
	}
	r.starting = true
	for !r.busy && r.turns.Len() > 0 {
		r.busy = true
		r.turns.Pop()()
	}
	r.starting = false
}

// Start starts a fill or a reduction whose ends both belong to this rank, and of which at least one is on a GPU.
func (s *Stager) Start(c *datapath.Copy) {
	c.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
	s.reducer.queueTurn(func() { s.doChunk(c, 0) })
}

// doChunk is one turn of a copy. It does the chunk at a position, or ends the copy.
func (s *Stager) doChunk(c *datapath.Copy, at int64) {
	r := &s.reducer
	if at == c.Bytes || c.Err != nil {
		c.Owner.Finish(c.Err)
		r.endTurn()
		return
	}
	n := min(c.Bytes-at, bufferBytes)
	operands := r.operands[:n]
	done := func(err *fault.Error) {
		c.Err = cmp.Or(c.Err, err)
		r.queueTurn(func() { s.doChunk(c, at+n) })
		r.endTurn()
	}
	loaded := func(err *fault.Error) {
		if err != nil {
			done(err)
		} else {
			s.reduce(c.DstAt(at), c.Kernel, operands, done)
		}
	}
	switch {
	case c.Pattern != nil:
		s.compute(operands, func() *fault.Error {
			c.Pattern.Pack(operands, at)
			return nil
		}, s.thenUpload(operands, c.DstAt(at), done))
	case c.Src.OnHost():
		s.compute(operands, func() *fault.Error { return s.host.Pack(operands, c.SrcAt(at)).In("source") }, loaded)
	default:
		s.transfer(device.DeviceToHost, operands, c.SrcAt(at), loaded)
	}
}

// Backlogged reports whether too many operands are queued to take more.
func (s *Stager) Backlogged() bool { return s.reducer.backlogBytes >= maxBacklogBytes }

// PauseIfBacklogged is like Backlogged. If it reports true, the lane is resumed later.
func (s *Stager) PauseIfBacklogged(from *link.Lane) bool {
	if !s.Backlogged() {
		return false
	}
	s.paused = append(s.paused, from)
	return true
}

// QueueOperands queues at most a chunk of operands that a peer has sent for a reduction into a GPU, and keeps the
// slice. The peer's item is not acknowledged until they have been applied.
func (s *Stager) QueueOperands(from *link.Lane, to datapath.Cursor, kernel arith.Kernel, operands []byte) {
	r, item := &s.reducer, from.Incoming()
	// The sink reuses its pin and its layout for the next item.
	own := datapath.Cursor{Ref: new(to.Ref.Clone()), Layout: new(*to.Layout), Position: to.Position}
	r.backlogBytes += len(operands) + queueEntryBytes
	from.DelayAck()
	r.queueTurn(func() {
		s.reduce(own, kernel, operands, func(err *fault.Error) {
			own.Ref.Release()
			s.env.ResumeAck(from, item, err)
			r.backlogBytes -= len(operands) + queueEntryBytes
			s.resumeLanes()
			r.endTurn()
		})
	})
}

// reduce combines operands with the numbers at a cursor, on the host or on a GPU, during a turn.
func (s *Stager) reduce(to datapath.Cursor, kernel arith.Kernel, operands []byte, done func(*fault.Error)) {
	if to.Ref.Device() == nil {
		s.compute(operands, func() *fault.Error { return s.host.Reduce(to, kernel, operands).In("destination") }, done)
		return
	}
	current := s.reducer.current[:len(operands)]
	s.transfer(device.DeviceToHost, current, to, func(err *fault.Error) {
		if err != nil {
			done(err)
			return
		}
		s.compute(operands, func() *fault.Error {
			kernel.Apply(current, operands)
			return nil
		}, s.thenUpload(current, to, done))
	})
}

// thenUpload returns a function that uploads a buffer, unless it is given an error. Either way, done gets the result.
func (s *Stager) thenUpload(buffer []byte, to datapath.Cursor, done func(*fault.Error)) func(*fault.Error) {
	return func(err *fault.Error) {
		if err != nil {
			done(err)
		} else {
			s.transfer(device.HostToDevice, buffer, to, done)
		}
	}
}

// transfer uploads or downloads one of the reducer's buffers, and then calls done with the lock.
func (s *Stager) transfer(kind device.Kind, buffer []byte, at datapath.Cursor, done func(*fault.Error)) {
	if s.env.Closing {
		done(ops.ErrClosed)
		return
	}
	batch := &s.reducer.batch
	batch.Transfers = batch.Transfers[:0]
	addTransfers(batch, kind, buffer, at)
	batch.Done = s.env.WhenDone(done)
	s.env.SubmitBatch(at.Ref.Device(), batch)
}
