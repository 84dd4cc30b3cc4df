package progress

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/link"
)

func TestOversubscribedWaiterGoesToSleepOnAClosedNode(t *testing.T) {
	n := NewNode(link.Config{}, Config{Spin: time.Millisecond, Oversubscribed: true})
	n.Close(nil)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	polls := 0
	n.SetAssist(func() bool {
		if polls++; polls > 2*maxEmptyTurns {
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
