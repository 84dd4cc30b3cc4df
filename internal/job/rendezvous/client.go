package rendezvous

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// replyTimeout bounds each wait for a launcher or Server that should respond at once.
const replyTimeout = time.Second

// A client is a rank's connection to a Server. It is the Launcher of a rank that `sluice run` started.
type client struct {
	// server names the Server in messages, and dial returns an authenticated connection to it.
	server     string
	dial       func(context.Context) (net.Conn, error)
	rank, size int

	lifetime context.Context // It ends, with the reason, when the client is closed or loses its connection.
	cancel   context.CancelCauseFunc

	// connecting is a lock that guards conn. It is a channel and not a mutex because it is held across a dial,
	// and goroutines that wait for it have deadlines.
	connecting chan struct{}
	conn       net.Conn
	reader     sync.WaitGroup // Close stops the reader by closing conn.

	exchanging    atomic.Bool  // Only one Exchange runs at a time, so replies need no ID.
	replies       chan outcome // From the reader to that Exchange.
	absentReplies chan []byte  // From the reader to describeWait.
	exits         []atomic.Pointer[string]
	started       atomic.Bool // Close must send a kindClosed.
}

func newClient(server string, dial func(context.Context) (net.Conn, error), rank, size int) *client {
	c := &client{
		server: server, dial: dial, rank: rank, size: size,
		connecting:    make(chan struct{}, 1),
		replies:       make(chan outcome, 1),
		absentReplies: make(chan []byte, 1),
		exits:         make([]atomic.Pointer[string], size),
	}
	c.lifetime, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *client) Exchange(ctx context.Context, addrs []byte, outlives bool) ([][]byte, error) {
	if err := checkAddrsSize(addrs); err != nil {
		return nil, err
	}
	if !c.exchanging.CompareAndSwap(false, true) {
		return nil, joinedTwice(c.rank)
	}
	defer c.exchanging.Store(false)

	// Only the Server knows which ranks are missing, so when ctx ends, the exchange continues briefly to ask it.
	extended, cancel := context.WithCancel(progressOf(ctx).attachTo(c.lifetime))
	defer cancel()
	defer afterGrace(ctx, cancel)()
	return c.exchange(extended, ctx.Done(), encodeJoin(addrs, outlives)).result(ctx)
}

// afterGrace is [context.AfterFunc] with a delay of replyTimeout. Once ctx has ended, stop no longer prevents the call.
func afterGrace(ctx context.Context, f func()) (stop func() bool) {
	return context.AfterFunc(ctx, func() { time.AfterFunc(replyTimeout, f) })
}

func (c *client) exchange(ctx context.Context, giveUp <-chan struct{}, join []byte) outcome {
	conn, err := c.connect(ctx)
	if err != nil {
		return outcome{err: err}
	}
	c.send(conn, kindJoin, join)
	progressOf(ctx).enter(c.rank, func() (string, bool) { return c.describeWait(ctx, conn) })
	for {
		select {
		case o := <-c.replies:
			return o
		case <-giveUp:
			giveUp = nil
			c.send(conn, kindGiveUp, nil)
		case <-ctx.Done():
			// A late reply would be mistaken for the next round's, so this client gets no further rounds.
			c.cancel(errors.New(c.describeSilence(conn)))
			return outcome{err: context.Cause(c.lifetime)}
		}
	}
}

// describeWait says what a rank that has sent its addresses is waiting for. See the type step. ctx ends with the
// Exchange.
func (c *client) describeWait(ctx context.Context, conn net.Conn) (text string, warns bool) {
	if ctx.Err() != nil {
		return "", false
	}
	select {
	case <-c.absentReplies: // Discard a late reply to an earlier kindAsk.
	default:
	}
	c.send(conn, kindAsk, nil)
	select {
	case body := <-c.absentReplies:
		return waitingFor(string(body[1:])), body[0] != 0
	case <-time.After(replyTimeout):
		return c.describeSilence(conn), warnsByDefault(c.rank)
	case <-ctx.Done():
		return "", false
	}
}

func (c *client) describeSilence(conn net.Conn) string {
	state := tcpStateOf(conn)
	if state.unacknowledgedBytes > 0 {
		return fmt.Sprintf("sending its addresses to %s at %v: no answer%v", c.server, conn.RemoteAddr(), state)
	}
	return fmt.Sprintf("%s at %v has this rank's addresses, but does not say which ranks have not joined%v", c.server, conn.RemoteAddr(), state)
}

func (c *client) Verdict(culprits []int, fatal bool) {
	c.notify(kindVerdict, encodeVerdict(culprits, fatal, c.size))
}

// notify sends one frame. It needs no acknowledgement, because data in a Unix socket outlives its writer, and
// the Server reads every connection to its end.
func (c *client) notify(k kind, body []byte) {
	ctx, cancel := context.WithTimeout(c.lifetime, replyTimeout)
	defer cancel()
	if conn, err := c.connect(ctx); err == nil {
		c.send(conn, k, body)
	}
}

func (c *client) Fate(rank int) (string, bool) {
	if rank >= 0 && rank < c.size {
		if reason := c.exits[rank].Load(); reason != nil {
			return *reason, true
		}
	}
	return "", false
}

func (c *client) Close() error {
	c.cancel(errClosed) // This interrupts a dial, and prevents another.
	c.connecting <- struct{}{}
	defer func() { <-c.connecting }()
	if c.conn == nil {
		return nil
	}
	if c.started.Load() {
		c.send(c.conn, kindClosed, nil)
	}
	err := c.conn.Close()
	c.conn = nil
	c.reader.Wait()
	return err
}

// connect returns the connection, which it opens on first use. ctx must be derived from c.lifetime.
func (c *client) connect(ctx context.Context) (net.Conn, error) {
	select {
	case c.connecting <- struct{}{}:
		defer func() { <-c.connecting }()
	case <-ctx.Done():
	}
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if c.conn == nil {
		conn, err := c.dial(ctx)
		if err != nil {
			return nil, err
		}
		c.conn = conn
		c.reader.Go(func() { c.connectionLost(c.read(conn)) })
	}
	return c.conn, nil
}

// send writes a frame in a single Write, which a net.Conn never interleaves with another. A failed write may
// have sent half a frame, so it ends the client.
func (c *client) send(conn net.Conn, k kind, body []byte) {
	_ = conn.SetWriteDeadline(time.Now().Add(replyTimeout)) // If this fails, so does Write.
	if _, err := conn.Write(appendFrame(nil, k, body)); err != nil {
		c.connectionLost(err)
	}
}

func (c *client) connectionLost(err error) {
	c.cancel(fmt.Errorf("lost the connection to %s: %w", c.server, err))
}

func (c *client) read(conn net.Conn) error {
	r := bufio.NewReader(conn)
	var answer outcome
	for {
		k, body, err := readFrame(r)
		if err != nil {
			return err
		}
		switch k {
		case kindExit:
			rank, reason, err := decodeExit(body, c.size)
			if err != nil {
				return err
			}
			c.exits[rank].Store(&reason)
		case kindAbsent:
			if len(body) == 0 {
				return errMalformed
			}
			trySend(c.absentReplies, body)
		case kindAddrs:
			answer.allAddrs = append(answer.allAddrs, body)
		case kindFailure:
			answer = outcome{err: errors.New(string(body))}
		default:
			return errMalformed
		}
		if answer.err != nil || len(answer.allAddrs) == c.size {
			select {
			case c.replies <- answer:
				answer = outcome{}
			default:
				return errMalformed // No Exchange asked for this reply.
			}
		}
	}
}
