package auth

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/net/transport"
)

const (
	// patience is how long a caller has to prove itself. A rank that was
	// suspended for longer dials again.
	patience = 30 * time.Second
	// acceptPause keeps a shortage of descriptors from spinning the listener.
	acceptPause = 50 * time.Millisecond
)

// Serve calls handle, on a goroutine of its own, for each rank that connects to
// the endpoint, and drops every other caller. The stream is closed when handle
// returns or ctx ends. Serve returns once the endpoint is closed and every
// handler has returned.
func (id *Identity) Serve(ctx context.Context, at transport.Endpoint, purpose Purpose, handle func(s transport.Stream, peer int)) {
	var handlers errgroup.Group
	defer func() { _ = handlers.Wait() }()
	var strangers transport.PendingConns[transport.Stream]
	evict := func(keep int) (some bool) {
		for _, s := range strangers.Evict(keep) {
			_, some = s.Close(), true
		}
		return some
	}
	for {
		s, err := at.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Strangers may hold what we lack. A rank among them has the pause to prove itself.
			if time.Sleep(acceptPause); !evict(0) {
				id.isShort(err)
			}
			continue
		}
		strangers.Enter(s)
		evict(transport.MaxPendingConns(len(id.Incarnations)))
		handlers.Go(func() error {
			drop := func() { _ = s.Close() }
			defer drop()
			defer context.AfterFunc(ctx, drop)()
			limit := time.AfterFunc(patience, drop)
			peer, err := id.answer(s, purpose)
			var proved transport.Stream
			if strangers.Leave(s) && err == nil {
				proved, err = id.seal(at, s, purpose, peer, id.Rank)
			}
			if limit.Stop() && proved != nil && err == nil {
				handle(proved, peer)
			}
			return nil
		})
	}
}
