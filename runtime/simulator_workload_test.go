package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/testing/testenv"
)

type simKind string

const (
	simCopy    simKind = "copy"
	simStrided simKind = "strided"
	// simBurst is size copies of one byte each.
	simBurst simKind = "burst"
	// simBlocks is one copy in several pieces.
	simBlocks simKind = "blocks"
	simFill   simKind = "fill"
	simReduce simKind = "reduce"
	// These are CopyFields, Gather, Scatter and Plan.Start.
	simFields  simKind = "fields"
	simGather  simKind = "gather"
	simScatter simKind = "scatter"
	simPlanned simKind = "planned"
	// simTask is a task on the first involved rank, which spawns a nested task on the next, and so on.
	simTask simKind = "task"
	// simRelay is a user event of one rank that a task on another awaits.
	simRelay simKind = "relay"

	// These kinds occur only as faults.
	simCycle       simKind = "cycle"
	simUntriggered simKind = "untriggered"
	simEndless     simKind = "endless"
)

// simCopyKinds are the kinds that can signal a counter.
var simCopyKinds = []simKind{simCopy, simStrided, simBurst, simBlocks, simFill, simReduce, simFields, simGather, simScatter, simPlanned}

// A simOp is one operation of a workload.
type simOp struct {
	kind simKind
	// involved has the ranks that the operation involves apart from its requester, such as a copy's source and
	// destination.
	involved  []int
	size      int
	reduction simReduction
	// takes is how long a task computes.
	takes time.Duration
	// ordered makes the previous operation a precondition of this one.
	ordered bool
	// interruption is what the application does to the operation if it has not ended after interruptAfter.
	interruption   simInterruption
	interruptAfter time.Duration
	// fault is the fault that the operation causes, if any.
	fault *simFault
}

func (o simOp) String() string {
	text := fmt.Sprintf("%s%v/%d", o.kind, o.involved, o.size)
	if o.kind == simReduce {
		text += fmt.Sprint(" ", o.reduction)
	}
	if o.ordered {
		text = "then " + text
	}
	if o.interruption != "" {
		text += fmt.Sprintf(" (%s after %v)", o.interruption, o.interruptAfter)
	}
	return text
}

// simLargestBytes is more than the largest piece.
const simLargestBytes = 5 << 20

var simNoise = testenv.Noise(1, simLargestBytes+2<<20)

// drawOps draws operations, and plans an interruption for about one in interruptOneIn of them.
func (s *scenario) drawOps(d chooser, requester, count, interruptOneIn int) (ops []simOp) {
	interrupted := false
	for range count {
		o := s.drawOp(d, requester)
		// If a user event failed after its waiter had given up, Close would return that failure.
		o.ordered = o.ordered && (o.kind != simRelay || !interrupted)
		if o.kind != simRelay && d.oneIn(interruptOneIn) {
			o.interruption, o.interruptAfter = simCancel, oneOf(d, 0, 0, time.Millisecond, 300*time.Millisecond)
			if o.kind != simTask {
				o.interruption = oneOf(d, simCancel, simCancel, simDetachSource, simDetachDestination)
			}
		}
		interrupted = interrupted || o.interruption != ""
		ops = append(ops, o)
	}
	return ops
}

func (s *scenario) drawOp(d chooser, requester int) simOp {
	o := simOp{
		kind:     oneOf(d, append([]simKind{simCopy, simCopy, simStrided, simTask, simTask, simTask, simRelay}, simCopyKinds...)...),
		involved: []int{oneOf(d, requester, d.IntN(s.ranks)), d.IntN(s.ranks)},
		size:     1 + d.IntN(oneOf(d, 64, 3000, 20_000, 70_000)), ordered: d.oneIn(4),
	}
	if s.largestBytes > 0 && d.oneIn(2) {
		o.size = link.LargeBytes - 100 + d.IntN(oneOf(d, 200, 200_000, s.largestBytes))
	}
	switch o.kind {
	case simCopy:
		if d.oneIn(100) {
			o.size += 1 << 20
		}
	case simBurst:
		o.size = 1 + o.size%20
	case simReduce:
		o.reduction = drawReduction(d, simOperators[1:]) // Only collectives have Average.
	case simFill:
		o.involved = o.involved[1:]
	case simTask:
		o.involved, o.takes = append(o.involved, d.IntN(s.ranks))[d.IntN(3):], oneOf(d, 0, d.upTo(s.longestTask))
	default:
	}
	return o
}

type nestedCall struct {
	Ranks   []int
	Takes   time.Duration
	Payload []byte
}

var nestedTask *Task[nestedCall, []byte]

func init() {
	nestedTask = Register("nested", func(ctx context.Context, e nestedCall) ([]byte, error) {
		if len(e.Ranks) == 0 {
			time.Sleep(e.Takes)
			return e.Payload, nil
		}
		next := e.Ranks[0]
		e.Ranks = e.Ranks[1:]
		return nestedTask.Spawn(ctx, FromContext(ctx), next, e).Wait(ctx)
	})
}

