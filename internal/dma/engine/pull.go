package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// maxOfferBytes is more than the payload of any Offer.
const maxOfferBytes = 256

type importKey struct {
	rank   int
	serial uint64
	device *device.Device
}

// An imported is another rank's allocation, as one of our GPUs sees it.
type imported struct {
	export device.Export
	// Once it is opened, either base or err is set. Pulls wait in waiting until then.
	opened  bool
	base    gpu.Pointer
	err     *fault.Error
	waiting []*pull
	// users counts the unfinished pulls. idle, if it is set, is closed by the last.
	users int
	idle  chan struct{}
}

// A pull is a copy that was offered to us.
type pull struct {
	engine   *Engine
	peer     *link.Peer
	item     uint64
	from     *imported
	to       mem.Ref
	dst, src layout.Layout
	next     int64
	batch    device.Batch
}

// offerSink is a sink that takes an Offer.
type offerSink sink

func (e *Engine) onOffer(from *link.Peer, size int64, head []byte) (link.Sink, error) {
	s, r := e.sinkOf(from), wire.NewReader(head)
	s.dst.read(&r, e.rank)
	s.kernel = 0
	if s.follow(&r); r.End() != nil || size > maxOfferBytes || s.dst.onHost() {
		return nil, wire.ErrMalformed
	}
	s.offer = s.offer[:0]
	return (*offerSink)(s), nil
}

func (o *offerSink) Write(p []byte) int {
	o.offer = append(o.offer, p...)
	return len(p)
}

func (*offerSink) Window(int) []byte { return nil }
func (*offerSink) Wrote(int)         {}

func (o *offerSink) End() error {
	var (
		e   = o.engine
		src layout.Layout
		to  mem.Ref
	)
	r := wire.NewReader(o.offer)
	src.Read(&r)
	export := device.Export{Process: r.Uint64(), Serial: r.Uint64(), Base: gpu.Pointer(r.Uint64()), Bytes: r.Int64()}
	if copy(export.Handle[:], r.Bytes(len(export.Handle))); r.End() != nil {
		// The connection has ended within it.
		return nil // That has a verdict of its own.
	}
	err := e.space.Check(e.rank, o.dst.handle)
	if err == nil {
		err = e.pin(&to, &o.dst)
	}
	if err != nil {
		(*sink)(o).reject(err)
		return nil
	}
	if !src.Fits(export.Bytes) || src.Bytes() != o.dst.layout.Bytes() || src.Bytes() == 0 {
		to.Release()
		return wire.ErrMalformed
	}
	p := e.sharing.spare.Get()
	if p.batch.Done == nil {
		p.batch.Done = e.whenDone(p.proceed)
	}
	p.engine, p.peer, p.item, p.to, p.dst, p.src, p.next = e, o.peer, o.peer.Incoming(), to, o.dst.layout, src, 0
	p.from = e.importOf(importKey{rank: o.peer.Rank(), serial: export.Serial, device: to.Device()}, export)
	p.from.users++
	if o.peer.Hold(); p.from.opened {
		p.proceed(p.from.err)
	} else {
		p.from.waiting = append(p.from.waiting, p)
	}
	return nil
}

func (e *Engine) importOf(key importKey, export device.Export) *imported {
	if known := e.sharing.imports[key]; known != nil {
		return known
	}
	m := &imported{export: export}
	e.sharing.imports[key] = m
	e.ledger.GPU.Given.Add(1)
	e.sharing.calls.Go(func() {
		base, err := key.device.Import(m.export)
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		e.ledger.GPU.Finished.Add(1)
		// A broken GPU fails the copies by itself, once it has had its verdict.
		if m.opened, m.base = true, base; err != nil && key.device.Status().Error == "" {
			m.err = e.unshared(err)
			// The source decides when to try again.
			if e.sharing.imports[key] == m {
				delete(e.sharing.imports, key)
			}
		}
		for _, p := range m.waiting {
			p.proceed(m.err)
		}
		m.waiting = nil
	})
	return m
}

// proceed starts the next batch, or ends the pull.
func (p *pull) proceed(err *fault.Error) {
	e := p.engine
	if bytes := p.dst.Bytes(); err == nil && p.next < bytes {
		dst, src := side{base: p.to.Pointer(), layout: &p.dst, position: p.next}, side{base: p.from.base, layout: &p.src, position: p.next}
		p.next = nextBatch(&p.batch, device.DeviceToDevice, dst, src, bytes)
		e.give(p.to.Device(), &p.batch)
		return
	}
	if err != nil {
		p.peer.Reject(p.item, err)
	}
	p.to.Release()
	p.peer.Unhold(p.item)
	if p.from.users--; p.from.users == 0 && p.from.idle != nil {
		close(p.from.idle)
	}
	p.from = nil
	e.sharing.spare.Put(p)
	e.confirm()
}

func (e *Engine) onUnshare(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	serial := r.Uint64()
	e.closeImports(func(key importKey) bool { return key.rank == from.Rank() && key.serial == serial },
		func() { from.Post(wire.Unshared, e.node.Body().Uint64(serial)) })
	return r.End()
}

// closeImports closes some imports once they are idle, and then calls done with the lock.
func (e *Engine) closeImports(chosen func(importKey) bool, done func()) {
	s := &e.sharing
	var closing []func()
	for _, key := range slices.Collect(maps.Keys(s.imports)) {
		if m := s.imports[key]; chosen(key) {
			delete(s.imports, key)
			if m.idle = make(chan struct{}); m.users == 0 {
				close(m.idle)
			}
			closing = append(closing, func() {
				if <-m.idle; m.base != 0 {
					key.device.Unimport(m.export, m.base)
				}
			})
		}
	}
	// An earlier call may still be closing one of those that were chosen.
	earlier, ended := s.closed, make(chan struct{})
	if len(closing) == 0 && earlier == nil {
		done()
		return
	}
	s.closed = ended
	s.calls.Go(func() {
		for _, f := range closing {
			f()
		}
		if earlier != nil {
			<-earlier
		}
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		if close(ended); s.closed == ended {
			s.closed = nil
		}
		done()
	})
}

// CloseImports returns once this rank has no other's GPU memory open, or when ctx ends.
// The job must be quiet.
func (e *Engine) CloseImports(ctx context.Context) {
	closed := make(chan struct{})
	e.node.Lock()
	e.closeImports(func(importKey) bool { return true }, func() { close(closed) })
	e.node.FlushAndUnlock()
	select {
	case <-closed:
	case <-ctx.Done():
	}
}
