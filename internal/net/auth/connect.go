package auth

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// Dial connects to a peer and authenticates both ends. If the peer has several addresses, it uses the first that leads
// to the peer. It waits as long as ctx allows, because it is the watchdog that decides when a slow or unreachable peer
// has failed.
//
// The error wraps [transport.ErrRefused] or [ErrWrongPeer] only if every address failed in one of those ways.
func (id *Identity) Dial(ctx context.Context, from transport.Endpoint, addr string, peer int, purpose Purpose) (transport.Stream, error) {
	s, _, err := id.Find(ctx, from, addr, peer, purpose, func(error) {})
	return s, err
}

// Find is like Dial, but also returns the address that it used. It calls tried, on any goroutine, with the result of
// each attempt to connect.
func (id *Identity) Find(ctx context.Context, from transport.Endpoint, addr string, peer int, purpose Purpose, tried func(error)) (transport.Stream, string, error) {
	s, taken, errs := transport.Search{
		Connect: func(ctx context.Context, addr string) (transport.Stream, error) {
			s, err := from.Dial(ctx, addr)
			tried(err)
			return s, err
		},
		Prove: func(s transport.Stream) (transport.Stream, error) {
			if err := id.dialHandshake(s, peer, purpose); err != nil {
				return nil, err
			}
			return id.encryptIfAsked(from, s, purpose, id.Rank, peer)
		},
		Retry: func(err error) bool { return id.reportIfOutOfDescriptors(err) || transport.Unreachable(err) },
		RetryMeanwhile: func(err error) bool {
			return purpose == Data && (errors.Is(err, transport.ErrRefused) || transport.HungUp(err))
		},
	}.Run(ctx, strings.Split(addr, ","))
	if errs == nil {
		return s, taken, nil
	}
	cause := max(slices.IndexFunc(errs, func(err error) bool {
		return !errors.Is(err, transport.ErrRefused) && !errors.Is(err, ErrWrongPeer)
	}), 0)
	var others strings.Builder
	for i, err := range errs {
		if i != cause {
			fmt.Fprintf(&others, "; %v", err)
		}
	}
	return nil, "", fmt.Errorf("%w%s", errs[cause], &others)
}

func (id *Identity) reportIfOutOfDescriptors(err error) bool {
	short := transport.OutOfDescriptors(err)
	if short && id.OnFDShortage != nil {
		id.OnFDShortage(err)
	}
	return short
}

// encryptIfAsked starts TLS on a stream that will carry data over TCP, if the job has a Key.
func (id *Identity) encryptIfAsked(at transport.Endpoint, s transport.Stream, purpose Purpose, dialer, acceptor int) (transport.Stream, error) {
	socket, isTCP := s.(*net.TCPConn)
	// The UCX transport uses its TCP socket only to set up the connection.
	if t, isData := at.(transport.Transport); id.Key == nil || !isTCP || isData && t.Network() != transport.TCP {
		return s, nil
	}
	label := fmt.Sprintf("sluice %d %d:%d %d:%d", purpose, dialer, id.Incarnations[dialer], acceptor, id.Incarnations[acceptor])
	encrypted, err := id.Key.Encrypt(socket, label, dialer == id.Rank)
	if err != nil {
		return nil, err
	}
	return encrypted, nil
}

const (
	// handshakeTimeout bounds the acceptor's side of a handshake. A rank that was suspended for longer dials again.
	handshakeTimeout = 30 * time.Second
	// acceptPause keeps Serve from spinning while Accept fails.
	acceptPause = 50 * time.Millisecond
)

// Serve calls handle, on a new goroutine, for each rank that connects to the endpoint, and closes all other
// connections. It closes the stream when handle returns or ctx ends. Serve returns once the endpoint is closed and
// every handler has returned.
func (id *Identity) Serve(ctx context.Context, at transport.Endpoint, purpose Purpose, handle func(s transport.Stream, peer int)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	var pending transport.PendingConns[transport.Stream]
	evict := func(keep int) int {
		evicted := pending.Evict(keep)
		for _, s := range evicted {
			_ = s.Close()
		}
		return len(evicted)
	}
	for {
		s, err := at.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// Pending connections may be using up the descriptors. The pause lets real ranks finish their handshakes.
			time.Sleep(acceptPause)
			evicted := evict(0)
			if evicted == 0 {
				id.reportIfOutOfDescriptors(err)
			}
			continue
		}
		pending.Enter(s)
		evict(transport.MaxPendingConns(len(id.Incarnations)))
		handlers.Go(func() {
			drop := func() { _ = s.Close() }
			defer drop()
			defer context.AfterFunc(ctx, drop)()
			timeout := time.AfterFunc(handshakeTimeout, drop)
			peer, err := id.acceptHandshake(s, purpose)
			wasPending := pending.Leave(s)
			var authenticated transport.Stream
			if wasPending && err == nil {
				authenticated, err = id.encryptIfAsked(at, s, purpose, peer, id.Rank)
			}
			inTime := timeout.Stop()
			if inTime && wasPending && err == nil {
				handle(authenticated, peer)
			}
		})
	}
}
