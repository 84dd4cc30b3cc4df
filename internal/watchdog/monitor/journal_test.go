package monitor

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// hungDisk is the channel of a write that never ends.
var hungDisk <-chan struct{}

func TestALaterVerdictDoesNotOvertakeOneThatWaitsForTheJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Monitor{ranks: 50, ctx: t.Context()}
		takes := func() func() time.Duration {
			began, done := time.Now(), m.awaitJournal(hungDisk)
			return func() time.Duration { <-done; return time.Since(began) }
		}
		first, second := takes(), takes()
		if got, want := [...]time.Duration{second(), first(), takes()()}, [...]time.Duration{5 * time.Second, 5 * time.Second, deliveryTimeout}; got != want {
			t.Errorf("the second, first and third verdict waited %v, want %v", got, want)
		}
	})
}

func TestClosingEndsTheWaitForTheJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		m := &Monitor{ranks: 50, ctx: ctx, verdicts: verdicts{ending: true}}
		began := time.Now()
		m.awaitJournal(hungDisk)
		cancel()
		m.goroutines.Wait()
		if time.Since(began) > 0 {
			t.Errorf("Close waited %v", time.Since(began))
		}
	})
}
