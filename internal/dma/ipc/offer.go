package ipc

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/wire"
)

// A refusal affects only the copies that it concerns, and only until an attempt succeeds:
//
//   - If an allocation cannot be exported, copies from it take another path.
//   - If a GPU cannot open an allocation, copies from that allocation to that GPU take another path.
//   - If a GPU fails to open widenAfter allocations of another GPU in a row, the pair is probably at fault. The first
//     offer of each further allocation then backs off too. Allocations that are already open are still used.
const widenAfter = 2

// An export is an allocation of this rank that other ranks may have open.
type export struct {
	// The Export has no handle while retry is failing. exporting is set during another attempt to get one.
	device.Export
	retry     datapath.Retry
	exporting bool
	// importers are the GPUs that it has been offered to, and ranks their owners.
	importers map[datapath.MemoryPair]*importer
	ranks     []int
	// unshared is set once the ranks have been asked to close it, and is closed when all have.
	unshared chan struct{}
}

// An importer is a GPU that an allocation has been offered to.
type importer struct {
	opened bool
	retry  datapath.Retry
}

type pairRefusals struct {
	allocations int
	retry       datapath.Retry
}

// A refusalCause is the driver's error, and which end had it. It leaves out the ranks and the GPUs, so that a cause
// which all of them share is logged once.
type refusalCause struct {
	atDestination bool
	driverError   string
}

// An offer is the source's side of a copy. It implements link.Source.
type offer struct {
	datapath.Outgoing
	copier   *Copier
	importer *importer
	payload  wire.Body
}

// Start offers a copy to its destination. It calls Replan if IPC has recently been refused for it.
func (k *Copier) Start(c *datapath.Copy) {
	x := k.exportOf(c)
	if x.retry.Failing() {
		k.exportAgain(x, c)
		c.Owner.Replan()
		return
	}
	to := k.importerIfDue(x, c.Memories())
	if to == nil {
		c.Owner.Replan()
		return
	}
	if !slices.Contains(x.ranks, c.Dst.Rank()) {
		x.ranks = append(x.ranks, c.Dst.Rank())
	}
	// The handle covers the driver's whole allocation, of which the source may be a part.
	within := c.Src.Layout
	within.Offset += int64(c.From.Pointer() - x.Base)
	o := k.spareOffers.Get()
	o.copier, o.importer = k, to
	o.payload = append(within.Append(o.payload[:0]).Uint64(x.Process).Uint64(x.Serial).Uint64(uint64(x.Base)).Int64(x.Bytes), x.Handle[:]...)
	o.Item.Source, o.Item.Size, o.Item.Exact = o, int64(len(o.payload)), true
	o.Item.ToGPU = true // Its acknowledgement waits for the GPU's read, and so would those of later copies to host memory.
	o.Send(k.env, c, wire.Offer)
}

func (k *Copier) exportOf(c *datapath.Copy) *export {
	described, err := c.From.Export()
	x := k.exports[described.Serial]
	if x == nil {
		x = &export{Export: *described, importers: map[datapath.MemoryPair]*importer{}}
		k.exports[x.Serial] = x
		if err != nil {
			x.retry.Failed()
			k.logRefusal(c, false, err)
		}
	}
	return x
}

// exportAgain asks the driver for the handle again, if an attempt is due. Only later copies benefit.
func (k *Copier) exportAgain(x *export, c *datapath.Copy) {
	if x.exporting {
		return
	}
	x.exporting = x.retry.Due()
	if !x.exporting {
		return
	}
	ref, described := c.From.Clone(), x.Export
	k.env.CallDriver(func() (err error) {
		described, err = ref.Device().ExportAgain(described)
		return err
	}, func(err error) {
		ref.Release()
		x.exporting = false
		if err == nil {
			x.Export = described
			x.retry.Succeeded()
		}
	})
}

// importerIfDue counts a copy, and returns the importer to offer it to, or nil if the copy should not try.
func (k *Copier) importerIfDue(x *export, pair datapath.MemoryPair) *importer {
	to, due := x.importers[pair], true
	if to != nil {
		due = to.retry.Due()
	} else if refusals := k.refusals[pair]; refusals != nil {
		due = refusals.retry.Due()
	}
	if !due {
		return nil
	}
	if to == nil {
		to = new(importer)
		x.importers[pair] = to
	}
	return to
}

func (o *offer) Pack(dst []byte, offset int64) { copy(dst, o.payload[offset:]) }
func (o *offer) Span(offset int64) []byte      { return o.payload[offset:] }

func (o *offer) Finished(err *fault.Error) {
	if err == nil && !o.importer.opened {
		*o.importer = importer{opened: true}
		delete(o.copier.refusals, o.Copy.Memories())
	}
	o.FinishOrReplan(err, o.recordRefusal)
	o.copier.spareOffers.Put(o)
}

func (o *offer) recordRefusal(reason *fault.Error) {
	k, pair := o.copier, o.Copy.Memories()
	if o.importer.retry.Failing() {
		return
	}
	o.importer.opened = false
	o.importer.retry.Failed()
	if k.refusals[pair] == nil {
		k.refusals[pair] = new(pairRefusals)
	}
	refusals := k.refusals[pair]
	refusals.allocations++
	if refusals.allocations >= widenAfter {
		refusals.retry.Failed()
	}
	k.logRefusal(o.Copy, true, reason)
}

func (k *Copier) logRefusal(c *datapath.Copy, atDestination bool, reason error) {
	// Only the text of a destination's error reaches this rank. It ends with the driver's error.
	text := reason.Error()
	cause := refusalCause{atDestination: atDestination, driverError: text[strings.LastIndex(text, ":")+1:]}
	if !k.logged[cause] {
		k.logged[cause] = true
		k.env.GPULog.Warn("CUDA IPC was refused, so such copies are staged through the host, which is slower, until a later attempt succeeds",
			"gpu", c.Src.Place.GPU, "peer", c.Dst.Rank(), "reason", reason)
	}
}
