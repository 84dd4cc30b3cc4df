package transport

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
)

// connectTime limits one attempt to connect. The kernel's own retries back off, so they are slow to notice a recovery.
const connectTime = 4 * time.Second

// Sockets is an Endpoint on the kernel's stream sockets. It may have several addresses.
type Sockets struct {
	listeners []net.Listener
	// Each listener has a goroutine that sends on accepted until Close.
	accepted  chan acceptResult
	closed    chan struct{}
	accepting sync.WaitGroup
	closeOnce sync.Once
}

type acceptResult struct {
	conn net.Conn
	err  error
}

// Listen returns an Endpoint for the network "tcp" or "unix". It skips an address that the host does not currently
// have, unless that would leave none.
func Listen(network string, addrs ...string) (*Sockets, error) {
	// setTCPOptions sets up keep-alive, and Go's own settings must not replace that.
	config := net.ListenConfig{KeepAlive: -1, Control: prepareSocket}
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
		if err == nil {
			proc.CloseSocketOnFork(conn)
		}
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

// Prefer moves the address on host to the front of addr, a list from [Sockets.Addr], if the list has one.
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

// Connect makes one attempt to connect a socket.
func Connect(ctx context.Context, network, addr string) (net.Conn, error) {
	return ConnectFrom(ctx, network, addr, nil, func(int) error { return nil })
}

// ConnectFrom is like Connect, but first calls prepare with the socket, and then binds it to local unless that is nil.
func ConnectFrom(ctx context.Context, network, addr string, local net.Addr, prepare func(fd int) error) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Timeout: connectTime, LocalAddr: local}
	dialer.Control = func(network, address string, raw syscall.RawConn) error {
		err := prepareSocket(network, address, raw)
		if err == nil {
			_ = raw.Control(func(fd uintptr) { err = prepare(int(fd)) }) // It fails only if prepareSocket does.
		}
		return err
	}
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

const (
	// optionLongestRetransmission is TCP_RTO_MAX_MS, which came with Linux 6.15.
	optionLongestRetransmission = 44
	longestRetransmissionMillis = 1000
	// giveUpMillis is twelve days. The kernel's sums overflow near twice that.
	giveUpMillis = math.MaxInt32 / 2
	// keepAliveSeconds is well below the time after which firewalls and NATs forget an idle connection.
	keepAliveSeconds = 15
)

// prepareSocket runs before a socket listens or connects.
func prepareSocket(network, address string, raw syscall.RawConn) error {
	if err := raw.Control(func(fd uintptr) { proc.CloseOnFork(int(fd)) }); err != nil {
		return err
	}
	return setTCPOptions(network, address, raw)
}

// setTCPOptions makes a TCP socket survive any partition that the watchdog tolerates, and recover soon after it. By
// default the kernel gives up after a quarter of an hour, and backs off for up to two minutes between retransmissions.
//
// It also turns on keep-alive, only so that firewalls see traffic. With a user timeout set, unanswered keep-alives do
// not end the connection. Accepted sockets inherit all these options.
func setTCPOptions(network, _ string, socket syscall.RawConn) error {
	if !strings.HasPrefix(network, "tcp") {
		return nil
	}
	return socket.Control(func(fd uintptr) {
		// Without this, the other options would make the kernel give up sooner.
		if err := unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, giveUpMillis); err != nil {
			return
		}
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, optionLongestRetransmission, longestRetransmissionMillis)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, keepAliveSeconds)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	})
}

// Unreachable reports whether a dial failed with no answer from the remote host, so that a later one may succeed.
func Unreachable(err error) bool {
	var timeout net.Error
	if errors.As(err, &timeout) && timeout.Timeout() {
		return true
	}
	for _, errno := range []syscall.Errno{
		syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.ENETDOWN, syscall.EHOSTDOWN, syscall.EADDRNOTAVAIL,
	} {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}
