package runtime

import (
	"bytes"
	"fmt"
	"slices"
	"time"
)

// A simJointOp is an operation for which several ranks make calls: a collective, some messages to one rank, or a counter
// with its signals and its waits.
//
// Every rank makes its calls in the order of the round's list, and a call depends only on earlier operations. So the
// workload cannot deadlock, even with -ll:inflight 1.
type simJointOp struct {
	kind simKind
	// members is a collective's group. Otherwise it holds the receiver and then the sender of each message, or the
	// counter's owner and then its feeders.
	members []int
	// size counts the elements of a collective's block, or the bytes of a message. large is set if they are too many
	// to travel in a step or with an envelope.
	size  int
	large bool
	// ordered makes each member's first call depend on that rank's previous call.
	ordered bool
	// The rank late has a precondition that it triggers after lateBy. The rank absent makes no call. The rank
	// interrupted does something to its calls, as for a simOp. Each may be noRank.
	late, absent, interrupted int
	lateBy, interruptAfter    time.Duration
	interruption              simInterruption
	// fault is the fault that is aimed at this operation, if any.
	fault *simFault

	// These are for collectives. inPlace has a bit for each member.
	root, inPlace int
	reduction     simReduction
	// anySource is for messages, and signals holds the operations of each feeder.
	anySource bool
	signals   [][]simOp
}

// name is the kind of the operation, and says whether it is large.
func (j *simJointOp) name() string {
	if j.large {
		return "large " + string(j.kind)
	}
	return string(j.kind)
}

func (j *simJointOp) String() string {
	text := fmt.Sprintf("%s%v/%d", j.name(), j.members, j.size)
	switch {
	case j.ordered:
		text = "then " + text
	case j.anySource:
		text += " from any source"
	}
	if j.kind == simCounter {
		text += fmt.Sprint(" ", j.signals)
	} else if j.isCollective() {
		text += fmt.Sprintf(" %v, root %d, in place %b", j.reduction, j.root, j.inPlace)
	}
	if j.late != noRank {
		text += fmt.Sprintf(" (rank %d is late by %v)", j.late, j.lateBy)
	}
	if j.absent != noRank {
		text += fmt.Sprintf(" (rank %d is absent)", j.absent)
	}
	if j.interrupted != noRank {
		text += fmt.Sprintf(" (rank %d: %s after %v)", j.interrupted, j.interruption, j.interruptAfter)
	}
	return text
}

func newJointOp(kind simKind, members ...int) *simJointOp {
	return &simJointOp{kind: kind, members: members, late: noRank, absent: noRank, interrupted: noRank}
}

func (s *scenario) drawJointOp(d chooser) (j *simJointOp) {
	switch d.IntN(5) {
	case 0:
		j = s.drawCounter(d, d.IntN(s.ranks), d.Perm(s.ranks)[:min(oneOf(d, 1, 1, 2, 3), s.ranks)]...)
	case 1:
		j = s.drawMessages(d)
	default:
		j = s.drawCollective(d, d.oneIn(4))
	}
	j.ordered = d.oneIn(4)
	if j.blocks() {
		return j
	}
	if j.kind != simCounter && d.oneIn(4) {
		j.late, j.lateBy = oneOf(d, j.members...), oneOf(d, time.Millisecond, 200*time.Millisecond)
	}
	if d.oneIn(5) {
		j.interrupted, j.interruptAfter = oneOf(d, j.members...), oneOf(d, 0, 0, time.Millisecond, 300*time.Millisecond)
		j.interruption = oneOf(d, simCancel, simCancel, simDetachSource, simDetachDestination)
	}
	if j.kind == simCounter && j.interrupted != noRank {
		// The signals have interruptions of their own, so this one is for the waits.
		j.interrupted, j.interruption = j.members[0], simCancel
	}
	if j.isMessages() {
		j.keepMessagesMatched()
	}
	return j
}

