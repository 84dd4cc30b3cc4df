package analyze

import (
	"bytes"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A copyState is what is known of a copy that has not both started and ended.
type copyState struct {
	id      copyID
	rank    int
	first   timestamp // Of its earliest record.
	life    lifetime
	isReady bool

	address planAddress // Realm's.
	plan    *plan
	before  uint64

	sluice *sluiceCopy // Nil for Realm's.
}

// An sluiceCopy is what only Sluice's records tell of a copy.
type sluiceCopy struct {
	src, dst       place
	bytes          int64
	label          []byte // As written.
	method, reason string
}

// A tracker follows copies through their steps, which may come in any order.
type tracker struct {
	open map[copyID]*copyState
	// displaced holds stuck copies whose ids a later run has used again.
	displaced []*copyState
	spare     *copyState
	ended     endedCopies

	plans     map[planAddress]*plan
	usedPlans int // Since the last sweep.
	strings   stringTable

	started, completed, failed int64
	// repeats were recognized by name, and presumed ones by their age.
	repeats, presumedRepeats int64
	reusedIDs                int64
	highestRank              int
	sawGPU                   bool
}

func newTracker() tracker {
	return tracker{open: map[copyID]*copyState{}, plans: map[planAddress]*plan{}, ended: newEndedCopies(), highestRank: noRank}
}

func (t *tracker) observe(h *header, r *request) {
	isPast := t.ended.advanceClock(h, r)
	op := t.open[r.id]
	if op != nil && r.step == started && op.life.start != notSeen && !sameRecord(op.life.start, h.time) {
		t.displaced, op = append(t.displaced, op), nil
		t.reusedIDs++
	}
	if op == nil {
		if t.hasEnded(h, r, isPast) {
			return
		}
		op = t.openCopy(h, r)
	}
	if op.plan == nil && r.plan != 0 {
		op.plan = t.planAt(op.address, h.time)
	}
	switch {
	case r.step < started:
		op.isReady = op.isReady || r.step == ready
	case r.step == started && op.life.start == notSeen:
		t.start(op, h, r)
	case r.step > started && op.life.end == notSeen:
		t.end(op, h, r)
	default:
		t.repeats++
	}
}

// hasEnded accounts for a record of a copy that is not open, unless it is a new one.
func (t *tracker) hasEnded(h *header, r *request, isPast bool) bool {
	life, found := t.ended.lookUp(r.id)
	switch {
	case !found && isPast:
		t.presumedRepeats++
	case !found:
		return false
	case r.step < started:
	case r.step == started && life.start == notSeen:
		t.started++
		t.ended.remember(r.id, lifetime{h.time, life.end})
	case r.step == started && sameRecord(life.start, h.time), r.step > started && sameRecord(life.end, h.time):
		t.repeats++
	default:
		t.reusedIDs++
		return false
	}
	return true
}

func (t *tracker) openCopy(h *header, r *request) *copyState {
	op := t.spare
	if t.spare = nil; op == nil {
		op = new(copyState)
	}
	rank := h.rank
	if rank == noRank || r.id.requester != byRealm {
		rank = r.id.rank()
	}
	sluice := op.sluice
	*op = copyState{id: r.id, rank: rank, first: h.time, life: lifetime{notSeen, notSeen}, address: planAddress{rank, r.plan}, before: r.before}
	if r.id.requester != byRealm {
		if sluice == nil {
			sluice = new(sluiceCopy)
		}
		*sluice = sluiceCopy{src: unknownPlace, dst: unknownPlace, label: sluice.label[:0]}
		op.sluice = sluice
	}
	t.open[r.id], t.highestRank = op, max(t.highestRank, rank)
	return op
}

func (t *tracker) start(op *copyState, h *header, r *request) {
	t.started++
	op.life.start = h.time
	if sluice := op.sluice; sluice != nil {
		sluice.src, sluice.dst, sluice.bytes, sluice.label = r.src, r.dst, r.bytes, append(sluice.label, r.text...)
		t.highestRank = max(t.highestRank, r.src.rank, r.dst.rank)
	}
	if op.life.end != notSeen {
		t.retire(op)
	}
}

func (t *tracker) end(op *copyState, h *header, r *request) {
	op.life.end = h.time
	switch {
	case r.step == completed:
		// Without a start it stays open: the output of grep ' started ' may follow.
		if t.completed++; op.life.start != notSeen {
			t.retire(op)
		}
	case op.sluice != nil && op.life.start != notSeen && isVerdict(r.text):
		op.sluice.reason = t.strings.intern(r.text)
	default:
		t.failed++
		t.retire(op)
	}
}

// isVerdict reports whether Sluice failed a copy that would otherwise have hung.
func isVerdict(err []byte) bool {
	cause, _, _ := bytes.Cut(bytes.Trim(err, `"`), []byte(":"))
	return slices.Contains(detect.Causes, watchdog.Cause(cause))
}

func (t *tracker) retire(op *copyState) {
	delete(t.open, op.id)
	t.ended.remember(op.id, op.life)
	if t.spare = op; op.plan == nil {
		return
	}
	// Realm says when it destroys a plan, but grep may have left that out.
	const minSweepPlans = 1 << 10
	op.plan.used = true
	if t.usedPlans++; t.usedPlans >= max(minSweepPlans, len(t.plans)/2) {
		maps.DeleteFunc(t.plans, func(_ planAddress, p *plan) bool { return p.used })
		t.usedPlans = 0
	}
}

// planOf allows for a plan that stands after its copy, as in a pasted excerpt.
func (t *tracker) planOf(op *copyState) *plan {
	if p := t.planAt(op.address, op.first); p != nil && (op.plan == nil || op.first != noTime && p.time > op.plan.time) {
		return p
	}
	return op.plan
}
