package runtime

import (
	"context"
	"testing"
	"testing/synctest"
)

func TestWaitKeepsAnEarlyFailureWhileLaterOnesDisplaceIt(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-ll:inflight 16"}, func(t *testing.T, j *job) {
		rt := j.ranks[0]
		early, late := rt.NewUserEvent("early"), rt.NewUserEvent("late")
		waited := make(chan error)
		go func() { waited <- rt.Wait(bg, early.Event(), late.Event()) }()
		synctest.Wait()
		rt.Cancel(early.Event())
		synctest.Wait()
		for range 5000 {
			rt.Cancel(rt.NewUserEvent("").Event())
		}
		wantError(t, rt.Wait(bg, early.Event()), ErrForgotten)
		rt.Trigger(bg, late)
		wantError(t, <-waited, ErrCanceled, "early")
	})
}

func TestWaitForSeveralEndsWithItsContextAndLeavesNoWatch(t *testing.T) {
	simulate(t, spec{ranks: 1}, func(t *testing.T, j *job) {
		rt := j.ranks[0]
		first, last := rt.NewUserEvent("first"), rt.NewUserEvent("last")
		ctx, cancel := context.WithCancel(bg)
		waited := make(chan error)
		go func() { waited <- rt.Wait(ctx, first.Event(), last.Event()) }()
		synctest.Wait()
		cancel()
		wantError(t, <-waited, context.Canceled)
		// This wait takes over the memory of that one, and neither of these may end it.
		go func() { waited <- rt.Wait(bg, first.Event()) }()
		synctest.Wait()
		rt.Cancel(last.Event())
		synctest.Wait()
		select {
		case err := <-waited:
			t.Fatalf("a wait for an event that has not fired gave %v", err)
		default:
		}
		rt.Trigger(bg, first)
		check(t, <-waited)
	})
}
