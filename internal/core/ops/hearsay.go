package ops

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
)

// hearsayTime is how long an error waits for the verdict behind it.
const hearsayTime = time.Second

// hearsay holds errors from other ranks that have overtaken their verdict. Only
// the outline of a report travels with an error; the watchdog brings the whole.
type hearsay struct {
	claims []claim
	timer  *time.Timer
}

type claim struct {
	err  *fault.Error
	then func()
}

// AfterLocalVerdict calls then once an error that came from another rank is complete:
// at once, unless its verdict has yet to arrive here.
func (c *Core) AfterLocalVerdict(err *fault.Error, then func()) {
	if err.Code != fault.Verdict || c.attachReport(err) || c.halted.Load() != nil {
		then()
		return
	}
	h := &c.hearsay
	if h.claims = append(h.claims, claim{err, then}); h.timer == nil {
		h.timer = time.AfterFunc(hearsayTime, func() {
			c.Node.Lock()
			defer c.Node.FlushAndUnlock()
			c.flushHearsay()
		})
	}
}

func (c *Core) attachReport(err *fault.Error) bool {
	for _, known := range slices.Backward(c.rulings) {
		if snapshot.SameVerdict(known.Report(), err.Report()) {
			err.Cause = known.Cause
			return true
		}
	}
	return false
}

func (c *Core) flushHearsay() {
	claims := c.hearsay.claims
	if timer := c.hearsay.timer; timer != nil {
		timer.Stop()
	}
	c.hearsay = hearsay{}
	for _, claim := range claims {
		c.attachReport(claim.err)
		claim.then()
	}
}
