// Package netbuf has the output buffers that a rank shares among all its peers,
// and the credits that bound what a peer can make it queue.
//
// Applications size the pool with -gex:obcount and -gex:obsize, and see it as
// [Stats]. Every other name is wiring for package runtime, and may change in any
// release. It does nothing without [NewPool] or [NewCredit], which an application
// cannot call.
package netbuf

import (
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/wiring"
)

// A Pool is a fixed set of buffers. It never blocks: a flow that must wait is
// woken later. The owner serialises all calls but Stats and Snapshot.
//
// With reclaiming on, a buffer is always in one of three hands: a flow that is
// writing it now, a flow behind a full link, which gives it back on demand, or a
// GPU. GPUs never get the last one, so a flow of host data never waits.
//
// With reclaiming off, a flow keeps the first buffer that it gets.
type Pool struct {
	memory  []byte
	count   int
	reclaim bool

	// buffers has one more than count: the reserve, which stands in for the
	// buffer that GPUs may not have.
	buffers []Buffer
	free    []*Buffer
	reserve *Buffer // nil while it is in use
	lent    int     // buffers given for a GPU, other than the reserve

	waiters fifo.Queue[*Flow]
	// blocked holds the flows whose buffers can be taken back, oldest first.
	blocked []*Flow

	gauges gauges
}

// A Buffer belongs to one flow from Acquire until Release.
type Buffer struct {
	Bytes []byte

	flow   *Flow
	forGPU bool
	// holder is the peer of flow plus one, or 0, for the observer.
	holder atomic.Int32
}

// ForGPU reports whether the buffer was taken for a GPU to fill.
func (b *Buffer) ForGPU() bool { return b.forGPU }

// A Flow is the traffic to one peer.
type Flow struct {
	peer    int
	client  Client
	kept    *Buffer // with reclaiming off
	keptOut bool    // whether the flow is using kept

	waiting, blocked bool
}

// A Client is the owner of a Flow. The pool calls it from within its own calls.
type Client interface {
	// Yield must release every buffer of the flow.
	Yield()
	// Wake says that Acquire may now succeed. It must not call the pool.
	Wake()
}

// NewPool returns a pool of count buffers. They lie outside the Go heap, where
// a GPU can write them, and cost nothing until they are touched.
func NewPool(_ wiring.Token, count int, bufferBytes int64, reclaim bool) (*Pool, error) {
	// The reserve makes one more than count.
	if count < 1 || bufferBytes < 1 || int64(count) >= math.MaxInt64/bufferBytes {
		return nil, fmt.Errorf("no pool can have %d output buffers of %d B; change -gex:obcount or -gex:obsize", count, bufferBytes)
	}
	memory, err := memfd.Private(int64(count+1) * bufferBytes)
	if err != nil {
		return nil, fmt.Errorf("%d output buffers of %d B: %w; lower -gex:obcount or -gex:obsize", count, bufferBytes, err)
	}
	p := &Pool{memory: memory, count: count, reclaim: reclaim, buffers: make([]Buffer, count+1)}
	for i := count; i >= 0; i-- {
		b := &p.buffers[i]
		b.Bytes = memory[int64(i)*bufferBytes:][:bufferBytes:bufferBytes]
		p.free = append(p.free, b)
	}
	p.reserve, p.free = p.free[0], p.free[1:]
	p.reserve.forGPU = true
	return p, nil
}

// NewFlow returns the flow to a peer.
func (p *Pool) NewFlow(peer int, client Client) *Flow { return &Flow{peer: peer, client: client} }

// Memory returns all the buffers as one range, to pin it.
func (p *Pool) Memory() []byte { return p.memory }

// Admit reports whether the flow may send at all. With reclaiming off, even
// bytes that bypass the buffers need the flow to own one. On false the flow waits.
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

// Acquire returns a buffer for an admitted flow that holds none, for a GPU to
// fill if forGPU. On nil the flow waits its turn, and is woken.
func (p *Pool) Acquire(f *Flow, forGPU bool) *Buffer {
	if !p.reclaim {
		f.keptOut = true
		return f.kept
	}
	for !forGPU || p.isNext(f) {
		if b := p.take(forGPU); b != nil {
			return p.grant(f, b)
		}
		if !p.reclaimOldest() {
			break
		}
	}
	p.wait(f)
	return nil
}

// Extend returns one more buffer for a flow that a GPU is filling, or nil if
// that would cost another flow anything. The flow does not wait: nothing holds
// one buffer while it waits for another.
func (p *Pool) Extend(f *Flow) *Buffer {
	if !p.reclaim || p.waiters.Len() > 0 {
		return nil
	}
	if b := p.take(true); b != nil {
		return p.grant(f, b)
	}
	return nil
}

func (p *Pool) take(forGPU bool) *Buffer {
	switch {
	case len(p.free) > 0 && (!forGPU || p.lent < p.count-1):
		b := p.takeFree()
		if b.forGPU = forGPU; forGPU {
			p.lent++
		}
		return b
	case forGPU:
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
		panic(fmt.Sprintf("netbuf: the flow to rank %d does not hold the buffer at %p", f.peer, b.Bytes))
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
		if b.forGPU {
			b.forGPU = false
			p.lent--
		}
		p.free = append(p.free, b)
	}
	p.wakeNext()
}

// SetBlocked says whether the flow's buffers are stuck behind a full link, with
// no GPU writing them, so that the pool may take them back.
func (p *Pool) SetBlocked(f *Flow, blocked bool) {
	if f.blocked == blocked || !p.reclaim {
		return
	}
	if f.blocked = blocked; blocked {
		p.blocked = append(p.blocked, f)
		p.wakeNext()
		return
	}
	at := slices.Index(p.blocked, f)
	p.blocked = slices.Delete(p.blocked, at, at+1)
}

func (p *Pool) reclaimOldest() bool {
	if len(p.blocked) == 0 {
		return false
	}
	f := p.blocked[0]
	p.SetBlocked(f, false)
	f.client.Yield()
	p.gauges.reclaims.Add(1)
	return true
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

func (p *Pool) wakeNext() {
	if p.waiters.Len() > 0 {
		p.waiters.At(0).client.Wake()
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

// Close frees the buffers. It leaves them mapped, and says so, if some are still
// held, since a GPU may yet write those.
func (p *Pool) Close() error {
	if held := p.count - len(p.free); held > 0 || p.reserve == nil {
		return fmt.Errorf("%d output buffers never came back", max(held, 1))
	}
	memfd.Unmap(p.memory)
	return nil
}