// prepareRound prepares every rank's operations of a round, followed by its calls for the joint operations.
func (m *simulation) prepareRound(round *simRound) (work [][]preparedOp) {
	for rank := range m.ranks {
		work = append(work, m.prepareAll(rank, round.ops[rank]...))
	}
	for _, j := range round.joint {
		// Any member's precondition may fail the operation on all of them.
		var inherited allowedFailures
		for _, rank := range j.members {
			if j.ordered && len(work[rank]) > 0 {
				inherited.merge(work[rank][len(work[rank])-1].allowed)
			}
		}
		inherited.addInterruption(j.interruption)
		called := map[int]bool{}
		for _, p := range m.prepareCalls(j) {
			if p.rank == j.absent {
				continue
			}
			p.joint, p.ordered, called[p.rank] = j, j.ordered && !called[p.rank], true
			p.allowed.merge(inherited)
			if p.rank == j.late {
				m.addGate(&p)
			}
			if j.interrupts(&p) {
				p.interruption, p.interruptAfter = j.interruption, j.interruptAfter
			}
			work[p.rank] = append(work[p.rank], p)
		}
	}
	return work
}

func (m *simulation) prepareCalls(j *simJointOp) []preparedOp {
	switch {
	case j.kind == simCounter:
		return m.prepareCounter(j)
	case j.isMessages():
		return m.prepareMessages(j)
	}
	return m.prepareCollective(j)
}

func (j *simJointOp) interrupts(p *preparedOp) bool {
	if j.isMessages() && j.interruption == simCancel {
		return true // A canceled send or receive may leave its partner unmatched, so both ends cancel.
	}
	return p.rank == j.interrupted && (j.kind != simCounter || p.kind == simReached)
}

// newCall returns a call of a joint operation, which needs the given ranks.
func (j *simJointOp) newCall(kind simKind, rank int, needs ...int) preparedOp {
	p := preparedOp{simOp: simOp{kind: kind, involved: needs, size: j.size}, rank: rank}
	p.allowed.add(rank, p.simOp)
	return p
}

// A simGate is a precondition that the application triggers late. Until then, the source does not hold its data.
type simGate struct {
	UserEvent
	data []byte
}

func (m *simulation) addGate(p *preparedOp) {
	p.gate = &simGate{UserEvent: m.ranks[p.rank].NewUserEvent("gate")}
	if p.src != nil {
		p.gate.data = bytes.Clone(p.src.bytes)
		clear(p.src.bytes)
	}
}

// openGate checks that an operation has written nothing so far, gives it its data, and lets it start.
func (m *simulation) openGate(r *simRank, o *preparedOp, op submitted, label string) {
	if o.interruption == simCancel && o.interruptAfter == 0 {
		r.Cancel(op.parts...)
	}
	time.Sleep(o.joint.lateBy)
	if o.dst != nil && bytes.Count(o.dst.bytes, []byte{0}) != len(o.dst.bytes) {
		m.trace.failf("the destination of %s was written before its precondition had fired", label)
	}
	if o.src != nil {
		copy(o.src.bytes, o.gate.data)
	}
	if o.onReady != nil {
		o.onReady()
	}
	err := r.Wait(bg, r.Trigger(bg, o.gate.UserEvent))
	m.checkResult(r.Rank(), "trigger of "+label, err, allowedFailures{members: []int{r.Rank()}})
}

// aimAt adds a joint operation to the round of a fault, at a given place in its list.
func (s *scenario) aimAt(f *simFault, j *simJointOp, last bool, d chooser) {
	round := s.beforeClose(f)
	at := len(round.joint)
	if !last {
		at = d.IntN(at + 1)
	}
	f.target, j.fault = j, f
	round.joint = slices.Insert(round.joint, at, j)
}

// aimAtCollective makes an injected fault count its writes from the victim's call of a new collective.
func (s *scenario) aimAtCollective(f *simFault, d chooser) {
	j := s.drawCollective(d, d.oneIn(2), f.victim, f.other)
	s.aimAt(f, j, false, d)
	f.start, f.writes = startInCall, d.IntN(2*len(j.members))
	if j.large {
		f.writes = d.IntN(oneOf(d, 10, 30, 30+(256<<10)/s.linkBytes) * len(j.members))
	}
}

// planAbsence returns the plan of a fault whose victim leaves out its calls of the round's last joint operation.
func planAbsence(draw func(*scenario, *simFault, chooser) *simJointOp) func(*scenario, *simFault, chooser) {
	return func(s *scenario, f *simFault, d chooser) {
		limitIdleness(s, f, d)
		j := draw(s, f, d)
		j.absent = f.victim
		s.aimAt(f, j, true, d)
		// A rank that skips one collective and enters another is no more at fault than those that wait for it.
		f.carriesOn = !j.isCollective() && d.oneIn(2)
	}
}
