package task

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
)

// A taskContext is the context that a task's function gets. It is canceled when the task is. The application may
// keep it, so it is the only part of a task that is never reused, and is therefore kept small.
type taskContext struct {
	engine *Engine
	family ops.Family
	depth  int64
	// run is nil once the function has returned. The rank's lock guards it.
	run *run
	// lazy is nil until the task calls Sluice, or is canceled or traced.
	lazy atomic.Pointer[contextState]
}

type contextState struct {
	caller ops.Caller
	// parent supplies every value but the caller.
	parent  context.Context
	stopErr atomic.Pointer[fault.Error]
	// cancelable is made on demand, since most tasks never call Done.
	cancelable atomic.Pointer[cancelable]
}

type cancelable struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (c *taskContext) state() *contextState {
	if c.lazy.Load() == nil {
		c.lazy.CompareAndSwap(nil, &contextState{caller: ops.Caller{Worker: c, Family: c.family, Depth: c.depth}, parent: c.engine.base})
	}
	return c.lazy.Load()
}

// cancel may race with inner. Each stores one field and then loads the other's, so one of them cancels the context.
func (c *taskContext) cancel(err *fault.Error) {
	s := c.state()
	s.stopErr.CompareAndSwap(nil, err)
	if inner := s.cancelable.Load(); inner != nil {
		inner.cancel(err)
	}
}

// inner returns the standard cancelable context that backs Done and Err.
func (c *taskContext) inner() context.Context {
	s := c.state()
	if s.cancelable.Load() == nil {
		ctx, cancel := context.WithCancelCause(s.parent)
		s.cancelable.CompareAndSwap(nil, &cancelable{ctx, cancel})
	}
	inner := s.cancelable.Load()
	if err := s.stopErr.Load(); err != nil {
		inner.cancel(err)
	}
	return inner
}

func (c *taskContext) stopErr() *fault.Error {
	if s := c.lazy.Load(); s != nil {
		return s.stopErr.Load()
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
	if c.stopErr() == nil {
		return nil
	}
	return c.inner().Err()
}

type goroutineKey struct{}

// Goroutine returns the number by which reports know a task's goroutine. Only the task's function may call it.
func Goroutine(ctx context.Context) uint64 {
	return ctx.Value(goroutineKey{}).(*run).entry.Goroutine.Load()
}

func (c *taskContext) Value(key any) any {
	switch s := c.lazy.Load(); {
	case key == any(c.engine.core):
		return &c.state().caller
	case key == goroutineKey{}:
		return c.run
	case s == nil:
		return c.engine.base.Value(key)
	case s.cancelable.Load() != nil || s.stopErr.Load() != nil:
		// context.Cause and derived contexts use Value to find the nearest cancelable context.
		return c.inner().Value(key)
	default:
		return s.parent.Value(key)
	}
}
