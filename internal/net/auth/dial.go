package auth

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/net/transport"
)

// Dial connects to a peer and proves both ends. Of several addresses, it takes the first
// that leads to the peer. It waits as long as ctx allows, since a peer that is slow to
// answer or cannot be reached is for the watchdog to judge.
//
// The error wraps [transport.ErrRefused] or [ErrStranger] only if every address ended so.
func (id *Identity) Dial(ctx context.Context, from transport.Endpoint, addr string, peer int, purpose Purpose) (transport.Stream, error) {
	s, _, err := id.Find(ctx, from, addr, peer, purpose, func(error) {})
	return s, err
}

// Find is Dial, and also returns the address that it took. It tells tried, on any
// goroutine, how each try to connect has ended.
func (id *Identity) Find(ctx context.Context, from transport.Endpoint, addr string, peer int, purpose Purpose, tried func(error)) (transport.Stream, string, error) {
	s, taken, errs := transport.Search{
		Connect: func(ctx context.Context, addr string) (transport.Stream, error) {
			s, err := from.Dial(ctx, addr)
			tried(err)
			return s, err
		},
		Prove: func(s transport.Stream) (transport.Stream, error) {
			if err := id.greet(s, peer, purpose); err != nil {
				return nil, err
			}
			return id.seal(from, s, purpose, id.Rank, peer)
		},
		Retry: func(err error) bool { return id.isShort(err) || transport.Unreachable(err) },
	}.Run(ctx, transport.Candidates(from, addr))
	if errs == nil {
		return s, taken, nil
	}
	cause := max(slices.IndexFunc(errs, func(err error) bool {
		return !errors.Is(err, transport.ErrRefused) && !errors.Is(err, ErrStranger)
	}), 0)
	var others strings.Builder
	for i, err := range errs {
		if i != cause {
			fmt.Fprintf(&others, "; %v", err)
		}
	}
	return nil, "", fmt.Errorf("%w%s", errs[cause], &others)
}

func (id *Identity) isShort(err error) bool {
	short := transport.OutOfDescriptors(err)
	if short && id.Short != nil {
		id.Short(err)
	}
	return short
}

// seal encrypts a stream that will carry bytes over TCP, if the job asks for that.
func (id *Identity) seal(at transport.Endpoint, s transport.Stream, purpose Purpose, dialer, acceptor int) (transport.Stream, error) {
	socket, isTCP := s.(*net.TCPConn)
	// Another transport's socket only introduces the two ends.
	if t, isData := at.(transport.Transport); id.Key == nil || !isTCP || isData && t.Network() != transport.TCP {
		return s, nil
	}
	label := fmt.Sprintf("sluice %d %d:%d %d:%d", purpose, dialer, id.Incarnations[dialer], acceptor, id.Incarnations[acceptor])
	sealed, err := id.Key.Seal(socket, label, dialer == id.Rank)
	if err != nil {
		return nil, err
	}
	return sealed, nil
}
