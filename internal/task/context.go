package task

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
)

// A taskContext is the context that a task's function gets. It is canceled when the
// task is. The application may keep it, so it is the one part of a task that is not
// reused, and is kept small.
type taskContext struct {
	engine *Engine
	family ops.Family
	depth  int64
	// run is nil once the function has returned. The node's lock guards it.
	run *run
	// made holds what is made on demand.
	made atomic.Pointer[contextState]
}

type contextState struct {
	caller ops.Caller
	// parent gives the other values.
	parent context.Context

	stopped atomic.Pointer[fault.Error]
	// cancelable is made on demand, since most tasks never ask for Done.
	cancelable atomic.Pointer[cancelable]
}

type cancelable struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (c *taskContext) state() *contextState {
	if c.made.Load() == nil {
		c.made.CompareAndSwap(nil, &contextState{caller: ops.Caller{Worker: c, Family: c.family, Depth: c.depth}, parent: c.engine.base})
	}
	return c.made.Load()
}

// setSpan makes what the task submits a part of its requester's trace.
func (c *taskContext) setSpan(span *ledger.Span) {
	if span.Trace.IsValid() {
		c.state().parent = span.Under(c.engine.base)
	}
}

// cancel and inner each store and then load what the other stores, so at least
// one of them cancels.
func (c *taskContext) cancel(err *fault.Error) {
	s := c.state()
	s.stopped.CompareAndSwap(nil, err)
	if inner := s.cancelable.Load(); inner != nil {
		inner.cancel(err)
	}
}

func (c *taskContext) inner() context.Context {
	s := c.state()
	if s.cancelable.Load() == nil {
		ctx, cancel := context.WithCancelCause(s.parent)
		s.cancelable.CompareAndSwap(nil, &cancelable{ctx, cancel})
	}
	inner := s.cancelable.Load()
	if err := s.stopped.Load(); err != nil {
		inner.cancel(err)
	}
	return inner
}

// stopped returns why the task was canceled, or nil.
func (c *taskContext) stopped() *fault.Error {
	if s := c.made.Load(); s != nil {
		return s.stopped.Load()
	}
	return nil
}

// endsWith reports whether ctx, which derives from c, can end only when c does.
func (c *taskContext) endsWith(ctx context.Context) bool {
	return ctx == context.Context(c) || ctx.Done() == nil || ctx.Done() == c.Done()
}

func (c *taskContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *taskContext) Done() <-chan struct{}       { return c.inner().Done() }

func (c *taskContext) Err() error {
	if c.stopped() == nil {
		return nil
	}
	return c.inner().Err()
}

func (c *taskContext) Value(key any) any {
	switch s := c.made.Load(); {
	case key == any(c.engine.core):
		return &c.state().caller
	case s == nil:
		return c.engine.base.Value(key)
	case s.cancelable.Load() != nil || s.stopped.Load() != nil:
		// Package context finds the cause, and its children their parent, this way.
		return c.inner().Value(key)
	default:
		return s.parent.Value(key)
	}
}
