//go:build cgo

package ucx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// For a main lane, each end sends three setup messages on the stream:
//
//  1. its token, its devices and its worker's address, once it has a worker;
//  2. an empty one, if the other's devices are worth trying;
//  3. an empty one, once a message from the other has arrived over UCX.
//
// Instead of any of them it may send a refusal. So both ends learn whether UCX connects them before they send data.

// maxDevicesBytes limits the list of devices in the first setup message.
const maxDevicesBytes = 4 << 10

func (n *network) Open(s transport.Stream, id int, _ bool) (transport.Conn, error) {
	defer func() { _ = s.Close() }()
	socket, ok := s.(net.Conn)
	if !ok {
		return nil, fmt.Errorf("a %T is not a socket", s)
	}
	n.lifetime.RLock()
	defer n.lifetime.RUnlock()
	setup := &setupReader{stream: s, peer: transport.PeerOf(id)}
	c, refusal := n.newConn(id)
	if refusal != nil {
		return nil, refuse(s, setup, refusal)
	}
	var err error
	if transport.LaneOf(id) == 0 {
		err = c.handshake(socket, setup)
	} else {
		err = c.joinMain(socket, setup)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		c.state = closed
		c.forceClose()
		return nil, err
	}
	c.state = open
	// Bytes may have come already.
	c.notify()
	return c, nil
}

func (c *conn) handshake(s net.Conn, setup *setupReader) error {
	n := c.network
	own := wire.Body(c.token[:]).Text(strings.Join(c.context.Devices, ","), maxDevicesBytes)
	if err := writeSetup(s, setupProceed, append(own, n.worker.address...)); err != nil {
		return err
	}
	body, err := setup.next()
	if err != nil {
		return err
	}
	r := wire.NewReader(body)
	peerToken, far := r.Bytes(len(c.peerToken)), peerPorts{devices: string(r.Text())}
	address := r.Bytes(r.Len())
	if r.End() != nil || len(address) == 0 {
		return errors.New("the peer sent no UCX address")
	}
	if addr, ok := s.RemoteAddr().(*net.TCPAddr); ok {
		far.host = addr.IP.String()
	}

	// Neither end makes an endpoint unless both will. UCX 1.13 can abort when it answers the connection request of an
	// endpoint that has been closed since.
	known, refusal := n.routes.check(far, time.Now())
	err = writeAnswer(s, refusal)
	_, peerErr := setup.next()
	if refusal != nil {
		return noPath(refusal)
	}
	if err := cmp.Or(peerErr, err); err != nil {
		return err
	}

	// The peer depends on this worker's progress until it has answered.
	answer := readAnswer(setup)
	c.sendFirstMessage(token(peerToken), address)
	refusal = c.awaitFirstMessage(s, answer, n.config.HasFallback && !known)
	err = writeAnswer(s, refusal)
	n.progressUntil(answer.arrived)
	if refusal != nil && (answer.err == nil || errors.Is(answer.err, transport.ErrNoPath)) {
		err = noPath(refusal)
	} else {
		err = cmp.Or(answer.err, err)
	}
	n.routes.record(far, errors.Join(err, answer.err), time.Now())
	return err
}

// An answer is the peer's last setup message. Read err only after it has arrived.
type answer struct {
	setup *setupReader
	done  chan struct{}
	err   error
}

// readAnswer starts a goroutine, which ends at the latest when the stream is closed.
func readAnswer(setup *setupReader) *answer {
	a := &answer{setup: setup, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		_, a.err = setup.next()
	}()
	return a
}

func (a *answer) arrived() bool {
	select {
	case <-a.done:
		return true
	default:
		return false
	}
}

// awaitFirstMessage returns nil once the peer's first UCX message or its refusal has arrived. Otherwise it returns this
// end's refusal. It measures the wait in rounds, each of which lasts until the peer has also sent setupWaiting. So a
// peer which is suspended or short of CPU is not mistaken for one that has no route.
func (c *conn) awaitFirstMessage(s io.Writer, answer *answer, mayGiveUp bool) (refusal error) {
	n := c.network
	for round := int64(0); round < routeRounds || !mayGiveUp; round++ {
		over, roundEnd := false, time.Now().Add(n.roundTime)
		n.progressUntil(func() bool {
			if c.in.started && c.endpoint != 0 {
				c.devices, over = n.worker.devicesOf(c.endpoint), true
				return true
			}
			refusal = c.err
			over = refusal != nil || answer.arrived() && answer.err != nil
			return over || time.Now().After(roundEnd) && (answer.setup.waits.Load() >= round || answer.arrived())
		})
		if over {
			return refusal
		}
		_ = writeSetup(s, setupWaiting, nil) // If the stream has failed, so does the answer.
	}
	return errNoRoute
}

// sendFirstMessage creates the endpoint and sends an empty message, or fails the conn.
func (c *conn) sendFirstMessage(far token, address []byte) {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	ep, err := n.worker.connect(address)
	if err != nil {
		c.fail(err)
		return
	}
	c.peerToken, c.endpoint, n.byEndpoint[ep] = far, ep, c
	c.send(&c.out.credit, 0, false)
}
