// Package shm carries bytes between the ranks of one host, through a pair of rings in memory that both have mapped
// (conn.go). A Unix socket passes the memory's descriptor, wakes a sleeping rank, and reports when the peer has gone.
package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// Only every socketPolls-th Poll checks the sockets, which costs a system call and matters only once a peer has gone.
const socketPolls = 4096

// A Transport implements [transport.Transport].
type Transport struct {
	epoll.Endpoint
	bell  transport.Bell
	polls uint
	// armed is set from Arm to Disarm. Code that undoes the effect of Arm meanwhile must call rearm.
	armed bool
	// socketReady drains the socket of a conn. It is kept here so that a poll allocates nothing.
	socketReady func(id int)

	// mu serialises the replacement of conns, which is read without it.
	mu    sync.Mutex
	conns atomic.Pointer[[]*conn]
}

// New returns a Transport with an abstract address, which leaves no file.
func New(bell transport.Bell) (*Transport, error) {
	sockets, err := transport.Listen("unix", "@sluice-"+rand.Text())
	if err != nil {
		return nil, err
	}
	endpoint, err := epoll.NewEndpoint(sockets, bell)
	if err != nil {
		return nil, err
	}
	t := &Transport{Endpoint: endpoint, bell: bell}
	t.conns.Store(new([]*conn))
	t.socketReady = func(id int) {
		for _, c := range *t.conns.Load() {
			if c.id == id {
				c.drainSocket()
			}
		}
		t.rearm()
	}
	return t, nil
}

// Network implements transport.Transport.
func (*Transport) Network() transport.Network { return transport.SHM }

// Open implements transport.Transport.
func (t *Transport) Open(s transport.Stream, id int, dialed bool) (transport.Conn, error) {
	memory, err := mapRings(s, dialed)
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	socket, err := t.Adopt(s, id)
	if err != nil {
		memfd.Unmap(memory)
		return nil, err
	}
	c := newConn(t, id, socket, memory, dialed)
	t.update(func(conns []*conn) []*conn { return append(conns, c) })
	// If the poller is armed already, it has not asked this peer for a wake-up.
	t.bell.Ring()
	return c, nil
}

func (t *Transport) update(change func([]*conn) []*conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	conns := change(slices.Clone(*t.conns.Load()))
	t.conns.Store(&conns)
}

// mapRings maps the shared memory of a connection. The end that dialed creates it.
func mapRings(s transport.Stream, dialed bool) ([]byte, error) {
	socket, ok := s.(*net.UnixConn)
	if !ok {
		return nil, fmt.Errorf("a %T is not a Unix socket", s)
	}
	get := receiveFile
	if dialed {
		get = sendNewFile
	}
	fd, err := get(socket)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	return memfd.Map(fd, 0, sharedBytes)
}

func sendNewFile(socket *net.UnixConn) (int, error) {
	fd, err := memfd.Create("sluice-rings", sharedBytes)
	if err != nil {
		return -1, err
	}
	if _, _, err := socket.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func receiveFile(socket *net.UnixConn) (int, error) {
	control := make([]byte, unix.CmsgLen(4))
	_, n, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return -1, err
	}
	if messages, err := unix.ParseSocketControlMessage(control[:n]); err == nil && len(messages) == 1 {
		if fds, err := unix.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, errors.New("the peer's shared memory did not arrive; this process may be out of descriptors (ulimit -n)")
}

// Poll implements transport.Transport.
func (t *Transport) Poll(ready func(id int)) {
	conns := *t.conns.Load()
	t.polls++
	if rang := t.Rang(); rang || len(conns) > 0 && t.polls%socketPolls == 0 {
		t.Set.Poll(t.socketReady)
	}
	for _, c := range conns {
		if c.unlocked {
			continue
		}
		if c.changed() {
			c.markReported()
			ready(c.id)
		}
		c.prefetch()
	}
}

// Arm implements transport.Transport.
func (t *Transport) Arm() {
	t.armed = true
	// This rank sets the flag and then checks the ring. The peer updates the ring and then checks the flag. So at least
	// one of them sees the other's write.
	for _, c := range *t.conns.Load() {
		if c.unlocked {
			continue
		}
		c.requestWakeup()
		if c.changed() {
			t.bell.Ring()
			return
		}
	}
	t.Set.Arm()
}

// Disarm implements transport.Transport. The flags stay set, which costs each peer one needless wake-up.
func (t *Transport) Disarm() {
	t.armed = false
	t.Set.Disarm()
}

// rearm wakes an armed poller, so that it calls Arm again.
func (t *Transport) rearm() {
	if t.armed {
		t.bell.Ring()
	}
}
