package staging

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A Packer fills output buffers from one GPU's memory. It implements link.AsyncPacker.
type Packer struct {
	env    *datapath.Env
	device *device.Device
	// open collects the transfers into the buffer that is being packed.
	open  *download
	spare fifo.FreeList[download]
}

// A download fills one output buffer.
type download struct {
	batch device.Batch
	done  func(*fault.Error)
}

// Packer returns the Packer of a GPU.
func (s *Stager) Packer(d *device.Device) *Packer {
	for _, p := range s.packers {
		if p.device == d {
			return p
		}
	}
	s.packers = append(s.packers, &Packer{env: s.env, device: d})
	return s.packers[len(s.packers)-1]
}

// Add makes the next Submit fill part of an output buffer with the bytes at a cursor.
func (p *Packer) Add(part []byte, from datapath.Cursor) {
	addTransfers(&p.openDownload().batch, device.DeviceToHost, part, from)
}

func (p *Packer) openDownload() *download {
	if p.open == nil {
		p.open = p.spare.Get()
		p.open.batch.Transfers = p.open.batch.Transfers[:0]
	}
	return p.open
}

// Submit implements link.AsyncPacker.
func (p *Packer) Submit(done func(*fault.Error)) {
	d := p.openDownload() // It is empty if the buffer has only the trailer of a copy.
	p.open = nil
	d.done = done
	if d.batch.Done == nil {
		d.batch.Done = p.env.WhenDone(func(err *fault.Error) {
			d.done(err)
			p.spare.Put(d)
		})
	}
	p.env.SubmitBatch(p.device, &d.batch)
}
