package message

import (
	"math"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/wire"
)

// appendData encodes where the source is, and the data if it is inline. A receive into a GPU fetches even an inline
// message, which it can do because the send lasts until the answer.
func (s *send) appendData(b wire.Body) (wire.Body, *fault.Error) {
	if s.isValue() {
		if s.inline {
			b = append(b, s.value...)
		}
		return b, nil
	}
	e, src := s.engine, &s.engine.end
	src.Fold(&s.src)
	b = src.Append(b)
	if s.inline && s.bytes > 0 {
		if err := e.copies.Pin(&e.pin, src); err != nil {
			return nil, err
		}
		data := b[len(b):][:s.bytes]
		err := e.unpin(e.copies.Host().Pack(data, datapath.Cursor{Ref: &e.pin, Layout: &src.Layout}))
		if err != nil {
			return nil, err
		}
		b = b[:len(b)+len(data)]
	}
	s.exposed = s.bytes > 0
	return b, nil
}

// unpin releases Engine.pin. It returns the error of the access, or one for memory that was freed during it.
func (e *Engine) unpin(err *fault.Error) *fault.Error {
	intact := e.pin.Release()
	if err == nil && !intact {
		return mem.Freed(e.rank)
	}
	return err
}

// readData decodes what appendData wrote.
func (m *arrival) readData(r *wire.Reader) {
	m.ready = true
	if !m.isValue() {
		m.src.Read(r, m.peer.rank)
		foreign := m.peer.engine.copies.Space.Check(m.peer.rank, m.src.Handle) != nil
		if foreign || !m.src.Layout.Fits(math.MaxInt64) || m.src.Layout.Bytes() != m.bytes {
			r.Fail()
		}
	}
	if m.inline {
		m.data = r.Bytes(int(m.bytes))
	}
}

// linkPath returns the path of the data that comes over the link from the peer.
func (p *peer) linkPath() region.Path {
	if p.link == nil {
		return region.PathMemcpy
	}
	return region.PathStreamed + region.Path(p.link.Network())
}

// transfer moves the data of a matched message. Both ends have started.
func (r *receive) transfer() {
	e, m := r.engine, r.message
	switch {
	case m.isValue() && m.inline:
		r.delivered(r.decodeValue(m.data))
	case m.isValue():
		r.state = pulling
		r.SetActive(true)
		r.Entry.Set(ledger.Started, ledger.OnOwner, m.peer.awaitedRank())
		m.peer.post(wire.AskValue, e.node.Body().Uint64(m.id))
	case m.bytes == 0:
		r.delivered(nil)
	case m.peer.link == nil && e.sends[m.id] != nil && e.sends[m.id].src.Overlaps(&r.dst):
		r.fail(fault.New(fault.Invalid, "the source and the destination overlap in one allocation on %v; receive into another region", r.dst.Place))
	case m.inline && r.dst.Place.OnHost():
		r.delivered(r.unpack(m.data).In("destination"))
	default:
		r.startFetch()
	}
}

// delivered ends a receive whose data has come over the link.
func (r *receive) delivered(err *fault.Error) {
	e, m := r.engine, r.message
	if err != nil {
		r.fail(err)
		return
	}
	e.core.Ledger.Traffic.Add(m.peer.rank, e.rank, m.bytes)
	r.end(m.peer.linkPath(), nil, nil)
}

func (r *receive) unpack(data []byte) *fault.Error {
	e, dst := r.engine, &r.engine.end
	dst.Fold(&r.dst)
	if err := e.copies.Pin(&e.pin, dst); err != nil {
		return err
	}
	return e.unpin(e.copies.Host().Unpack(datapath.Cursor{Ref: &e.pin, Layout: &dst.Layout}, data))
}

// A fetch is the copy of a message's data from its source.
type fetch struct {
	part    engine.Part
	receive *receive
	// err and senderErr are the results of the two ends if the copy has been stopped.
	err, senderErr *fault.Error
}

func (r *receive) startFetch() {
	e, m := r.engine, r.message
	f := e.spareFetches.Get()
	if f.part.Done == nil {
		f.part.Done = f.done
	}
	f.receive, r.fetch, r.state = r, f, fetching
	r.SetActive(true)
	r.Entry.Set(ledger.Started, ledger.OnCopier, ledger.NoPeer)
	e.end.Fold(&r.dst)
	spec := datapath.Spec{Dst: e.end, Src: m.src, Bytes: m.bytes}
	if m.bytes < r.room.bytes {
		spec.Dst = e.end.Window(0, m.bytes)
	}
	e.copies.StartPart(&f.part, &spec, r.Entry)
}

func (f *fetch) stop(err, senderErr *fault.Error) {
	if f.err == nil {
		f.err, f.senderErr = err, senderErr
		f.part.Stop(err)
	}
}

func (f *fetch) done(path region.Path, err *fault.Error) {
	r := f.receive
	e := r.engine
	r.fetch = nil
	// The event of an abandoned receive has failed, so its send fails too, even if all the data has arrived.
	if f.err != nil && (err != nil || r.Abandoned()) {
		r.end(region.PathNone, f.err, f.senderErr)
	} else {
		r.end(path, err, err)
	}
	f.receive, f.err, f.senderErr = nil, nil, nil
	e.spareFetches.Put(f)
}
