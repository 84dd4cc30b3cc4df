package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// unansweredAfter is how long bytes must have been cut off for Delivery to say so, as with TCP.
const unansweredAfter = time.Second

// A networkInterface is one address of an endpoint. A connection uses the interfaces with the same number at both ends.
type networkInterface struct {
	number int
	addr   string
	// downSince is zero while the interface is up.
	downSince time.Time
	// bytesPerSecond limits what each Conn reads, unless it is 0.
	bytesPerSecond int
}

// ListenOn is like Listen, for an endpoint with several addresses. Its Conns implement [transport.Routed] and
// [transport.Guardable].
func (n *Network) ListenOn(bell transport.Bell, interfaces int) *Endpoint {
	e := n.Listen(bell)
	defer e.lock()()
	e.routed = true
	for i := 1; i < interfaces; i++ {
		e.interfaces = append(e.interfaces, networkInterface{number: i, addr: fmt.Sprintf("%s.%d", e.interfaces[0].addr, i)})
	}
	return e
}

// find returns the endpoint that has an address, or nil, and the number of that interface.
func (n *Network) find(addr string) (*Endpoint, int) {
	for _, e := range n.endpoints {
		for i := range e.interfaces {
			if e.interfaces[i].addr == addr {
				return e, i
			}
		}
	}
	return nil, 0
}

// SetDown makes an interface drop every packet, or heals it. As with TCP, dials and connections then go on.
func (e *Endpoint) SetDown(number int, down bool) {
	defer e.lock()()
	e.interfaces[number].downSince = time.Time{}
	if down {
		e.interfaces[number].downSince = time.Now()
	}
	for _, other := range e.network.endpoints {
		for _, s := range other.streams {
			if other == e || s.far.owner == e {
				s.notify()
			}
		}
	}
	e.network.changed.Broadcast()
}

// SetSpeed limits how fast each Conn receives through an interface. 0 removes the limit.
func (e *Endpoint) SetSpeed(number, bytesPerSecond int) {
	defer e.lock()()
	e.interfaces[number].bytesPerSecond = bytesPerSecond
}

func (s *stream) isCutOff() bool { return !s.via.downSince.IsZero() || !s.far.via.downSince.IsZero() }

// awaitPath holds up a dial for as long as its packets are dropped.
func (s *stream) awaitPath(ctx context.Context) error {
	if !s.isCutOff() {
		return nil
	}
	changed := &s.owner.network.changed
	defer context.AfterFunc(ctx, func() {
		defer s.owner.lock()()
		changed.Broadcast()
	})()
	for s.isCutOff() && !s.owner.closed && ctx.Err() == nil {
		changed.Wait()
	}
	return ctx.Err()
}

// allowance returns how many of some bytes may be read now. A slow interface delivers a millisecond's worth at a time.
func (s *stream) allowance(bytes int) int {
	switch {
	case s.via.bytesPerSecond == 0:
		return bytes
	case time.Now().Before(s.readableAt):
		return 0
	}
	return min(bytes, 1+s.via.bytesPerSecond/1000)
}

func (s *stream) spendAllowance(bytes int) {
	if s.via.bytesPerSecond == 0 || bytes == 0 {
		return
	}
	takes := time.Duration(bytes) * time.Second / time.Duration(s.via.bytesPerSecond)
	s.readableAt = time.Now().Add(takes)
	time.AfterFunc(takes, func() {
		defer s.owner.lock()()
		s.notify()
	})
}

// A routedConn implements transport.Routed.
type routedConn struct{ *conn }

func (c routedConn) Ends() (device, local, remote string) {
	defer c.owner.lock()()
	return fmt.Sprint("sim", c.via.number), c.via.addr, c.far.via.addr
}

func (c routedConn) Delivery() transport.Delivery {
	defer c.owner.lock()()
	longAgo := func(t time.Time) bool { return !t.IsZero() && time.Since(t) >= unansweredAfter }
	switch {
	case c.closed || c.undelivered() == 0:
		return transport.Delivered
	case longAgo(c.sentAt) && (c.lostBytes > 0 || longAgo(c.via.downSince) || longAgo(c.far.via.downSince)):
		return transport.Unanswered
	}
	return transport.UnderWay
}

func (c routedConn) Discard() {
	defer c.owner.lock()()
	c.discards = true
}
