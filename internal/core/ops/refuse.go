package ops

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
)

// A submit fails with fault.Limit in two cases: the watchdog has proved that its wait cannot end, or its task belongs
// to a recursion that has outgrown the rank.

const (
	// The first refusalsWithProof refusals in a row each need the watchdog's proof. Later ones come at once, while no
	// operation ends and the submitter retries within retryWindow. Otherwise a loop would wait for a proof every time.
	refusalsWithProof = 2
	retryWindow       = time.Second
	// maxRunaways is how many families are remembered as runaways.
	maxRunaways = 1024
)

// refusals describes a submitter's latest refusals in a row.
type refusals struct {
	count int
	// These are the last refusal's error, the value of Core.ended then, and its time.
	err   *fault.Error
	ended uint64
	at    time.Time
}

// refuseBlocked ends every wait at the limit, once the watchdog has proved that the whole job is waiting.
func (c *Core) refuseBlocked() {
	oldest := map[*Caller]*Op{}
	for _, op := range c.bySlot {
		if op != nil && (oldest[op.ticket.submitter] == nil || op.event.Number < oldest[op.ticket.submitter].event.Number) {
			oldest[op.ticket.submitter] = op
		}
	}
	// A submitter with no unfinished operation is about to get a place in the overflow.
	refused := slices.DeleteFunc(c.blockedSubmits(), func(w *wait) bool { return w.ticket.submitter.unfinished == 0 })
	// Build all the errors first, because waking a submit changes the state that they describe.
	for _, w := range refused {
		r := refusals{count: 1, err: c.stuckError(oldest[w.ticket.submitter]), ended: c.ended, at: time.Now()}
		if w.retry {
			r.count = refusalsWithProof
		}
		w.ticket.submitter.refused = r
	}
	for _, w := range refused {
		c.wakeSubmit(w, w.ticket.submitter.refused.err)
	}
	for _, w := range c.overflow.returning.Values() {
		c.endOverflowWait(w.task)
	}
}

func (c *Core) wasJustRefused(s *Caller) bool {
	return s.refused.count > 0 && s.refused.ended == c.ended && time.Since(s.refused.at) < retryWindow
}

// stuckError explains a refusal. oldest is the submitter's oldest operation whose event has not fired, or nil.
func (c *Core) stuckError(oldest *Op) *fault.Error {
	what := "one that has failed or was canceled, but has not stopped"
	if oldest != nil {
		what = oldest.waitChain().String()
	}
	return fault.New(fault.Limit, "not submitted: -ll:inflight %d leaves no room, and none can come, since the whole job waits; the caller's oldest operation is %v; "+
		"submit sooner what that needs, such as the triggers of user events, or raise -ll:inflight", c.allowance.limit, what)
}

// runaways are the families whose recursion went too deep. None of their tasks may submit again, since the other
// branches of the recursion would otherwise keep multiplying.
type runaways struct {
	families map[Family]bool
	order    fifo.Queue[Family]
}

func (r *runaways) has(family Family) bool { return len(r.families) > 0 && r.families[family] }

func (r *runaways) add(family Family) {
	if r.order.Len() == maxRunaways {
		delete(r.families, r.order.Pop())
	}
	r.families[family] = true
	r.order.Push(family)
}

func (c *Core) runawayError(family Family) *fault.Error {
	return fault.New(fault.Limit, "not submitted: tasks that descend from task %d:%d nest more than %d deep, and do not fit -ll:inflight %d; "+
		"end their recursion sooner, or raise -ll:inflight", family.Rank, family.Number, c.overflow.maxDepth(), c.allowance.limit)
}
