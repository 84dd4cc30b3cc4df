package rdma

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// maxPromptGrants is how many grants a rank may have whose Reserve it has acknowledged. Any further grant delays that
// acknowledgement until it ends, so the link's credit bounds what peers can make the rank hold.
const maxPromptGrants = 4096

type grantKey struct {
	peer *link.Peer
	item uint64
}

// A grant is the destination's side of a copy. This rank cannot stop the peer's RDMA writes, so a grant keeps its
// memory pinned until the peer has finished, has died, or has confirmed after a verdict that its writes have ended.
type grant struct {
	grantKey
	copier *Copier
	ref    mem.Ref
	dst    use
	signal counter.Signal
	// trace is nil unless the copy is traced.
	trace link.IncomingTrace
	// since is the connection that has brought the Reserve.
	since     link.Connection
	delaysAck bool
	// sent is set once the peer has the key, and complete once it has said that it has written every byte.
	sent, complete bool
	// touching is set while Touch checks attached memory for faults. ended records an end during that time.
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
func (k *Copier) Grant(from *link.Peer, head *datapath.Head, pin mem.Ref) {
	g, dst := k.spareGrants.Get(), &head.Dst
	*g = grant{
		grantKey: grantKey{from, from.Incoming()}, copier: k, ref: pin, signal: head.Signal, trace: from.TakeTrace(),
		since: from.Connection(), delaysAck: k.promptGrants == maxPromptGrants, flush: g.flush,
	}
	g.dst = use{user: g, end: *dst, allocationBytes: pin.Bytes}
	k.grants[g.grantKey] = g
	k.granting[from.Rank()]++
	if g.delaysAck {
		from.DelayAck()
	} else {
		k.promptGrants++
	}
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
		g.end(touchErr)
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
	item, over, bytes, last, complete := r.Uint64(), link.Connection(r.Uint64()), r.Int64(), r.Bool(), r.Bool()
	g := k.grants[grantKey{from, item}]
	if r.End() != nil || g == nil || !g.sent || bytes < 0 {
		return wire.ErrMalformed
	}
	from.Landed(over, bytes)
	if !last {
		return nil
	}
	g.complete = complete
	if !complete && g.since != from.Connection() {
		// The link has revoked the lost connection. But a NIC that keeps no state for each peer takes any late packet whose
		// key is valid, so give up the key too.
		k.retire(g.dst.registration)
	}
	g.end(nil)
	return nil
}

// end releases the grant's memory, and tells the source once the bytes are visible.
func (g *grant) end(err *fault.Error) {
	g.err = cmp.Or(g.err, err)
	if g.touching {
		g.ended = true
		return
	}
	k, d := g.copier, g.ref.Device()
	delete(k.grants, g.grantKey)
	if g.dst.registration != nil {
		k.release(&g.dst)
	}
	intact := g.ref.Release()
	if !intact {
		g.err = mem.Freed(k.env.Rank)
	}
	if !g.sent || d == nil || !d.NeedsFlush() {
		g.finish(nil)
		return
	}
	// The copy's event may release a held stream, whose kernels CUDA does not order after RDMA writes without a flush.
	if g.flush.Done == nil {
		g.flush.Done = k.env.WhenDone(g.finish)
	}
	k.env.Ledger.GPU.Given.Add(1)
	d.Flush(&g.flush)
}

func (g *grant) finish(flushErr *fault.Error) {
	k, err := g.copier, cmp.Or(g.err, flushErr).In("destination")
	g.sendOutcome(true, err)
	if g.delaysAck {
		g.peer.ResumeAck(g.item)
	} else {
		k.promptGrants--
	}
	if g.trace != nil {
		if err != nil {
			g.trace.Rejected(err)
		}
		g.trace.Acknowledged()
	}
	if err == nil && g.complete && g.signal.IsSet() {
		k.env.Counters.Arrive(&g.signal)
	}
	k.granting[g.peer.Rank()]--
	k.spareGrants.Put(g)
	k.env.Confirm()
}

func (g *grant) sendOutcome(released bool, err *fault.Error) {
	g.peer.Post(wire.Outcome, wire.AppendError(g.copier.env.Node.Body().Uint64(g.item).Bool(released), err))
}

// Granting reports whether a rank has a grant, so that its bytes may still be written to their destination.
func (k *Copier) Granting(rank int) bool { return k.granting[rank] > 0 }

// revoke ends a grant whose peer starts no more puts, and drops any that are on their way.
func (g *grant) revoke() {
	g.peer.Revoke()
	g.end(nil)
}

// Recheck ends the writes on closed links, and the grants there that their peers can no longer use. It asks the other
// peers to confirm.
func (k *Copier) Recheck() {
	k.abandonWrites()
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
			g.err = mem.Detached(k.env.Rank)
			g.sendOutcome(false, g.err.In("destination"))
			if k.env.Core.Evicted(g.peer.Rank()) {
				lost = k.env.Core.LocalPairError(g.peer.Rank(), k.env.Rank)
			}
		}
	}
	return lost
}