// A submitted operation has an event, and a way to wait for it and check its result.
type submitted struct {
	event  Event
	finish func() error
	// parts are the events that cancel it.
	parts []Event
}

var errWrongData = errors.New("it succeeded with the wrong data")

func sameBytes(got, want []byte) error {
	if !bytes.Equal(got, want) {
		return errWrongData
	}
	return nil
}

// A preparedOp has its regions and events made in advance, because a rank that has closed could not make them.
type preparedOp struct {
	simOp
	rank int
	// dst and src are nil if the operation has no such region. want is what a copy's dst must hold afterwards.
	dst, src *simMemory
	want     []byte
	submit   func(label string, after OpOption) submitted
	allowed  allowedFailures

	// The rest is for a call of a joint operation, and any of it may be nil. onReady is called once the application
	// no longer holds the call back. features are what its success proves to have been tested.
	joint    *simJointOp
	gate     *simGate
	onReady  func()
	features []string
}

// targetOf returns the fault that counts its writes from this call, or nil.
func (o *preparedOp) targetOf() *simFault {
	if o.joint == nil || o.joint.fault == nil || o.joint.fault.victim != o.rank {
		return nil
	}
	return o.joint.fault
}

func (m *simulation) prepareAll(requester int, ops ...simOp) (prepared []preparedOp) {
	for i, o := range ops {
		p := m.prepare(m.ranks[requester].Runtime, o)
		if o.ordered && i > 0 {
			p.allowed = prepared[i-1].allowed
		}
		p.allowed.add(requester, o)
		prepared = append(prepared, p)
	}
	return prepared
}

func (m *simulation) prepare(rt *Runtime, o simOp, more ...OpOption) preparedOp {
	var (
		p    = preparedOp{simOp: o, rank: rt.Rank()}
		data = simNoise[o.size%251:][:o.size]
		want []byte
		move func(options ...OpOption) []Event
	)
	switch from, to := o.involved[0], o.involved[len(o.involved)-1]; o.kind {
	case simCopy, simBurst, simBlocks, simFields, simPlanned:
		p.dst, p.src, want = m.attach(to, make([]byte, o.size), o.size), m.attach(from, bytes.Clone(data), o.size), data
		move = func(options ...OpOption) []Event { return o.move(rt, p.dst.Region, p.src.Region, options) }
		if o.kind == simPlanned {
			plan := must(rt.PlanCopy(p.dst.Region, p.src.Region))
			move = func(options ...OpOption) []Event { return []Event{plan.Start(bg, options...)} }
		}
	case simReduce:
		r := o.reduction
		operands, result := r.model(2, 1+o.size/r.bytes)
		p.dst, p.src, want = m.attachNumbers(to, r.simElement, operands[0]), m.attachNumbers(from, r.simElement, operands[1]), result
		move = func(options ...OpOption) []Event {
			return []Event{r.reduce(rt, p.dst.Region, p.src.Region, r.operator, options...)}
		}
	case simGather, simScatter:
		// The index reverses the order of the rows.
		const width = 500
		rows := 1 + o.size/width
		var index []int
		for row := rows - 1; row >= 0; row-- {
			index, want = append(index, row), append(want, simNoise[row*width:][:width]...)
		}
		p.dst, p.src = m.attach(to, make([]byte, rows*width), rows, width), m.attach(from, bytes.Clone(simNoise[:rows*width]), rows, width)
		indexed, indexRegion := rt.Gather, must(Attach(rt, index))
		if o.kind == simScatter {
			indexed = rt.Scatter
		}
		move = func(options ...OpOption) []Event {
			return []Event{indexed(bg, p.dst.Region, p.src.Region, indexRegion, options...)}
		}
	case simStrided:
		const width, pitch = 24, 31
		rows := 1 + o.size/width
		data, want = simNoise[:rows*width], make([]byte, rows*pitch)
		for row := range rows {
			copy(want[row*pitch+2:], data[row*width:][:width])
		}
		p.dst, p.src = m.attach(to, make([]byte, rows*pitch), rows, pitch), m.attach(from, bytes.Clone(data), rows, width)
		dst := must(p.dst.Sub([]int{0, 2}, []int{rows, 2 + width}))
		move = func(options ...OpOption) []Event { return []Event{rt.Copy(bg, dst, p.src.Region, options...)} }
	case simFill:
		p.dst, want = m.attach(to, make([]byte, o.size), o.size), bytes.Repeat([]byte{7}, o.size)
		move = func(options ...OpOption) []Event { return []Event{Fill(bg, rt, p.dst.Region, byte(7), options...)} }
	default:
		var u UserEvent
		if o.kind != simTask && o.kind != simEndless {
			u = m.ranks[from].NewUserEvent(o.String())
		}
		p.submit = func(label string, after OpOption) submitted { return m.submitControl(rt, o, u, data, label, after) }
		return p
	}
	p.want = want
	p.submit = func(label string, after OpOption) submitted {
		parts := move(append([]OpOption{Label(label), after}, more...)...)
		e := parts[0]
		if o.kind == simBurst {
			e = rt.Merge(bg, parts...)
		}
		return submitted{event: e, parts: parts, finish: func() error {
			// The merge may be refused while its parts are still running, so wait for the parts too.
			if err := rt.Wait(bg, append(parts, e)...); err != nil {
				return err
			}
			return sameBytes(p.dst.bytes, want)
		}}
	}
	return p
}

