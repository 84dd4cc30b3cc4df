package ops

import (
	"time"

	"github.com/sluice/sluice/internal/fault"
)

// dormancyTime is how long applicants wait for some other goroutine to trigger the
// user events that hold up everything in flight.
const dormancyTime = time.Second

// dormancyWaits is how many submits in a row wait so in vain. Later ones are refused at
// once, or a loop of them would take a second for each.
const dormancyWaits = 2

// dormant reports whether nothing is under way, here or on a rank whose events are
// awaited. Only a trigger could then make room.
func (c *Core) dormant() bool { return c.active+c.abroad == 0 && len(c.proxies) == 0 }

// stillDormant reports whether enough submits have waited in vain, and nothing has changed since.
func (c *Core) stillDormant() bool {
	return c.applicants.refusals >= dormancyWaits && c.applicants.refusedAt == c.changes && c.dormant()
}

func (c *Core) dormancy() *fault.Error {
	return fault.New(fault.Limit, "not submitted: all of the operations that -ll:inflight %d allows wait on user events that have not been triggered; "+
		"trigger those sooner, or raise -ll:inflight", c.allowance.limit)
}

// checkDormancy refuses the applicants if all has been dormant since the last check.
func (c *Core) checkDormancy() {
	c.Node.Lock()
	defer c.Node.Unlock()
	a := &c.applicants
	if c.changes == a.changes && len(a.queues) > 0 && c.dormant() {
		if a.refusedAt != c.changes {
			a.refusals = 0
		}
		for _, w := range c.allApplicants() {
			c.answer(w, c.dormancy())
		}
		a.refusals, a.refusedAt = a.refusals+1, c.changes
	}
	if a.changes = c.changes; len(a.queues) == 0 {
		a.timer = nil
	} else {
		a.timer.Reset(dormancyTime)
	}
}
