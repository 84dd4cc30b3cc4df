package analyze

import (
	"bytes"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/watchdog/detect"
	"github.com/sluice/sluice/watchdog"
)

// A copyState holds what the logs have said so far about an unfinished copy.
type copyState struct {
	id      copyID
	rank    int
	first   timestamp // The time of the first record that was read.
	life    lifetime
	isReady bool

	address planAddress // These three are only for Realm's copies.
	plan    *plan
	before  uint64

	sluice *sluiceCopy // Nil for Realm's copies.
}

type sluiceCopy struct {
	src, dst       place
	bytes          int64
	label          []byte // As in the log, with any quotes.
	method, reason string
}

// A tracker follows copies through their steps, which may come in any order.
type tracker struct {
	open map[copyID]*copyState
	// displaced holds the stuck copies whose IDs a later run has reused.
	displaced []*copyState
	spare     *copyState // The last retired state, kept to avoid an allocation.
	ended     endedCopies

	plans     map[planAddress]*plan
	usedPlans int // Counts the plans marked as used since the last sweep.
	strings   stringTable

	records, started, completed, failed int64
	// repeats counts the repeated records that were detected by ID, and presumedRepeats those detected by age.
	repeats, presumedRepeats int64
	reusedIDs                int64
	highestRank              int
	sawGPU                   bool
}

func newTracker() tracker {
	return tracker{open: map[copyID]*copyState{}, plans: map[planAddress]*plan{}, ended: newEndedCopies(), highestRank: noRank}
}

// observe applies the record of one step to its copy.
func (t *tracker) observe(h *header, r *request) {
	t.records++
	isPast := t.ended.advanceClock(h, r)
	op := t.open[r.id]
	if op != nil && r.step == started && op.life.start != notSeen && !sameRecord(op.life.start, h.time) {
		t.displaced = append(t.displaced, op)
		op = nil
		t.reusedIDs++
	}
	if op == nil {
		handled := t.observeEnded(h, r, isPast)
		if handled {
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

// observeEnded counts a record of a copy that has already ended. It returns false if the record is of a new copy.
func (t *tracker) observeEnded(h *header, r *request, isPast bool) bool {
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
	t.spare = nil
	if op == nil {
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
	t.open[r.id] = op
	t.highestRank = max(t.highestRank, rank)
	return op
}

func (t *tracker) start(op *copyState, h *header, r *request) {
	t.started++
	op.life.start = h.time
	if sluice := op.sluice; sluice != nil {
		sluice.src, sluice.dst, sluice.bytes = r.src, r.dst, r.bytes
		sluice.label = append(sluice.label, r.text...)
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
		t.completed++
		// A copy with no start stays open, because the output of grep ' started ' may follow.
		if op.life.start != notSeen {
			t.retire(op)
		}
	case op.sluice != nil && op.life.start != notSeen && isVerdict(r.text):
		op.sluice.reason = t.strings.intern(r.text)
	default:
		t.failed++
		t.retire(op)
	}
}

// isVerdict reports whether an error text is a verdict, which means that the copy would otherwise have hung.
func isVerdict(err []byte) bool {
	cause, _, _ := bytes.Cut(bytes.Trim(err, `"`), []byte(":"))
	return slices.Contains(detect.Causes, watchdog.Cause(cause))
}

// retire moves a copy that has ended from the open copies to the remembered ones.
func (t *tracker) retire(op *copyState) {
	delete(t.open, op.id)
	t.ended.remember(op.id, op.life)
	t.spare = op
	if op.plan == nil {
		return
	}
	// Realm logs when it destroys a plan, but grep may have removed that line, so sweep the used plans now and then.
	const minSweepPlans = 1 << 10
	op.plan.used = true
	t.usedPlans++
	if t.usedPlans >= max(minSweepPlans, len(t.plans)/2) {
		maps.DeleteFunc(t.plans, func(_ planAddress, p *plan) bool { return p.used })
		t.usedPlans = 0
	}
}

// planOf returns a copy's plan, even if the plan's records came after the copy's, as they may in a pasted excerpt.
func (t *tracker) planOf(op *copyState) *plan {
	if p := t.planAt(op.address, op.first); p != nil && (op.plan == nil || op.first != noTime && p.time > op.plan.time) {
		return p
	}
	return op.plan
}