// move submits an operation between two regions of one dimension.
func (o simOp) move(rt *Runtime, dst, src dma.Region, options []OpOption) (events []Event) {
	switch o.kind {
	case simBurst:
		for i := range o.size {
			events = append(events, rt.Copy(bg, span(dst, i, i+1), span(src, i, i+1), options...))
		}
		return events
	case simBlocks:
		// The blocks are listed in reverse order, so that they are not merged into one.
		var blocks []dma.Block
		for i := 5; i > 0; i-- {
			lo, hi := o.size*(i-1)/5, o.size*i/5
			blocks = append(blocks, dma.Block{Dst: lo, Src: lo, Count: hi - lo})
		}
		return []Event{rt.CopyBlocks(bg, dst, src, blocks, options...)}
	case simFields:
		halves := func(r dma.Region) []dma.Region { return []dma.Region{r.Rows(o.size/2, o.size), r.Rows(0, o.size/2)} }
		return []Event{rt.CopyFields(bg, halves(dst), halves(src), options...)}
	default:
		return []Event{rt.Copy(bg, dst, src, options...)}
	}
}

// submitControl submits an operation that has no regions.
func (m *simulation) submitControl(rt *Runtime, o simOp, u UserEvent, data []byte, label string, after OpOption) submitted {
	var e Event
	switch first := o.involved[0]; o.kind {
	case simTask:
		f := nestedTask.Spawn(bg, rt, first, nestedCall{Ranks: o.involved[1:], Takes: o.takes, Payload: data}, Label(label), after)
		return submitted{event: f.Event(), parts: []Event{f.Event()}, finish: func() error {
			got, err := f.Wait(bg)
			if err != nil {
				return err
			}
			return sameBytes(got, data)
		}}
	case simRelay:
		waiter := awaitTask.Spawn(bg, rt, o.involved[1], u.Event(), Label(label)).Event()
		triggered := rt.Trigger(bg, u, after)
		// A trigger that cannot reach its event would leave the task waiting.
		go func() {
			if rt.Wait(bg, triggered) != nil {
				rt.Cancel(waiter)
			}
		}()
		return submitted{event: triggered, finish: func() error {
			err, waited := rt.Wait(bg, triggered), rt.Wait(bg, waiter)
			if err == nil {
				return waited
			}
			return err
		}}
	case simCycle:
		e = u.Event()
		for _, rank := range o.involved[1:] {
			if rank == rt.Rank() {
				e = rt.Merge(bg, e)
			} else {
				e = awaitTask.Spawn(bg, rt, rank, e, Label(label)).Event()
			}
		}
		rt.Trigger(bg, u, After(e))
		m.beginFault(o.fault)
	case simUntriggered:
		e = u.Event()
		m.beginFault(o.fault)
	default:
		e = spawnFunc(bg, rt, first, blockOn(m.over), Label(label))
		m.beginFault(o.fault)
	}
	return submitted{event: e, finish: func() error { return rt.Wait(bg, e) }}
}

type simCollective string

const (
	simBarrier   simCollective = "Barrier"
	simAllReduce simCollective = "AllReduce"
	simAllGather simCollective = "AllGather"
	simBroadcast simCollective = "Broadcast"
	simClose     simCollective = "Close"
)

// call makes any collective call but Close, and checks its result.
func (c simCollective) call(rank int, g *Group) error {
	ranks := g.Ranks()
	var (
		right = true
		err   error
	)
	switch c {
	case simAllReduce:
		var got int
		got, err = AllReduce(bg, g, rank, Max)
		right = got == slices.Max(ranks)
	case simAllGather:
		var got []int
		got, err = AllGather(bg, g, rank)
		right = slices.Equal(got, ranks)
	case simBroadcast:
		// This is too long for one frame.
		var got []byte
		root := slices.Max(ranks)
		got, err = Broadcast(bg, g, root, simNoise[rank:][:5000])
		right = bytes.Equal(got, simNoise[root:][:5000])
	default:
		err = g.Barrier(bg)
	}
	if err == nil && !right {
		return errWrongData
	}
	return err
}
