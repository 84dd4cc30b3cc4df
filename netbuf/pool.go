// Package netbuf is a fixed pool of output buffers that a sender shares among all its peers.
//
// A flow is the data for one peer. If that peer stops reading, the pool reclaims the flow's buffer when another flow
// needs it, and the first flow packs the same bytes again later. So any workload completes with any number of buffers.
//
// Sluice uses one pool for each rank. Applications size that with -gex:obcount and -gex:obsize, and see it as [Stats].
// They need nothing else from this package.
package netbuf

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fifo"
)

// A Pool is a fixed set of buffers. It never blocks: a flow that must wait is woken later. The owner serialises all
// calls but Stats and Activity.
//
// With reclaiming on, a buffer that is in use is in one of three states. It is being sent now, or it waits for room on
// a full link and can be reclaimed, or it is being filled asynchronously, for example by a GPU. Asynchronous fills
// never get the last buffer, so any other flow waits only while buffers are being sent, and never for such a fill.
//
// With reclaiming off, a flow keeps the first buffer that it gets.
type Pool struct {
	count   int
	reclaim bool

	// buffers has count+1 elements. The extra one is the reserve, which only asynchronous fills use. So they too can
	// have count buffers, although they never get the last ordinary one.
	buffers []Buffer
	free    []*Buffer
	reserve *Buffer // nil while it is in use
	lent    int     // buffers acquired for asynchronous fills, other than the reserve

	waiters fifo.Queue[*Flow]
	// blocked holds the flows whose buffers can be taken back, oldest first.
	blocked []*Flow

	gauges gauges
}

// A Buffer belongs to one flow from Acquire until Release.
type Buffer struct {
	Bytes []byte

	flow  *Flow
	async bool
	// holder is the flow's peer plus one, or 0 if the buffer is free. Stats reads it without the lock.
	holder atomic.Int32
}

// Async reports whether the buffer was acquired for an asynchronous fill.
func (b *Buffer) Async() bool { return b.async }

// A Flow is the traffic to one peer.
type Flow struct {
	peer    int
	client  Client
	kept    *Buffer // with reclaiming off
	keptOut bool    // whether the flow is using kept

	waiting, blocked bool
	// skipsQueue is set if the flow's latest Acquire was for a synchronous fill, which need not wait its turn.
	skipsQueue bool
}

// A Client is the owner of a Flow. The pool calls it from within its own calls.
type Client interface {
	// Yield must release every buffer of the flow.
	Yield()
	// Wake says that Admit or Acquire may now succeed. It must not call the pool.
	Wake()
}

// NewPool divides memory into count equal buffers and one more, the reserve, which only asynchronous fills use.
// It panics unless count is positive and each buffer gets a byte. The caller may free memory once Held is 0.
func NewPool(memory []byte, count int, reclaim bool) *Pool {
	if count < 1 || len(memory) <= count {
		panic(fmt.Sprintf("netbuf: cannot divide %d B into %d buffers and a reserve", len(memory), count))
	}
	p := &Pool{count: count, reclaim: reclaim, buffers: make([]Buffer, count+1)}
	size := len(memory) / (count + 1)
	for i := count; i >= 0; i-- {
		b := &p.buffers[i]
		b.Bytes = memory[i*size:][:size:size]
		p.free = append(p.free, b)
	}
	p.reserve, p.free = p.free[0], p.free[1:]
	p.reserve.async = true
	return p
}

// NewFlow returns the flow to a peer, whose number must not be negative.
func (p *Pool) NewFlow(peer int, client Client) *Flow { return &Flow{peer: peer, client: client} }

// Admit reports whether the flow may send at all. With reclaiming off, a flow must own a buffer even to send bytes that
// bypass it. If Admit reports false, the flow waits and is woken later.
func (p *Pool) Admit(f *Flow) bool {
	if p.reclaim || f.kept != nil {
		return true
	}
	if !p.isNext(f) || len(p.free) == 0 {
		p.wait(f)
		return false
	}
	f.kept = p.grant(f, p.takeFree())
	return true
}

// Acquire returns a buffer for an admitted flow that holds none. Set async if the buffer will still be filling during
// later calls of the pool. If Acquire returns nil, the flow waits its turn and is woken later.
func (p *Pool) Acquire(f *Flow, async bool) *Buffer {
	if !p.reclaim {
		f.keptOut = true
		return f.kept
	}
	f.skipsQueue = !async
	for f.skipsQueue || p.isNext(f) {
		if b := p.take(async); b != nil {
			return p.grant(f, b)
		}
		if len(p.blocked) == 0 {
			break
		}
		p.reclaimOldest()
	}
	p.wait(f)
	return nil
}

