package link

import (
	"context"
	"testing"
	"time"
)

func TestCrowdedWaiterGoesToSleepOnAClosedNode(t *testing.T) {
	n := NewNode(Config{Spin: time.Millisecond, Oversubscribed: true})
	// Its last poll moved bytes.
	n.moved, n.closed = true, true
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	polls := 0
	n.SetAssist(func() bool {
		if polls++; polls > 2*crowdTurns {
			cancel()
		}
		return false
	})
	n.Lock()
	defer n.FlushAndUnlock()
	if n.spin(ctx, new(Waiter)); ctx.Err() != nil {
		t.Errorf("it was still polling after %d turns", polls)
	}
}
