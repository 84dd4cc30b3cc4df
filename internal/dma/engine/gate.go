package engine

import "sync/atomic"

// A gate counts the callers inside it, and can be shut to new ones.
type gate struct {
	// state is the number of callers, plus gateShut once it is shut.
	state atomic.Int64
	// empty has room for one value, sent when the last caller leaves a shut gate.
	empty chan struct{}
}

const gateShut = 1 << 62

// enter reports whether the caller is in, and so must leave.
func (g *gate) enter() bool {
	if g.state.Add(1) < gateShut {
		return true
	}
	g.leave()
	return false
}

func (g *gate) leave() {
	if g.state.Add(-1) == gateShut {
		select {
		case g.empty <- struct{}{}:
		default:
		}
	}
}

func (g *gate) shut() { g.state.Add(gateShut) }

// wait returns once a shut gate is empty.
func (g *gate) wait() {
	for g.state.Load() != gateShut {
		<-g.empty
	}
}
