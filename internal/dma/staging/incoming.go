package staging

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
)

// A stagingBuffer collects portions of incoming copies, all for one GPU, and is uploaded as one batch.
type stagingBuffer struct {
	buffer   []byte
	used     int
	device   *device.Device
	batch    device.Batch
	portions []portion
	// held has each lane's first item in the buffer. Its DelayAck also covers the later items.
	held []laneItem
	// filler is the lane whose item is the only one in the buffer, until that item ends. Nothing waits for the upload of
	// such a buffer, so it stays open until it is full. kept is set once that has put off an upload.
	filler *link.Lane
	kept   bool
}

type laneItem struct {
	lane *link.Lane
	item uint64
}

// A portion is the bytes of one item in a staging buffer, and where they go.
type portion struct {
	laneItem
	bytes    []byte
	ref      mem.Ref
	layout   layout.Layout
	position int64
}

// Write stages a prefix of a peer's bytes p, which belong at the cursor, and returns the prefix's length. If that is
// not all of p, the buffers are full, and the lane is resumed once one is free.
func (s *Stager) Write(from *link.Lane, to datapath.Cursor, p []byte) (taken int) {
	for taken < len(p) {
		n := copy(s.Window(to.Ref.Device(), len(p)-taken), p[taken:])
		if n == 0 {
			s.paused = append(s.paused, from)
			break
		}
		s.Wrote(from, to, n)
		to.Position += int64(n)
		taken += n
	}
	return taken
}

// Window returns room for up to limit bytes that are on their way to a GPU, or nil if the buffers are full.
func (s *Stager) Window(d *device.Device, limit int) []byte {
	if s.open != nil && (s.open.device != d || s.open.used == bufferBytes) {
		s.uploadOpenBuffer()
	}
	if s.open == nil {
		last := len(s.free) - 1
		if last < 0 {
			return nil
		}
		s.open, s.free = s.free[last], s.free[:last]
		s.open.device = d
	}
	return s.open.buffer[s.open.used:min(s.open.used+limit, bufferBytes)]
}

// Wrote records that a peer's next n bytes have been read into the last Window, and belong at the cursor. The peer's
// item is not acknowledged until they are on the GPU.
func (s *Stager) Wrote(from *link.Lane, to datapath.Cursor, n int) {
	st, incoming := s.open, laneItem{from, from.Incoming()}
	if len(st.portions) == 0 || st.portions[len(st.portions)-1].laneItem != incoming {
		if !slices.ContainsFunc(st.held, func(held laneItem) bool { return held.lane == from }) {
			from.DelayAck()
			st.held = append(st.held, incoming)
		}
		st.filler, st.kept = nil, false
		if len(st.portions) == 0 {
			st.filler = from
		}
		st.portions = append(st.portions, portion{
			laneItem: incoming, bytes: st.buffer[st.used:st.used], ref: to.Ref.Clone(), layout: *to.Layout, position: to.Position,
		})
	}
	p := &st.portions[len(st.portions)-1]
	p.bytes = p.bytes[:len(p.bytes)+n]
	st.used += n
}

// A Loan is room in a staging buffer that one lane may fill without the lock.
type Loan struct {
	Room []byte
	// Used is how much of Room the lane has filled.
	Used   int
	buffer *stagingBuffer
}

// Lend is like Window, but nothing else uses the buffer until Return. The Loan has no Room if the buffers are full.
func (s *Stager) Lend(d *device.Device, limit int) Loan {
	room := s.Window(d, limit)
	if room == nil {
		return Loan{}
	}
	loan := Loan{Room: room, buffer: s.open}
	s.open = nil
	return loan
}

// Return ends a Loan, whose bytes belong at the cursor.
func (s *Stager) Return(loan *Loan, from *link.Lane, to datapath.Cursor) {
	s.uploadOpenBuffer()
	s.open = loan.buffer
	if loan.Used > 0 {
		s.Wrote(from, to, loan.Used)
	}
	if s.open.filler != from {
		s.open.filler = nil // Its item may have ended during the loan.
	}
	s.uploadUnlessFilling()
	*loan = Loan{}
}

// EndItem says that no more bytes of a lane's item will be staged. Those that have been are uploaded now, or with the
// other items of this poll.
func (s *Stager) EndItem(from *link.Lane) {
	if st := s.open; st != nil && st.filler == from {
		st.filler = nil
		if st.kept {
			s.uploadOpenBuffer()
		}
	}
}

// uploadUnlessFilling uploads the open buffer, unless it has room for more of its only item.
func (s *Stager) uploadUnlessFilling() {
	if st := s.open; st != nil && st.filler != nil && st.used < bufferBytes {
		st.kept = true
	} else {
		s.uploadOpenBuffer()
	}
}

// uploadOpenBuffer uploads the open buffer, if it has any bytes.
func (s *Stager) uploadOpenBuffer() {
	st := s.open
	if st == nil {
		return
	}
	s.open = nil
	if st.used == 0 {
		s.free = append(s.free, st)
		s.resumeLanes()
		return
	}
	for i := range st.portions {
		p := &st.portions[i]
		addTransfers(&st.batch, device.HostToDevice, p.bytes, datapath.Cursor{Ref: &p.ref, Layout: &p.layout, Position: p.position})
	}
	s.env.SubmitBatch(st.device, &st.batch)
}

func (s *Stager) uploadDone(st *stagingBuffer, err *fault.Error) {
	for i := range st.portions {
		p := &st.portions[i]
		if err != nil {
			p.lane.Reject(p.item, err)
		}
		p.ref.Release()
	}
	for _, held := range st.held {
		s.env.ResumeAck(held.lane, held.item, nil)
	}
	st.filler, st.kept = nil, false
	st.used, st.portions, st.held, st.batch.Transfers = 0, st.portions[:0], st.held[:0], st.batch.Transfers[:0]
	s.free = append(s.free, st)
	s.resumeLanes()
}

func (s *Stager) resumeLanes() {
	for _, lane := range s.paused {
		lane.Resume()
	}
	s.paused = s.paused[:0]
}
