package rdma

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

type grantKey struct {
	peer *link.Peer
	item uint64
}

// A grant is the destination's side of a copy. This rank cannot stop the peer's RDMA writes, so a grant keeps its
// memory pinned and its item unacknowledged until the peer has finished, has died, or has confirmed after a verdict
// that its writes have ended.
type grant struct {
	grantKey
	copier *Copier
	ref    mem.Ref
	dst    use
	// sent is set once the peer has the key.
	sent bool
	// touching is set while Touch checks attached memory for faults. ended and err record an end during that time.
	touching, ended bool
	err             *fault.Error
	flush           device.Batch
}

// CheckReserve returns an error if this rank can never grant a Reserve with this head.
func (k *Copier) CheckReserve(from *link.Peer, head *datapath.Head) *fault.Error {
	onGPU := !head.Dst.OnHost()
	err := from.CanPut(onGPU)
	switch {
	case err != nil:
	case k.network.Registrar == nil || head.Kernel != 0:
		err = errors.ErrUnsupported
	case onGPU && !k.network.BindCUDA:
		err = errors.New("it runs with -gex:bindcuda 0")
	default:
		return nil
	}
	return k.env.LastingRefusal(err)
}

// Grant answers the Reserve that a peer is opening. It takes over the pin of the destination.
func (k *Copier) Grant(from *link.Peer, dst *datapath.End, pin mem.Ref) {
	g := k.spareGrants.Get()
	*g = grant{grantKey: grantKey{from, from.Incoming()}, copier: k, ref: pin, flush: g.flush}
	g.dst = use{user: g, end: *dst, allocationBytes: pin.Bytes}
	k.grants[g.grantKey] = g
	from.DelayAck()
	if !pin.MayFault() {
		g.register(nil)
		return
	}
	g.touching = true
	k.host.Touch(datapath.Cursor{Ref: &g.ref, Layout: &g.dst.end.Layout}, dst.Layout.Bytes(), true, g.register)
}

// register registers the destination, unless touching it has failed or the grant has ended meanwhile.
func (g *grant) register(touchErr *fault.Error) {
	g.touching = false
	if g.ended || touchErr != nil {
		g.end(cmp.Or(g.err, touchErr))
		return
	}
	g.copier.acquire(&g.dst)
	if g.dst.settled() {
		g.onSettled()
	}
}

func (g *grant) onSettled() {
	if g.dst.err != nil {
		g.end(g.dst.err)
		return
	}
	g.sent = true
	g.peer.Post(wire.Grant, append(g.copier.env.Node.Body().Uint64(g.item).Int64(g.dst.start), g.dst.registered.Key()...))
}

func (k *Copier) onWritten(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	item, bytes, last := r.Uint64(), r.Int64(), r.Bool()
	complete := r.Len() > 0 && r.Bool()
	g := k.grants[grantKey{from, item}]
	if r.End() != nil || g == nil || !g.sent || bytes < 0 {
		return wire.ErrMalformed
	}
	from.Landed(bytes)
	if complete {
		k.env.Counters.Complete(&from.Lane, item)
	}
	if last {
		g.end(nil)
	}
	return nil
}

// end releases the grant's memory, and has its item acknowledged once the bytes are visible.
func (g *grant) end(err *fault.Error) {
	if g.touching {
		g.ended = true
		g.err = cmp.Or(g.err, err)
		return
	}
	k, d := g.copier, g.ref.Device()
	delete(k.grants, g.grantKey)
	if g.dst.registration != nil {
		k.release(&g.dst)
	}
	intact := g.ref.Release()
	if !intact {
		err = mem.Freed(k.env.Rank)
	}
	if err != nil {
		g.peer.Reject(g.item, err.In("destination"))
	}
	if !g.sent || d == nil || !d.NeedsFlush() {
		g.acknowledge(nil)
		return
	}
	// The copy's event may release a held stream, whose kernels CUDA does not order after RDMA writes without a flush.
	if g.flush.Done == nil {
		g.flush.Done = k.env.WhenDone(g.acknowledge)
	}
	k.env.Ledger.GPU.Given.Add(1)
	d.Flush(&g.flush)
}

func (g *grant) acknowledge(flushErr *fault.Error) {
	g.copier.env.ResumeAck(&g.peer.Lane, g.item, flushErr.In("destination"))
	g.copier.spareGrants.Put(g)
}

// revoke ends a grant whose peer starts no more puts, and drops any that are on their way.
func (g *grant) revoke() {
	g.peer.Revoke()
	g.end(nil)
}

// Recheck ends the grants on closed links that their peers can no longer use, and asks the other peers to confirm.
func (k *Copier) Recheck() {
	for _, g := range slices.Collect(maps.Values(k.grants)) {
		switch rank := g.peer.Rank(); {
		case !g.peer.Dropped():
		case !g.sent:
			g.end(nil)
		case k.env.Core.Confirmed(rank, k.env.Rank, ledger.WritesEnded):
			g.revoke()
		default:
			k.env.Core.AskToConfirm(rank)
		}
	}
}

// Detach ends the registrations of attached memory, and asks peers to stop writing to it. It returns the verdict on a
// lost peer that may never answer, or nil.
func (k *Copier) Detach(h region.Handle) (lost *fault.Error) {
	k.Retire(h)
	for _, g := range slices.Collect(maps.Values(k.grants)) {
		switch {
		case g.dst.end.Handle != h:
		case !g.sent:
			g.end(mem.Detached(k.env.Rank))
		default:
			g.peer.Reject(g.item, mem.Detached(k.env.Rank).In("destination"))
			if k.env.Core.Evicted(g.peer.Rank()) {
				lost = k.env.Core.LocalPairError(g.peer.Rank(), k.env.Rank)
			}
		}
	}
	return lost
}