// Extend returns one more buffer for a flow's asynchronous fills, or nil if that would cost another flow anything. The
// flow does not wait, so that no flow holds one buffer while it waits for another.
func (p *Pool) Extend(f *Flow) *Buffer {
	if !p.reclaim || p.waiters.Len() > 0 {
		return nil
	}
	if b := p.take(true); b != nil {
		return p.grant(f, b)
	}
	return nil
}

func (p *Pool) take(async bool) *Buffer {
	switch {
	case len(p.free) > 0 && (!async || p.lent < p.count-1):
		b := p.takeFree()
		b.async = async
		if async {
			p.lent++
		}
		return b
	case async:
		b := p.reserve
		p.reserve = nil
		return b
	}
	return nil
}

// takeFree returns the buffer used last, which is still in the cache.
func (p *Pool) takeFree() *Buffer {
	b := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	if used := int64(p.count - len(p.free)); used > p.gauges.peak.Load() {
		p.gauges.peak.Store(used)
	}
	return b
}

func (p *Pool) grant(f *Flow, b *Buffer) *Buffer {
	b.flow = f
	b.holder.Store(int32(f.peer) + 1)
	p.gauges.grants.Add(1)
	p.Cancel(f)
	return b
}

// Release gives a buffer back. Releasing it twice panics.
func (p *Pool) Release(f *Flow, b *Buffer) {
	if b.flow != f || b == f.kept && !f.keptOut {
		panic(fmt.Sprintf("netbuf: the flow to peer %d does not hold the buffer at %p", f.peer, b.Bytes))
	}
	if b == f.kept {
		f.keptOut = false
		return
	}
	b.flow = nil
	b.holder.Store(0)
	if b == &p.buffers[p.count] {
		p.reserve = b
	} else {
		if b.async {
			b.async = false
			p.lent--
		}
		p.free = append(p.free, b)
	}
	p.wakeNext()
}

// SetBlocked says whether the flow's buffers can be reclaimed: their link is full, and none is being filled.
func (p *Pool) SetBlocked(f *Flow, blocked bool) {
	if f.blocked == blocked || !p.reclaim {
		return
	}
	f.blocked = blocked
	if blocked {
		p.blocked = append(p.blocked, f)
		p.wakeNext()
		return
	}
	at := slices.Index(p.blocked, f)
	p.blocked = slices.Delete(p.blocked, at, at+1)
}

func (p *Pool) reclaimOldest() {
	f := p.blocked[0]
	p.SetBlocked(f, false)
	f.client.Yield()
	p.gauges.reclaims.Add(1)
}

func (p *Pool) isNext(f *Flow) bool { return p.waiters.Len() == 0 || p.waiters.At(0) == f }

func (p *Pool) wait(f *Flow) {
	if !f.waiting {
		f.waiting = true
		p.waiters.Push(f)
		p.gauges.waits.Add(1)
		p.gauges.waiting.Add(1)
	}
}

// Cancel ends the flow's wait, if it has one.
func (p *Pool) Cancel(f *Flow) {
	if !f.waiting {
		return
	}
	f.waiting = false
	p.waiters.DeleteFunc(func(other *Flow) bool { return other == f })
	p.gauges.waiting.Add(-1)
	p.wakeNext()
}

// wakeNext wakes the first waiter, and the first that skips the queue, since only that can use the last buffer.
func (p *Pool) wakeNext() {
	for i := range p.waiters.Len() {
		f := p.waiters.At(i)
		if i == 0 || f.skipsQueue {
			f.client.Wake()
		}
		if f.skipsQueue {
			return
		}
	}
}

// EndFlow ends a flow whose client holds no buffer.
func (p *Pool) EndFlow(f *Flow) {
	p.Cancel(f)
	p.SetBlocked(f, false)
	if b := f.kept; b != nil {
		f.kept = nil
		p.Release(f, b)
	}
}

// Held returns how many buffers flows hold, including the reserve.
func (p *Pool) Held() int {
	held := p.count - len(p.free)
	if p.reserve == nil {
		held++
	}
	return held
}
