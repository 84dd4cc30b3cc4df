package runtime

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/dma"
)

// A simMeddling is a way to end an operation early.
type simMeddling string

const (
	simCancel            simMeddling = "cancel"
	simDetachSource      simMeddling = "detach the source"
	simDetachDestination simMeddling = "detach the destination"
)

// A simMemory is a region of one operation. It is attached, so that the simulation can still
// read it once its rank has closed.
type simMemory struct {
	dma.Region
	owner    *simRank
	bytes    []byte
	detached bool
	// kept is set, with the operation's label, once the runtime has said that it touches the
	// memory no more.
	kept  []byte
	label string
}

func (m *simulation) attach(rank int, memory []byte, shape ...int) *simMemory {
	x := &simMemory{Region: must(Attach(m.ranks[rank].Runtime, memory, shape...)), owner: m.ranks[rank], bytes: memory}
	m.memories = append(m.memories, x)
	return x
}

// reuse takes the runtime at its word that it touches some memory no more. It spoils a source,
// so that a late read gives wrong data, and remembers a destination, so that a late write shows.
func (m *simulation) reuse(o *preparedOp, x *simMemory, label string) {
	if x == nil || x.kept != nil || m.isOut(x.owner.Rank()) || x.owner.isMuted() {
		return
	}
	if x == o.src {
		clear(x.bytes)
	}
	x.kept, x.label = bytes.Clone(x.bytes), label
}

// detach does so for the owner of the memory, and gives up only if that stops or dies.
func (m *simulation) detach(o *preparedOp, x *simMemory, label string) {
	if x == nil || x.detached {
		return
	}
	x.detached = true
	err := x.owner.Detach(x.owner.audible, x.Region)
	switch {
	case err == nil:
		m.reuse(o, x, label)
	case x.owner.isMuted() || x.owner.closing.Load():
	case !m.exits && !m.isOut(x.owner.Rank()) || m.explain(err) == nil:
		// Only a verdict that ends all of a rank's work may keep memory that is streamed.
		m.trace.failf("rank %d cannot detach the memory of %s: %v", x.owner.Rank(), label, err)
	}
}

// seeThrough waits for an operation, meddles with it as planned, and takes its memory back. It
// reports whether the operation ended as it would have without a fault.
func (m *simulation) seeThrough(r *simRank, o *preparedOp, op submitted, label string, excuses simExcuses) bool {
	var canceled Event
	if o.meddling != "" && (o.patience == 0 || pending(r.Runtime, op.event, o.patience)) {
		m.trace.notef(r.Rank(), "meddles with %s", label)
		switch o.meddling {
		case simCancel:
			canceled = r.Cancel(op.parts...)
		case simDetachSource:
			m.detach(o, o.src, label)
		case simDetachDestination:
			m.detach(o, o.dst, label)
		}
	}
	err := op.finish()
	wentOn := m.judgeResult(r.Rank(), label, err, excuses)
	// The other kinds have no memory, and may fail with the errors of other ranks' operations.
	if len(op.parts) == 0 {
		return wentOn
	}
	// Each of the two says by itself that the memory is safe.
	words := []Event{canceled, MemorySafe(err)}
	if canceled == (Event{}) || o.size%2 == 0 {
		slices.Reverse(words)
	}
	for _, word := range words {
		if unsafe := r.Wait(bg, word); unsafe != nil {
			m.judgeResult(r.Rank(), "wait for the memory of "+label, unsafe, simExcuses{})
			return false
		}
		if !m.isOut(r.Rank()) && !r.isMuted() {
			m.reuse(o, o.dst, label)
			m.reuse(o, o.src, label)
		}
	}
	// Detach would keep a late write out by itself, so most regions stay attached.
	if err != nil && o.size%3 == 0 {
		m.detach(o, o.dst, label)
		m.detach(o, o.src, label)
	}
	return wentOn
}

// judgeMemory needs that the applications have returned.
func (m *simulation) judgeMemory() {
	for _, x := range m.memories {
		if x.kept != nil && !bytes.Equal(x.bytes, x.kept) {
			m.trace.failf("the memory of %s on rank %d was written after it had been declared safe", x.label, x.owner.Rank())
		}
	}
}
