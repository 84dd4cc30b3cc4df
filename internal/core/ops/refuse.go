package ops

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
)

// A submit fails with fault.Limit in two cases: the watchdog has proved that its wait
// cannot end, or its task belongs to a recursion that has outgrown the rank.

const (
	// A submitter that has been refused provedRefusals times in a row is refused at once,
	// for as long as no operation ends and it tries again within refusalLife. Otherwise a
	// loop of submits would wait for a proof of each.
	provedRefusals = 2
	refusalLife    = time.Second
	// keptRunaways is how many families are remembered as runaways.
	keptRunaways = 1024
)

// refusals are a submitter's latest.
type refusals struct {
	count int
	err   *fault.Error
	// ended is Core.ended at the last, and at its time.
	ended uint64
	at    time.Time
}

// refuseWaiting ends every wait at the limit.
func (c *Core) refuseWaiting() {
	oldest := map[*Caller]*Op{}
	for _, op := range c.bySlot {
		if op != nil && (oldest[op.ticket.holder] == nil || op.event.Number < oldest[op.ticket.holder].event.Number) {
			oldest[op.ticket.holder] = op
		}
	}
	// A submitter with nothing unfinished is about to get its place.
	refused := slices.DeleteFunc(c.allApplicants(), func(w *wait) bool { return w.ticket.holder.unfinished == 0 })
	// Each answer changes what the next would describe.
	for _, w := range refused {
		r := refusals{count: 1, err: c.stuckError(oldest[w.ticket.holder]), ended: c.ended, at: time.Now()}
		if w.retry {
			r.count = provedRefusals
		}
		w.ticket.holder.refused = r
	}
	for _, w := range refused {
		c.answer(w, w.ticket.holder.refused.err)
	}
	for _, w := range c.overflow.held.Values() {
		c.endHeldReturn(w.caller)
	}
}

func (c *Core) wasJustRefused(s *Caller) bool {
	return s.refused.count > 0 && s.refused.ended == c.ended && time.Since(s.refused.at) < refusalLife
}

func (c *Core) refusesAtOnce(s *Caller) bool {
	if s.refused.count < provedRefusals || !c.wasJustRefused(s) {
		return false
	}
	s.refused.at = time.Now()
	return true
}

// stuckError takes the submitter's oldest operation whose event has not fired, or nil.
func (c *Core) stuckError(oldest *Op) *fault.Error {
	what := "one that has failed or was canceled, but has not stopped"
	if oldest != nil {
		what = new(oldest.chain()).String()
	}
	return fault.New(fault.Limit, "not submitted: -ll:inflight %d leaves no room, and none can come, since the whole job waits; the caller's oldest operation is %v; "+
		"submit sooner what that needs, such as the triggers of user events, or raise -ll:inflight", c.allowance.limit, what)
}

// runaways are the families whose recursion went too deep. Their tasks may submit no more:
// otherwise the other branches would multiply on.
type runaways struct {
	families map[Family]bool
	order    fifo.Queue[Family]
}

func (r *runaways) has(family Family) bool { return len(r.families) > 0 && r.families[family] }

func (r *runaways) add(family Family) {
	if r.order.Len() == keptRunaways {
		delete(r.families, r.order.Pop())
	}
	r.families[family] = true
	r.order.Push(family)
}

func (c *Core) runawayError(family Family) *fault.Error {
	return fault.New(fault.Limit, "not submitted: tasks that descend from task %d:%d nest more than %d deep, and do not fit -ll:inflight %d; "+
		"end their recursion sooner, or raise -ll:inflight", family.Rank, family.Number, c.overflow.maxDepth(), c.allowance.limit)
}
