package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
)

// A rank with a GPU has stageCount pinned buffers for bytes on their way to it.
// They are apart from the output buffers, and only the GPU holds them up, so two
// ranks that send to each other cannot deadlock on them.
const (
	stageCount = 4
	stageBytes = 256 << 10
)

type staging struct {
	memory []byte
	free   []*stage
	// open takes the bytes that arrive, until it is full or the poll ends.
	open *stage
	// serial numbers the times a stage was opened.
	serial uint64
	// paused holds the peers that wait for a GPU to catch up.
	paused []*link.Peer
}

// A stage is a buffer of portions of copies, all for one GPU.
type stage struct {
	engine   *Engine
	buffer   []byte
	used     int
	device   *device.Device
	batch    device.Batch
	portions []portion
}

type portion struct {
	peer *link.Peer
	item uint64
	ref  mem.Ref
	// bytes go to a position of layout.
	bytes    []byte
	layout   layout.Layout
	position int64
	// holds is set on a peer's first portion, which keeps its later ones from
	// being acknowledged too.
	holds bool
}

// prepareStaging pins the buffers of both directions, and the mill's. Call it without the lock.
func (e *Engine) prepareStaging(device *device.Device) error {
	memory, err := memfd.Private((stageCount + 2) * stageBytes)
	if err != nil {
		return err
	}
	for _, buffers := range [][]byte{memory, e.pool.Memory()} {
		// A broken GPU has a report of its own.
		if err := device.Pin(buffers); err != nil && device.Status().Error == "" {
			e.gpuLog.Warn("staging GPU copies through pageable memory, which is slower", "reason", err)
			break
		}
	}
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.staging.memory = memory
	e.mill.operands, e.mill.current = memory[stageCount*stageBytes:][:stageBytes], memory[(stageCount+1)*stageBytes:]
	for i := range stageCount {
		s := &stage{engine: e, buffer: memory[i*stageBytes:][:stageBytes]}
		s.batch.Done = e.whenDone(s.done)
		e.staging.free = append(e.staging.free, s)
	}
	return nil
}

func (s *staging) close() {
	if s.memory != nil {
		memfd.Unmap(s.memory)
	}
}

// stageFor returns a stage with room, or nil.
func (e *Engine) stageFor(device *device.Device) *stage {
	s := &e.staging
	if s.open != nil && (s.open.device != device || s.open.used == stageBytes) {
		e.submitStage()
	}
	if n := len(s.free); s.open == nil && n > 0 {
		s.open, s.free = s.free[n-1], s.free[:n-1]
		s.open.device = device
		s.serial++
	}
	return s.open
}

func (e *Engine) submitStage() {
	s := e.staging.open
	if s == nil {
		return
	}
	if e.staging.open = nil; s.used == 0 {
		e.staging.free = append(e.staging.free, s)
		return
	}
	for i := range s.portions {
		p := &s.portions[i]
		stageTransfers(&s.batch, device.HostToDevice, p.bytes, side{base: p.ref.Pointer(), layout: &p.layout, position: p.position})
	}
	e.give(s.device, &s.batch)
}

func (s *stage) done(err *fault.Error) {
	e := s.engine
	for i := range s.portions {
		p := &s.portions[i]
		if err != nil {
			p.peer.Reject(p.item, err)
		}
		p.ref.Release()
	}
	for i := range s.portions {
		if p := &s.portions[i]; p.holds {
			p.peer.Unhold(p.item)
		}
	}
	s.used, s.portions, s.batch.Transfers = 0, s.portions[:0], s.batch.Transfers[:0]
	e.staging.free = append(e.staging.free, s)
	e.staging.resume()
	e.confirm()
}

func (s *staging) pause(peer *link.Peer) { s.paused = append(s.paused, peer) }

func (s *staging) resume() {
	for _, peer := range s.paused {
		peer.Resume()
	}
	s.paused = s.paused[:0]
}

// deviceSink is a sink whose destination is on a GPU.
type deviceSink sink

func (d *deviceSink) Write(p []byte) int {
	if d.muted {
		return len(p)
	}
	taken := 0
	for taken < len(p) {
		n := copy(d.Window(len(p)-taken), p[taken:])
		if n == 0 {
			d.engine.staging.pause(d.peer)
			break
		}
		d.Wrote(n)
		taken += n
	}
	return taken
}

func (d *deviceSink) Window(limit int) []byte {
	if d.muted {
		return nil
	}
	s := d.engine.stageFor(d.ref.Device())
	if s == nil {
		return nil
	}
	return s.buffer[s.used:min(s.used+limit, stageBytes)]
}

func (d *deviceSink) Wrote(n int) {
	staging, item := &d.engine.staging, d.peer.Incoming()
	s := staging.open
	if last := len(s.portions) - 1; last < 0 || s.portions[last].peer != d.peer || s.portions[last].item != item {
		holds := d.heldBy != staging.serial
		if d.heldBy = staging.serial; holds {
			d.peer.Hold()
		}
		s.portions = append(s.portions, portion{
			peer: d.peer, item: item, ref: d.ref.Clone(), holds: holds, bytes: s.buffer[s.used:s.used], layout: d.dst.layout, position: d.position,
		})
	}
	p := &s.portions[len(s.portions)-1]
	p.bytes = p.bytes[:len(p.bytes)+n]
	s.used += n
	d.position += int64(n)
}

func (d *deviceSink) End() error { return (*sink)(d).End() }
