package message

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestReceivesBeyondTheUncountedOnesBlockAtTheLimit(t *testing.T) {
	const uncounted = 10
	withPeer(t, maxWindowBytes, func(t *testing.T, e *Engine, peer *testpeer.Peer) {
		e.maxUncounted = uncounted
		// postUntilBlocked returns how many receives were admitted.
		postUntilBlocked := func() (admitted int) {
			ctx, cancel := context.WithTimeout(bg, time.Second)
			defer cancel()
			for ; admitted <= uncounted+testInFlight; admitted++ {
				id := e.ReceiveValue(ctx, &Call{Peer: 1}, "number", func([]byte) error { return nil }, nil)
				if ctx.Err() != nil {
					if err, _ := errors.AsType[*fault.Error](e.result(id)); err == nil || err.Code != fault.Refused {
						t.Errorf("the blocked receive ended with %v", err)
					}
					break
				}
			}
			return admitted
		}
		first := e.receiveNumber(1, 0, new(int), nil)
		if admitted := 1 + postUntilBlocked(); admitted != uncounted+testInFlight {
			t.Errorf("%d receives were admitted, want %d", admitted, uncounted+testInFlight)
		}
		peer.Send(wire.Envelope, envelope(1, isOldest, 0))
		peer.Expect(wire.Answer)
		testenv.Check(t, e.result(first))
		if admitted := postUntilBlocked(); admitted != 1 {
			t.Errorf("the end of one receive made room for %d", admitted)
		}
	})
}
