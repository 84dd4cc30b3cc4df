package runtime

import (
	"bytes"
	"slices"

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
	// Once the runtime has declared the memory safe, kept holds a copy of its bytes and label names its operation.
	kept  []byte
	label string
}

func (m *simulation) attach(rank int, memory []byte, shape ...int) *simMemory {
	x := &simMemory{Region: must(Attach(m.ranks[rank].Runtime, memory, shape...)), owner: m.ranks[rank], bytes: memory}
	m.memories = append(m.memories, x)
	return x
}

// reuse is called once the runtime has declared memory safe. It clears a source, so that a late read gives wrong data.
// It also saves the bytes, so that checkMemory can find a late write.
func (m *simulation) reuse(o *preparedOp, x *simMemory, label string) {
	if x == nil || x.kept != nil || m.isOut(x.owner.Rank()) || x.owner.isMuted() {
		return
	}
	if x == o.src {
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
func (m *simulation) finishOp(r *simRank, o *preparedOp, op submitted, label string, allowed allowedFailures) bool {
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
	asPlanned := m.checkResult(r.Rank(), label, err, allowed)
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
			m.checkResult(r.Rank(), "wait for the memory of "+label, unsafe, allowedFailures{})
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
