package binding

// #include "thread.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/progress"
)

// A call is one call from C. Its methods read the arguments. After a bad one they return zero values, so a function
// reads all its arguments and then checks err once.
type call struct {
	thread *C.threadState
	// rank is nil only if err is set.
	rank *rank
	err  *fault.Error
}

func newCall(t *C.threadState) call {
	reserveStack(false)
	return call{thread: t}
}

// begin starts a call on a runtime.
func begin(t *C.threadState, rt C.sluice_runtime) call {
	c := newCall(t)
	if r := newestRank.Load(); r != nil && r.handle == rt {
		c.rank = r
		return c
	}
	lookUp[*rank](&c, rt.id, "sluice_runtime")
	return c
}

func (c *call) fail(err *fault.Error) { c.err = cmp.Or(c.err, err) }

func (c *call) invalid(format string, args ...any) {
	c.fail(fault.New(fault.Invalid, format, args...))
}

// site takes the source line that sluice_at has named, if any.
func (c *call) site() ledger.Site {
	file := c.thread.file
	if file == nil {
		return 0
	}
	c.thread.file = nil
	site, caller := ledger.SiteAt(borrowText(file), int(c.thread.line)), &c.thread.caller
	caller.site, caller.site_call, caller.site_is_current = C.uintptr_t(site), caller.call, 1
	return site
}

// taskContext returns the context of the task that the thread is running, or else the background.
func (c *call) taskContext() context.Context {
	if t := runningTask(c.thread); t != nil {
		return t.ctx
	}
	return context.Background()
}

// context returns the context for the waits of the call.
func (c *call) context() context.Context { return c.interruptible(c.taskContext()) }

func (c *call) interruptible(ctx context.Context) context.Context {
	t := c.thread
	if t.interrupted == nil {
		return ctx
	}
	return &progress.Interruptible{Context: ctx, Ask: func() bool { return C.callInterrupted(t) != 0 }}
}

// contextWithin is like context, for a call that has a timeout.
func (c *call) contextWithin(seconds C.double) (context.Context, context.CancelFunc) {
	const longest = math.MaxInt64 / float64(time.Second) / 2
	if math.IsNaN(float64(seconds)) {
		c.invalid("the timeout is NaN; give seconds, or SLUICE_FOREVER")
	}
	if c.err != nil || seconds < 0 || float64(seconds) > longest {
		return c.context(), func() {}
	}
	ctx, cancel := context.WithTimeout(c.taskContext(), time.Duration(float64(seconds)*float64(time.Second)))
	return c.interruptible(ctx), cancel
}

// refused ends a call that has a bad argument.
func (c *call) refused() C.sluice_code { return setError(c.thread, c.err) }

// check ends a call with an error of an engine, or nil.
func (c *call) check(err *fault.Error) C.sluice_code {
	if err == nil {
		return C.SLUICE_OK
	}
	return c.end(err)
}

// end ends a call with any error, or nil.
func (c *call) end(err error) C.sluice_code {
	if err == nil {
		return C.SLUICE_OK
	}
	// A wait that ended because its task was stopped gives the reason for that, rather than "interrupted".
	if cause := context.Cause(c.taskContext()); cause != nil && errors.Is(err, context.Canceled) && codeOf(err) == C.SLUICE_ERR_INTERRUPTED {
		err = cause
	}
	return setError(c.thread, err)
}

// submitted ends a call that has returned an event.
func (c *call) submitted(id event.ID, done *C.sluice_event) C.sluice_code {
	putEvent(done, id)
	if id == (event.ID{}) {
		return C.SLUICE_OK
	}
	c.rank.Logs.Sync()
	return c.end(c.rank.Core.Refusal(id))
}

// refusedOperation ends a call that was to return an event, but has a bad argument. The event fails like that of any
// refused operation, so nothing that depends on it starts. Without a rank, it is an event that no job knows.
func (c *call) refusedOperation(kind ledger.Kind, o *options, done *C.sluice_event) C.sluice_code {
	if c.rank == nil {
		putEvent(done, event.ID{Number: 1, Rank: -1})
		return c.refused()
	}
	return c.submitted(c.rank.Engine.Refuse(kind, o.Tag, c.err), done)
}
