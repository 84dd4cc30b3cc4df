package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// connectTime bounds one try to connect. The kernel would space its own further and
// further apart, and so be slow to notice that a network has healed.
const connectTime = 4 * time.Second

// Sockets is an Endpoint on the kernel's stream sockets. It may have several addresses,
// which Addr joins with commas and [Candidates] parts again.
type Sockets struct {
	listeners []net.Listener
	// accepted has a sender for each listener, which Close ends by closing closed.
	accepted  chan acceptResult
	closed    chan struct{}
	accepting sync.WaitGroup
	closeOnce sync.Once
}

type acceptResult struct {
	conn net.Conn
	err  error
}

// Listen returns an Endpoint for the network "tcp" or "unix". It leaves out an address
// that the machine does not have yet, or any more, unless that leaves none.
func Listen(network string, addrs ...string) (*Sockets, error) {
	// setTCPOptions sets up keep-alive, and Go's own settings must not replace that.
	config := net.ListenConfig{KeepAlive: -1, Control: setTCPOptions}
	config.SetMultipathTCP(false)
	s := &Sockets{accepted: make(chan acceptResult), closed: make(chan struct{})}
	for i, addr := range addrs {
		listener, err := config.Listen(context.Background(), network, addr)
		if err == nil {
			s.listeners = append(s.listeners, listener)
			s.accepting.Go(func() { s.accept(listener) })
		} else if !errors.Is(err, syscall.EADDRNOTAVAIL) || i == len(addrs)-1 && s.listeners == nil {
			_ = s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (s *Sockets) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		select {
		case s.accepted <- acceptResult{conn, err}:
		case <-s.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

// Addr implements Endpoint.
func (s *Sockets) Addr() string {
	addrs := make([]string, len(s.listeners))
	for i, listener := range s.listeners {
		addrs[i] = listener.Addr().String()
	}
	return strings.Join(addrs, ",")
}

// Candidates returns the addresses in what another end's Addr gave, for Dial.
func (*Sockets) Candidates(addr string) []string { return strings.Split(addr, ",") }

// Candidates returns the addresses that may lead to addr, best first.
func Candidates(from Endpoint, addr string) []string {
	if several, ok := from.(interface{ Candidates(addr string) []string }); ok {
		return several.Candidates(addr)
	}
	return []string{addr}
}

// Prefer puts a host first in what the Addr of TCP sockets gave. It leaves anything else as it is.
func Prefer(addr, host string) string {
	addrs := strings.Split(addr, ",")
	at := slices.IndexFunc(addrs, func(a string) bool { return strings.HasPrefix(a, net.JoinHostPort(host, "")) })
	if at <= 0 {
		return addr
	}
	return strings.Join(slices.Concat(addrs[at:at+1], addrs[:at], addrs[at+1:]), ",")
}

// Dial implements Endpoint.
func (s *Sockets) Dial(ctx context.Context, addr string) (Stream, error) {
	return Connect(ctx, s.listeners[0].Addr().Network(), addr)
}

// Connect makes one try to connect a socket.
func Connect(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Control: setTCPOptions, Timeout: connectTime}
	conn, err := dialer.DialContext(ctx, network, addr)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("dial %s: %w", addr, ErrRefused)
	}
	return conn, err
}

// Accept implements Endpoint.
func (s *Sockets) Accept() (Stream, error) {
	select {
	case a := <-s.accepted:
		return a.conn, a.err
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

// Close implements Endpoint.
func (s *Sockets) Close() (err error) {
	s.closeOnce.Do(func() {
		close(s.closed)
		for _, listener := range s.listeners {
			err = errors.Join(err, listener.Close())
		}
		s.accepting.Wait()
	})
	return err
}
