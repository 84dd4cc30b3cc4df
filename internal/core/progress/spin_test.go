package progress

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestOversubscribedWaiterGoesToSleepOnAClosedNode(t *testing.T) {
	n := NewNode(link.Config{}, Config{Spin: time.Millisecond, Oversubscribed: true})
	n.Close(nil)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	polls := 0
	n.SetAssist(func() bool {
		polls++
		if polls > 2*maxEmptyTurns {
			cancel()
		}
		return false
	})
	n.Lock()
	defer n.FlushAndUnlock()
	n.spin(ctx, new(Waiter))
	if ctx.Err() != nil {
		t.Errorf("it was still polling after %d turns", polls)
	}
}

func TestWhenToStopPolling(t *testing.T) {
	const timeout = 500 * time.Microsecond
	for name, c := range map[string]struct {
		config  Config
		noYield bool
		// idle is how long, and turns how many yields long, the polls have found nothing.
		idle        time.Duration
		turns       int
		busy, sleep bool
	}{
		"within the timeout":               {idle: timeout},
		"after the timeout":                {idle: timeout + 1, sleep: true},
		"traffic after the timeout":        {idle: timeout + 1, busy: true},
		"too early to yield":               {noYield: true, idle: yieldAfter},
		"in place of a yield":              {noYield: true, idle: yieldAfter + 1, sleep: true},
		"oversubscribed, with a turn left": {config: Config{Oversubscribed: true}, idle: time.Hour, turns: maxEmptyTurns - 1},
		"oversubscribed, with none left":   {config: Config{Oversubscribed: true}, turns: maxEmptyTurns, sleep: true},
	} {
		testenv.Bubble(t, func(t *testing.T) {
			n := NewNode(link.Config{}, c.config)
			if c.noYield {
				n.poller.noYieldUntil = noYieldTime
			}
			idle := idleTimer{turns: c.turns}
			n.recordPoll(&idle, false, timeout)
			time.Sleep(c.idle)
			if sleep := n.recordPoll(&idle, c.busy, timeout); sleep != c.sleep {
				t.Errorf("%s: sleep is %v", name, sleep)
			}
		})
	}
}
