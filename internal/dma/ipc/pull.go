package ipc

import (
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/datapath"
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

// An imported is another rank's allocation, as one of this rank's GPUs sees it.
type imported struct {
	export device.Export
	// settled is set once the driver has answered, and base or err has its answer. Until then, pulls queue in waiting.
	settled bool
	base    gpu.Pointer
	err     *fault.Error
	waiting []*pull
	// users counts the unfinished pulls. The last one closes idle, if that is set.
	users int
	idle  chan struct{}
}

// A pull is the destination's side of a copy. The peer's item is acknowledged once the GPU has read the bytes.
type pull struct {
	copier   *Copier
	lane     *link.Lane
	item     uint64
	from     *imported
	to       mem.Ref
	dst, src layout.Layout
	// next is the first position that is in no batch yet.
	next  int64
	batch device.Batch
}

// An offerSink receives the Offers of one lane. It implements link.Sink.
type offerSink struct {
	copier  *Copier
	lane    *link.Lane
	head    datapath.Head
	payload []byte
}

func (k *Copier) onOffer(from *link.Lane, size int64, head []byte) (link.Sink, error) {
	s := k.sinks.Of(from)
	s.copier, s.lane = k, from
	err := k.env.ReadHead(&s.head, from, wire.Offer, size, head)
	if err != nil || size > maxOfferBytes || s.head.Dst.OnHost() {
		return nil, wire.ErrMalformed
	}
	s.payload = s.payload[:0]
	return s, nil
}

func (s *offerSink) Write(p []byte) int {
	s.payload = append(s.payload, p...)
	return len(p)
}

func (*offerSink) Window(int) []byte { return nil }
func (*offerSink) Wrote(int)         {}

// End checks the offer, and starts its pull.
func (s *offerSink) End() error {
	k, dst, r := s.copier, &s.head.Dst, wire.NewReader(s.payload)
	var src layout.Layout
	src.Read(&r)
	export := device.Export{Process: r.Uint64(), Serial: r.Uint64(), Base: gpu.Pointer(r.Uint64()), Bytes: r.Int64()}
	copy(export.Handle[:], r.Bytes(len(export.Handle)))
	if r.End() != nil {
		return nil // The connection has ended within the offer, which leads to a verdict of its own.
	}
	var to mem.Ref
	err := k.env.HoldSignal(&s.head, s.lane)
	if err == nil {
		err = k.env.CheckAndPin(&to, dst)
	}
	if err != nil {
		s.lane.Reject(s.lane.Incoming(), err.In("destination"))
		return nil
	}
	if !src.Fits(export.Bytes) || src.Bytes() != dst.Layout.Bytes() || src.Bytes() == 0 {
		to.Release()
		return wire.ErrMalformed
	}
	p := k.sparePulls.Get()
	if p.batch.Done == nil {
		p.copier, p.batch.Done = k, k.env.WhenDone(p.proceed)
	}
	p.lane, p.item = s.lane, s.lane.Incoming()
	p.to, p.dst, p.src, p.next = to, dst.Layout, src, 0
	p.from = k.importOf(importKey{rank: s.lane.Rank(), serial: export.Serial, device: to.Device()}, export)
	p.from.users++
	s.lane.DelayAck()
	k.env.Counters.Complete(s.lane, p.item)
	if p.from.settled {
		p.proceed(p.from.err)
	} else {
		p.from.waiting = append(p.from.waiting, p)
	}
	return nil
}

// importOf returns the import of an allocation. If there is none yet, it starts to open the allocation.
func (k *Copier) importOf(key importKey, export device.Export) *imported {
	if known := k.imports[key]; known != nil {
		return known
	}
	m := &imported{export: export}
	k.imports[key] = m
	k.env.Ledger.GPU.Given.Add(1)
	var base gpu.Pointer
	k.env.CallDriver(func() (err error) {
		base, err = key.device.Import(m.export)
		return err
	}, func(err error) {
		k.env.Ledger.GPU.Finished.Add(1)
		m.settled, m.base = true, base
		// If the GPU has failed, this is not a refusal. The pulls' batches then fail with the verdict on the GPU.
		if err != nil && key.device.Status().Error == "" {
			m.err = k.env.Refusal(err)
			// Forget the failure, because the source decides when to try again.
			if k.imports[key] == m {
				delete(k.imports, key)
			}
		}
		for _, p := range m.waiting {
			p.proceed(m.err)
		}
		m.waiting = nil
	})
	return m
}

// proceed takes the result of the previous step. It submits the next batch, or ends the pull.
func (p *pull) proceed(err *fault.Error) {
	k := p.copier
	if bytes := p.dst.Bytes(); err == nil && p.next < bytes {
		dst := datapath.GPUCursor{Base: p.to.Pointer(), Layout: &p.dst, Position: p.next}
		src := datapath.GPUCursor{Base: p.from.base, Layout: &p.src, Position: p.next}
		p.next = datapath.NextBatch(&p.batch, device.DeviceToDevice, dst, src, bytes)
		k.env.SubmitBatch(p.to.Device(), &p.batch)
		return
	}
	p.to.Release()
	p.from.users--
	if p.from.users == 0 && p.from.idle != nil {
		close(p.from.idle)
	}
	p.from = nil
	k.env.ResumeAck(p.lane, p.item, err)
	k.sparePulls.Put(p)
}
