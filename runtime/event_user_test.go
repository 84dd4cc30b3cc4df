package runtime

import (
	"context"
	"errors"
	"runtime/debug"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestUserEventIsTriggeredAndAwaitedAnywhere(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		for _, trigger := range j.ranks {
			first, second := j.ranks[0].NewUserEvent(""), j.ranks[1].NewUserEvent("second")
			waiter := awaitTask.Spawn(bg, j.ranks[0], 2, second.Event()).Event()
			bound := trigger.Trigger(bg, second, After(first.Event()))
			if !pending(trigger, waiter, time.Second) || !pending(trigger, bound, time.Second) {
				t.Fatal("a trigger did not wait for its precondition")
			}
			check(t, j.ranks[2].Wait(bg, trigger.Trigger(bg, first), bound, waiter))
			wantError(t, trigger.Wait(bg, trigger.Trigger(bg, second)), ErrInvalid, "triggered before")
		}
		wantError(t, j.ranks[0].Wait(bg, j.ranks[0].Trigger(bg, UserEvent{})), ErrHandle, "zero UserEvent")
	})
}

func TestTriggerPassesOnAFailure(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		for _, rt := range j.ranks {
			u := j.ranks[0].NewUserEvent("")
			failed := spawnFunc(bg, rt, 1, func(context.Context, *Runtime) error { return errors.New("root cause") })
			rt.Trigger(bg, u, After(failed))
			wantError(t, j.ranks[1].Wait(bg, u.Event()), ErrTask, "root cause")
		}
	})
}

func TestCanceledUserEventFailsItsDependents(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, u := j.ranks[1], j.ranks[0].NewUserEvent("go")
		dependent := rt.Merge(bg, u.Event())
		check(t, rt.Wait(bg, rt.Cancel(u.Event())))
		wantError(t, rt.Wait(bg, dependent), ErrCanceled, `"go"`)
		check(t, rt.Wait(bg, rt.Trigger(bg, u)))
	})
}

func TestMillionLongChainDoesNotGrowTheStack(t *testing.T) {
	links := 1_000_000
	if testenv.Race {
		links /= 20
	}
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	first := rt.NewUserEvent("")
	last := first
	for range links {
		next := rt.NewUserEvent("")
		rt.Trigger(bg, next, After(last.Event()))
		last = next
	}
	if !pending(rt, last.Event(), time.Millisecond) {
		t.Fatal("the chain's end fired before its start")
	}
	check(t, rt.Wait(bg, rt.Trigger(bg, first), last.Event()))
}
