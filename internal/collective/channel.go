package collective

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ops"
)

// A channel runs exchanges one at a time, and matches them with those of the other members by their order.
//
// Each group has a channel, on which every call has its first exchange, in the order of the calls and without waiting
// for its preconditions. A call that needs more exchanges then opens a channel of its own. So a call that waits, or that
// moves much data, does not hold up later ones.
type channel struct {
	id uint64
	// queue holds the calls that have an exchange to do.
	queue fifo.Queue[*call]
	// inbox holds the steps that no exchange has taken yet, oldest first. It is bounded, because no rank can be more
	// than one exchange ahead, and a step takes at most one frame unless it has credit or is pulled.
	inbox []*step
	// users counts the unfinished calls that have used the channel, plus the calls of advance that are under way.
	users int
	// owner is the call of a channel that is not a group's.
	owner *call
	// transfers holds the calls of a group that have data to move (transfer.go). Only the first one is running.
	transfers fifo.Queue[*call]
}

// findChannel returns a channel if it is in use, or nil.
func (e *Engine) findChannel(id uint64) *channel {
	if id == e.worldChannel.id {
		return e.worldChannel
	}
	return e.channels[id]
}

func (e *Engine) channel(id uint64) *channel {
	ch := e.findChannel(id)
	if ch == nil {
		ch = e.spareChannels.Get()
		ch.id = id
		e.channels[id] = ch
	}
	return ch
}

// leave ends a call's use of a channel, which may be nil.
func (e *Engine) leave(ch *channel) {
	if ch != nil {
		ch.users--
		ch.owner = nil
		e.dropIfIdle(ch)
	}
}

func (e *Engine) dropIfIdle(ch *channel) {
	if ch.users == 0 && len(ch.inbox) == 0 && ch != e.worldChannel {
		delete(e.channels, ch.id)
		e.spareChannels.Put(ch)
	}
}

func (e *Engine) advanceAll() {
	for _, ch := range e.channels {
		e.advance(ch)
	}
}

// advance runs a channel's exchanges as far as the steps that have arrived allow.
func (e *Engine) advance(ch *channel) {
	ch.users++ // The channel must outlast the calls that finish here.
	for ch.queue.Len() > 0 {
		c := ch.queue.At(0)
		ended, err := e.advanceExchange(ch, c)
		if !ended {
			break
		}
		ch.queue.Pop()
		c.exchanged(err)
	}
	if e.closing && ch.queue.Len() == 0 {
		e.answerWithClose(ch)
	}
	ch.users--
	e.dropIfIdle(ch)
}

// advanceExchange reports whether the exchange of a channel's first call has ended. The error is set if a verdict has
// ended it, on a mismatch or on a member or a link of the group.
func (e *Engine) advanceExchange(ch *channel, c *call) (ended bool, err *fault.Error) {
	err = e.verdictOn(c.group)
	if e.peerClosed {
		err = ops.ErrClosed
	}
	if err != nil {
		e.discardSteps(ch, func(*step) bool { return true })
	} else if done := c.advanceExchange(ch); !done {
		return false, nil
	}
	// Another rank may have called Close in place of this collective because a verdict has broken the group. That is
	// not a mismatch, so wait until the verdict arrives here too.
	culpritsAtClose := int(max(c.callers[0].culprits, c.callers[1].culprits))
	if err == nil && culpritsAtClose > e.countCulprits() {
		return false, nil
	}
	if !c.mismatched() || err != nil && culpritsAtClose > 0 {
		return true, err
	}
	err = cmp.Or(e.mismatches[c.group.description.String()], err)
	if err == nil {
		c.reportMismatch()
		return false, nil
	}
	return true, &fault.Error{Code: err.Code, Text: err.Text + ": " + c.describeMismatch(), Cause: err.Cause}
}

// firstFrom returns the index in the inbox of a rank's oldest step, or -1.
func (ch *channel) firstFrom(rank int) int {
	for i, s := range ch.inbox {
		if s.from == rank {
			return i
		}
	}
	return -1
}

func (ch *channel) remove(at int) *step {
	s := ch.inbox[at]
	ch.inbox = slices.Delete(ch.inbox, at, at+1)
	return s
}

// discardSteps takes the chosen steps out of the inbox.
func (e *Engine) discardSteps(ch *channel, chosen func(*step) bool) {
	ch.inbox = slices.DeleteFunc(ch.inbox, func(s *step) bool {
		discard := chosen(s)
		if discard {
			e.recycleStep(s)
		}
		return discard
	})
}
