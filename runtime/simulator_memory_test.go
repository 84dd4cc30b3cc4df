package runtime

import (
	"bytes"
	"slices"
	"sync"

	"github.com/sluice/sluice/dma"
)

// A simInterruption is a way to end an operation early.
type simInterruption string

const (
	simCancel            simInterruption = "cancel"
	simDetachSource      simInterruption = "detach the source"
	simDetachDestination simInterruption = "detach the destination"
)

// A simMemory is a region of one operation. It is attached, so that the simulation can still read it once its rank has
// closed.
type simMemory struct {
	dma.Region
	owner    *simRank
	bytes    []byte
	detached bool
	// holdsResult is set for a source that is also a destination, until the result has been checked.
	holdsResult bool

	// A signaled copy's destination is declared safe both by its event and by its counter.
	mu sync.Mutex
	// Once the runtime has declared the memory safe, kept holds a copy of its bytes and label names its operation.
	kept  []byte
	label string
}

func (m *simulation) attach(rank int, memory []byte, shape ...int) *simMemory {
	return m.addMemory(rank, must(Attach(m.ranks[rank].Runtime, memory, shape...)), memory)
}

func (m *simulation) attachNumbers(rank int, element *simElement, memory []byte) *simMemory {
	return m.addMemory(rank, must(element.attach(m.ranks[rank].Runtime, memory)), memory)
}

func (m *simulation) addMemory(rank int, r dma.Region, memory []byte) *simMemory {
	x := &simMemory{Region: r, owner: m.ranks[rank], bytes: memory}
	m.memories = append(m.memories, x)
	return x
}

// reuse is called once the runtime has declared memory safe. It clears a source, so that a late read gives wrong data.
// It also saves the bytes, so that checkMemory can find a late write.
func (m *simulation) reuse(o *preparedOp, x *simMemory, label string) {
	if x == nil || m.isOut(x.owner.Rank()) || x.owner.isMuted() {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.kept != nil {
		return
	}
	if x == o.src && !x.holdsResult {
		clear(x.bytes)
	}
	x.kept, x.label = bytes.Clone(x.bytes), label
}

// detach has the owner of the memory detach it, and gives up only if the owner stops or dies.
func (m *simulation) detach(o *preparedOp, x *simMemory, label string) {
	if x == nil || x.detached {
		return
	}
	x.detached = true
	err := x.owner.Detach(x.owner.unmuted, x.Region)
	switch {
	case err == nil:
		m.reuse(o, x, label)
	case x.owner.isMuted() || x.owner.closing.Load():
	case !m.exits && !m.isOut(x.owner.Rank()) || m.correctReport(err) == nil:
		// Detach of streamed memory may fail only with a verdict that ends all of the rank's work.
		m.trace.failf("rank %d cannot detach the memory of %s: %v", x.owner.Rank(), label, err)
	}
}

// finishOp waits for an operation, interrupts it as planned, and reuses its memory. It reports whether the operation
// ended as it would have without a fault.
func (m *simulation) finishOp(r *simRank, o *preparedOp, op submitted, label string) bool {
	if o.gate != nil {
		m.openGate(r, o, op, label)
	}
	var canceled Event
	if o.interruption != "" && (o.interruptAfter == 0 || pending(r.Runtime, op.event, o.interruptAfter)) {
		m.trace.notef(r.Rank(), "interrupts %s", label)
		switch o.interruption {
		case simCancel:
			canceled = r.Cancel(op.parts...)
		case simDetachSource:
			m.detach(o, o.src, label)
		case simDetachDestination:
			m.detach(o, o.dst, label)
		}
	}
	err := op.finish()
	if o.src != nil {
		o.src.holdsResult = false
	}
	if f := o.targetOf(); f != nil {
		f.inCall.Store(false)
	}
	m.noteFeatures(o, err)
	if o.kind == simReached && op.event == (Event{}) && err == nil {
		return true // The call only read the count, so the trace must not show it as the job's progress.
	}
	asPlanned := m.checkResult(r.Rank(), label, err, o.allowed)
	// An operation without parts has no memory, and may fail with the error of another rank's operation.
	if len(op.parts) == 0 {
		return asPlanned
	}
	// Either event alone means that the memory is safe, so the order of the two waits varies.
	signals := []Event{canceled, MemorySafe(err)}
	if canceled == (Event{}) || o.size%2 == 0 {
		slices.Reverse(signals)
	}
	for _, signal := range signals {
		if unsafe := r.Wait(bg, signal); unsafe != nil {
			m.checkResult(r.Rank(), "wait for the memory of "+label, unsafe, allowedFailures{members: o.allowed.feeders})
			return false
		}
		if !m.isOut(r.Rank()) && !r.isMuted() {
			m.reuse(o, o.dst, label)
			m.reuse(o, o.src, label)
		}
	}
	// Detach would itself prevent a late write, and so hide the bug. Most regions therefore stay attached.
	if err != nil && o.size%3 == 0 {
		m.detach(o, o.dst, label)
		m.detach(o, o.src, label)
	}
	return asPlanned
}

// checkMemory checks that nothing wrote memory after it was declared safe. Every rank's application must have returned.
func (m *simulation) checkMemory() {
	for _, x := range m.memories {
		if x.kept != nil && !bytes.Equal(x.bytes, x.kept) {
			m.trace.failf("the memory of %s on rank %d was written after it had been declared safe", x.label, x.owner.Rank())
		}
	}
}
