package engine

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

var errUnbound = errors.New("it runs with -gex:bindcuda 0")

type grantKey struct {
	peer *link.Peer
	item uint64
}

// A grant is the destination of a peer's remote writes. Nothing here can stop those, so it
// keeps its memory, and holds its item, until the peer has finished, confirmed or died.
type grant struct {
	grantKey
	engine *Engine
	handle region.Handle
	ref    mem.Ref
	to     exposureUse
	// sent is set once the peer has the key.
	sent bool
	// touching is set while its attached memory is being touched (touch.go). An end that comes
	// meanwhile waits in ended and err.
	touching, ended bool
	err             *fault.Error
}

// onReserve checks a copy as if it were streamed.
func (e *Engine) onReserve(from *link.Peer, size int64, head []byte) (link.Sink, error) {
	s, r := e.sinkOf(from), wire.NewReader(head)
	if s.dst.read(&r, e.rank); size != 0 || s.dst.layout.Run <= 0 {
		return nil, wire.ErrMalformed
	}
	if _, err := e.onPut(from, s.dst.layout.Bytes(), head); err != nil {
		return nil, err
	}
	if err := e.refuseGrant(from, s); err != nil {
		s.mute(err)
	}
	if s.muted {
		return s, nil
	}
	// From here on only the source can end the copy.
	if own := e.requests.sent[s.serial]; own != nil {
		own.request.revocable = false
	}
	g := e.writing.spareGrants.Get()
	*g = grant{grantKey: grantKey{peer: from, item: from.Incoming()}, engine: e, handle: s.dst.handle, ref: s.ref}
	s.ref, e.writing.grants[g.grantKey] = mem.Ref{}, g
	from.Hold()
	if g.ref.MayFault() {
		g.touchThenExpose(s.dst)
	} else {
		g.expose(&s.dst)
	}
	return s, nil
}

func (g *grant) expose(dst *end) {
	g.engine.expose(&g.to, dst, g.ref.Bytes, g)
	if g.to.settled() {
		g.exposed()
	}
}

func (e *Engine) refuseGrant(from *link.Peer, s *sink) *fault.Error {
	onGPU := !s.dst.onHost()
	err := from.CanPut(onGPU)
	switch {
	case err != nil:
	case e.writing.Registrar == nil || s.kernel != 0:
		err = errors.ErrUnsupported
	case onGPU && !e.writing.BindCUDA:
		err = errUnbound
	default:
		return nil
	}
	return e.neverShared(err)
}

// exposed implements exposer.
func (g *grant) exposed() {
	if g.to.err != nil {
		g.end(g.to.err)
		return
	}
	g.sent = true
	g.peer.Post(wire.Grant, append(g.engine.node.Body().Uint64(g.item).Int64(g.to.start), g.to.registration.Key()...))
}

func (e *Engine) onWritten(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	g, bytes, last := e.writing.grants[grantKey{peer: from, item: r.Uint64()}], r.Int64(), r.Bool()
	if r.End() != nil || g == nil || !g.sent || bytes < 0 {
		return wire.ErrMalformed
	}
	if from.Landed(bytes); last {
		g.end(nil)
	}
	return nil
}

func (g *grant) end(err *fault.Error) {
	if g.touching {
		g.ended, g.err = true, cmp.Or(g.err, err)
		return
	}
	e := g.engine
	delete(e.writing.grants, g.grantKey)
	if g.to.exposure != nil {
		e.unexpose(&g.to)
	}
	var written *device.Device
	if g.sent {
		written = g.ref.Device()
	}
	if !g.ref.Release() {
		err = mem.Freed(e.rank)
	}
	if err != nil {
		g.peer.Reject(g.item, err.In("destination"))
	}
	e.unholdWhenVisible(g.peer, g.item, written)
	e.writing.spareGrants.Put(g)
	e.confirm()
}

// reviewGrants ends the grants across closed links that their peers can no longer use.
func (e *Engine) reviewGrants() {
	for _, g := range slices.Collect(maps.Values(e.writing.grants)) {
		switch rank := g.peer.Rank(); {
		case !g.peer.Dropped():
		case !g.sent:
			g.end(nil)
		case e.core.Confirmed(rank, e.rank, ledger.WritesEnded):
			g.revoke()
		default:
			e.core.AskToConfirm(rank)
		}
	}
}

// revoke ends a grant whose peer starts no more writes, and drops any that are on their way.
func (g *grant) revoke() {
	g.peer.Revoke()
	g.end(nil)
}

// evictGrants asks peers to stop writing an attachment. It returns the verdict on one
// that may never answer.
func (e *Engine) evictGrants(h region.Handle) (blocker *fault.Error) {
	for _, g := range slices.Collect(maps.Values(e.writing.grants)) {
		switch {
		case g.handle != h:
		case !g.sent:
			g.end(mem.Detached(e.rank))
		default:
			g.peer.Reject(g.item, mem.Detached(e.rank).In("destination"))
			if e.core.Evicted(g.peer.Rank()) {
				blocker = e.core.LocalPairError(g.peer.Rank(), e.rank)
			}
		}
	}
	return blocker
}
