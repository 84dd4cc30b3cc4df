package collective

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/layout"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// jobBytes is about how much a track copies between two polls.
const jobBytes = 384 << 10

// A track does its batches of a transfer's plan, one action at a time. Actions on memory that this rank can address are
// done by the goroutine that polls, as a progress.Job. The DMA engine does the others, each as a part.
type track struct {
	transfer *transfer
	index    int
	// actions[next:] are still to be done, and batch is the one that follows them.
	actions []plan.Action
	next    int
	batch   int64
	// busy is set during a job or a part. A job does the actions from next up to jobEnd, and sets jobErr.
	busy, finished bool
	jobEnd         int
	jobBytes       int64
	jobErr         *fault.Error
	part           engine.Part
	// awaited is the rank whose signal the track waits for, or ledger.NoPeer.
	awaited int
}

func newTrack(t *transfer, index int) *track {
	l := &track{transfer: t, index: index}
	l.part.Done = func(_ region.Path, err *fault.Error) { l.resume(l.next+1, err) }
	return l
}

func (l *track) reset() {
	l.actions, l.next, l.batch, l.finished = l.actions[:0], 0, int64(l.index), false
}

// advance does actions until the track has to wait.
func (l *track) advance() {
	t := l.transfer
	l.awaited = ledger.NoPeer
	for !l.busy && !l.finished {
		if l.next == len(l.actions) {
			l.refill()
		}
		if t.stopped() || len(l.actions) == 0 {
			l.finished = true
			t.running--
			t.again = t.again || t.stopped() // The tracks that wait for signals must end too.
			return
		}
		switch a := &l.actions[l.next]; a.Op {
		case plan.Signal:
			t.signal(a.Member, l.index, false)
			l.next++
		case plan.Await:
			key := [2]int{l.index, t.call.group.ranks[a.Member]}
			if t.signals[key] == 0 {
				l.awaited = key[1]
				return
			}
			t.signals[key]--
			l.next++
		default:
			l.startMoving()
		}
	}
}

// refill plans the track's next batches, until they are worth a job or there are no more.
func (l *track) refill() {
	p := &l.transfer.plan
	l.actions, l.next = l.actions[:0], 0
	for bytes := int64(0); bytes < jobBytes && l.batch < p.Batches && (!p.Signals || len(l.actions) == 0); l.batch += int64(p.Tracks) {
		planned := len(l.actions)
		l.actions = p.Append(l.actions, l.batch)
		for i := range l.actions[planned:] {
			bytes += l.actions[planned+i].Bytes
		}
	}
}

// startMoving starts the next action, which moves data, together with those after it that the same job can do.
func (l *track) startMoving() {
	t, e := l.transfer, l.transfer.call.engine
	l.jobEnd, l.jobBytes = l.next, 0
	for l.jobEnd < len(l.actions) && l.jobBytes < jobBytes && t.canAddress(&l.actions[l.jobEnd]) {
		l.jobBytes += l.actions[l.jobEnd].Bytes
		l.jobEnd++
	}
	switch a := l.actions[l.next]; {
	case t.stopped():
	case l.jobEnd > l.next:
		l.busy = true
		e.core.Ledger.Copier.Given.Add(uint64(l.jobBytes))
		e.dma.RunUnlocked(l)
	case a.Op == plan.Combine && a.From != a.To:
		// The DMA engine can only combine into a destination. So copy one operand there first, if possible one that has
		// to be fetched anyway.
		first, second := a.With, a.From
		if t.end(first).ref.Held() {
			first, second = second, first
		}
		l.actions[l.next].From, l.actions[l.next].With = a.To, second
		l.actions = slices.Insert(l.actions, l.next, plan.Action{Op: plan.Copy, To: a.To, From: first, Bytes: a.Bytes})
	default:
		spec := datapath.Spec{Bytes: a.Bytes, Dst: t.end(a.To).Window(a.To.At, a.Bytes)}
		if a.Op == plan.Combine {
			spec.Kernel, a.From = t.plan.Kernel, a.With
		}
		spec.Src = t.end(a.From).Window(a.From.At, a.Bytes)
		l.busy = true
		e.dma.StartPart(&l.part, &spec, t.call.op.Entry)
	}
}

func (t *transfer) end(s plan.Span) *end { return &t.ends[s.Member][s.Buffer] }

// canAddress reports whether an action only moves data in memory that this rank has pinned.
func (t *transfer) canAddress(a *plan.Action) bool {
	if a.Op >= plan.Signal {
		return false
	}
	// Pin all of them, since that also checks their bounds.
	all := t.pin(a.To, a.Bytes)
	if a.Op != plan.Scale {
		all = t.pin(a.From, a.Bytes) && all
	}
	if a.Op == plan.Combine {
		all = t.pin(a.With, a.Bytes) && all
	}
	return all
}

