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

// patience bounds each wait for a launcher that should answer at once.
const patience = time.Second

// A client is a rank's end of a Server, and the Launcher of one that `sluice run` started.
type client struct {
	// server says whose the Server is, and dial connects to it and proves both ends.
	server     string
	dial       func(context.Context) (net.Conn, error)
	rank, size int

	life context.Context // Ends, with the reason, when the client is closed or loses the launcher.
	end  context.CancelCauseFunc

	// Holding the one token in connecting guards conn. It is a channel because
	// it is held across a dial, and a waiter has a deadline.
	connecting chan struct{}
	conn       net.Conn
	reader     sync.WaitGroup // Close stops the reader by closing conn.

	exchanging atomic.Bool  // One Exchange at a time, so answers need no label.
	answers    chan outcome // From the reader to that Exchange.
	absentees  chan []byte  // From the reader to describeWait.
	fates      []atomic.Pointer[string]
	started    atomic.Bool // The launcher expects to hear of Close.
}

func newClient(server string, dial func(context.Context) (net.Conn, error), rank, size int) *client {
	c := &client{
		server: server, dial: dial, rank: rank, size: size,
		connecting: make(chan struct{}, 1),
		answers:    make(chan outcome, 1),
		absentees:  make(chan []byte, 1),
		fates:      make([]atomic.Pointer[string], size),
	}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

func (c *client) Exchange(ctx context.Context, card []byte, outlives bool) ([][]byte, error) {
	if err := checkCard(card); err != nil {
		return nil, err
	}
	if !c.exchanging.CompareAndSwap(false, true) {
		return nil, joinedTwice(c.rank)
	}
	defer c.exchanging.Store(false)

	// Only the launcher knows who is absent, so the conversation runs a little
	// past ctx: long enough to ask.
	overtime, cancel := context.WithCancel(progressOf(ctx).in(c.life))
	defer cancel()
	go func() {
		select {
		case <-ctx.Done():
		case <-overtime.Done():
			return
		}
		select {
		case <-time.After(patience):
			cancel()
		case <-overtime.Done():
		}
	}()
	return c.exchange(overtime, ctx.Done(), encodeJoin(card, outlives)).result(ctx)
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
		case o := <-c.answers:
			return o
		case <-giveUp:
			giveUp = nil
			c.send(conn, kindGiveUp, nil)
		case <-ctx.Done():
			// A late answer would be taken for the next round's, so there is none.
			c.end(errors.New(c.describeSilence(conn)))
			return outcome{err: context.Cause(c.life)}
		}
	}
}

// describeWait is the step of a rank that has sent its card. ctx ends with the Exchange.
func (c *client) describeWait(ctx context.Context, conn net.Conn) (text string, warns bool) {
	if ctx.Err() != nil {
		return "", false
	}
	select {
	case <-c.absentees: // It came too late for an earlier question.
	default:
	}
	c.send(conn, kindAsk, nil)
	select {
	case body := <-c.absentees:
		return waitingFor(string(body[1:])), body[0] != 0
	case <-time.After(patience):
		return c.describeSilence(conn), warnsAlone(c.rank)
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
	c.tell(kindVerdict, encodeVerdict(culprits, fatal, c.size))
}

// tell needs no acknowledgement: what was written to a Unix socket outlasts
// its writer, and the Server reads every connection to its end.
func (c *client) tell(k kind, body []byte) {
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	if conn, err := c.connect(ctx); err == nil {
		c.send(conn, k, body)
	}
}

func (c *client) Fate(rank int) (string, bool) {
	if rank >= 0 && rank < c.size {
		if fate := c.fates[rank].Load(); fate != nil {
			return *fate, true
		}
	}
	return "", false
}

func (c *client) Close() error {
	c.end(errClosed) // Stops a dial, and keeps another from starting.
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

// connect returns the connection, which it opens on first use. ctx must descend
// from c.life.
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
		c.reader.Go(func() { c.lose(c.read(conn)) })
	}
	return c.conn, nil
}

// send writes a frame in one Write, which a net.Conn keeps in one piece. A
// failure may have left half a frame, so it ends the client.
func (c *client) send(conn net.Conn, k kind, body []byte) {
	_ = conn.SetWriteDeadline(time.Now().Add(patience)) // If this fails, so does Write.
	if _, err := conn.Write(appendFrame(nil, k, body)); err != nil {
		c.lose(err)
	}
}

func (c *client) lose(err error) {
	c.end(fmt.Errorf("lost the connection to %s: %w", c.server, err))
}

// read takes in what the launcher sends, until the connection fails.
func (c *client) read(conn net.Conn) error {
	r := bufio.NewReader(conn)
	var answer outcome
	for {
		k, body, err := readFrame(r)
		if err != nil {
			return err
		}
		switch k {
		case kindFate:
			rank, fate, err := decodeFate(body, c.size)
			if err != nil {
				return err
			}
			c.fates[rank].Store(&fate)
		case kindAbsent:
			if len(body) == 0 {
				return errMalformed
			}
			offer(c.absentees, body)
		case kindCard:
			answer.cards = append(answer.cards, body)
		case kindFailure:
			answer = outcome{err: errors.New(string(body))}
		default:
			return errMalformed
		}
		if answer.err != nil || len(answer.cards) == c.size {
			select {
			case c.answers <- answer:
				answer = outcome{}
			default:
				return errMalformed // Nobody asked.
			}
		}
	}
}
