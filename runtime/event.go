package runtime

import (
	"context"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// An Event is the completion of an operation: it fires once, with success or an
// error. It is a plain value that any rank of the job can wait for or depend on,
// and needs no freeing. The zero Event has already succeeded.
type Event struct{ id event.ID }

// Merge returns an event that fires once all the events have, and fails with the
// first of their failures. It counts as an operation, and ctx is as for Copy.
func (rt *Runtime) Merge(ctx context.Context, events ...Event) Event {
	return Event{rt.core.Merge(ctx, len(events), func(i int) event.ID { return events[i].id })}
}

// Wait returns once all the events have fired, with the first of their failures.
// If ctx ends first, the operations go on. The error then says what they were
// waiting for, and errors.Is matches it with ctx's.
//
// In a task, pass the task's context or one derived from it. Its worker then runs
// other tasks meanwhile.
func (rt *Runtime) Wait(ctx context.Context, events ...Event) error {
	// A copy that was done at once has the zero event.
	for first := range events {
		if events[first].id.Number != 0 {
			err := rt.core.Wait(ctx, len(events)-first, func(i int) event.ID { return events[first+i].id })
			rt.logs.Sync()
			return err
		}
	}
	return nil
}

// Cancel makes the operations behind events of any rank fail with [ErrCanceled],
// unless they have ended already. It does not wait. A copy that was under way may
// have left any values in its destination, and a task that is running has its
// context canceled.
//
// The event that it returns succeeds when their memory is safe to reuse: no copy
// will write it or send it on, and the tasks have returned. That may need an answer
// from another rank, so the event can fire long after the operations have failed.
func (rt *Runtime) Cancel(events ...Event) Event {
	return Event{rt.core.Cancel(appendIDs(nil, events))}
}

// A UserEvent is an event that the application fires, by [Runtime.Trigger]. Like an
// Event it is a plain value that can be sent to any rank.
type UserEvent struct{ id event.ID }

// Event returns the event, to wait for or to depend on.
func (u UserEvent) Event() Event { return Event(u) }

// NewUserEvent returns an event that has not been triggered. The label, which may be
// empty, names it in errors and in the watchdog's reports. The event uses memory until it is triggered or canceled.
func (rt *Runtime) NewUserEvent(label string) UserEvent {
	return UserEvent{rt.core.NewUserEvent(label, ledger.Caller())}
}

// Trigger fires a user event of any rank. With [After] it does so once those events
// have fired, and passes on their failure. It never blocks; ctx only gives the
// parent span for tracing, and identifies the calling task.
//
// The event that it returns fires once u has, with the same result. It fails with
// [ErrInvalid] if u had been triggered before. If this rank is lost while the trigger
// waits, u fails with that verdict.
func (rt *Runtime) Trigger(ctx context.Context, u UserEvent, options ...OpOption) Event {
	s, after := rt.resolveWithoutSignal(ledger.Trigger, options, make([]event.ID, 0, usualPreconditions))
	return Event{rt.core.Trigger(ctx, u.id, after, s.Label)}
}