// pin checks n bytes of a buffer, and pins the buffer on its first use if it can. It reports whether it is pinned.
func (t *transfer) pin(s plan.Span, n int64) bool {
	at, dma := t.end(s), t.call.engine.dma
	if at.Handle == (region.Handle{}) || s.At+n > at.Layout.Bytes() {
		t.fail(errOtherValues)
		return false
	}
	if !at.tried && at.OnHost() && (s.Member == t.plan.Self || !at.Handle.Attached() && dma.Space.CanMap(at.Rank())) {
		if err := dma.Pin(&at.ref, &at.End); err != nil && err.Code != fault.Unshared {
			t.fail(err)
		}
	}
	at.tried = true
	return at.ref.Held()
}

func (t *transfer) cursor(s plan.Span) datapath.Cursor {
	at := t.end(s)
	return datapath.Cursor{Ref: &at.ref, Layout: &at.Layout, Position: s.At}
}

// Run implements progress.Job.
func (l *track) Run() {
	t := l.transfer
	dma, kernel := t.call.engine.dma, t.plan.Kernel
	l.jobErr = nil
	for i := l.next; i < l.jobEnd && l.jobErr == nil; i++ {
		a := &l.actions[i]
		switch a.Op {
		case plan.Copy:
			l.jobErr = dma.Host().CopyRange(t.cursor(a.To), t.cursor(a.From), a.Bytes)
			t.countTraffic(a.From, a)
		case plan.Combine:
			l.jobErr = dma.Host().Combine(t.end(a.To).ref.Host[a.To.At:][:a.Bytes], t.cursor(a.From), t.cursor(a.With), kernel)
			t.countTraffic(a.From, a)
			t.countTraffic(a.With, a)
		default:
			kernel.Scale(t.end(a.To).ref.Host[a.To.At:][:a.Bytes], a.Numerator, a.Denominator)
		}
	}
}

func (t *transfer) countTraffic(from plan.Span, a *plan.Action) {
	if l, ranks := t.call.engine.core.Ledger, t.call.group.ranks; from.Member != a.To.Member && l.WorthCounting(a.Bytes) {
		l.Traffic.Add(ranks[from.Member], ranks[a.To.Member], a.Bytes)
	}
}

// Done implements progress.Job.
func (l *track) Done() {
	e := l.transfer.call.engine
	e.core.Ledger.Copier.Finished.Add(uint64(l.jobBytes))
	l.resume(l.jobEnd, l.jobErr)
	e.dma.EndUnlocked()
}

// resume goes on after a job or a part.
func (l *track) resume(next int, err *fault.Error) {
	l.busy, l.next = false, next
	l.transfer.fail(err)
	l.transfer.advance()
}

// signal tells a track of another member that a chunk is ready for it, or that no more will be. The frame also says
// where this member's scratch memory is.
func (t *transfer) signal(member, track int, stopped bool) {
	c := t.call
	b := c.engine.node.Body().Uint64(c.later.id).Uint8(uint8(track)).Bool(stopped)
	c.engine.node.Peer(c.group.ranks[member]).Post(wire.ChunkReady, mem.AppendHandle(b.Int32(int32(c.group.index)), t.scratch.Handle))
}

// onChunkReady counts a signal. The sender has finished an exchange on the call's own channel, so the call has its
// transfer here, unless that has ended after a failure.
func (e *Engine) onChunkReady(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	ch, track, stopped, member, handle := e.channels[r.Uint64()], int(r.Uint8()), r.Bool(), int(r.Uint32()), mem.ReadHandle(&r)
	if err := r.End(); err != nil || ch == nil || ch.owner == nil || ch.owner.transfer == nil {
		return err
	}
	t := ch.owner.transfer
	if member >= len(t.ends) || ch.owner.group.ranks[member] != from.Rank() {
		return wire.ErrMalformed
	}
	if at := &t.ends[member][plan.Scratch]; at.Handle == (region.Handle{}) && e.dma.Space.Check(from.Rank(), handle) == nil {
		at.Place, at.Handle, at.Layout = region.Place{Rank: int32(from.Rank()), GPU: region.Host}, handle, layout.Dense(t.plan.ScratchBytes())
	}
	if t.signals == nil {
		t.signals = map[[2]int]int{}
	}
	t.signals[[2]int{track, from.Rank()}]++
	t.peerFailed = t.peerFailed || stopped
	t.advance()
	return nil
}
