package rendezvous

import (
	"bufio"
	"net"
	"sync"
	"syscall"
	"time"
)

// A serverConn is the Server's end of one connection. Each has its own reader and writer goroutines, so a
// stopped rank delays no other.
type serverConn struct {
	server        *Server
	socket        socket
	conn          net.Conn      // socket, or TLS over it.
	replies       chan outcome  // A rank may have one join outstanding, and is disconnected if it has more.
	absentReplies chan []byte   // The reply to a kindAsk. It is dropped if the channel is full.
	moreExits     chan struct{} // Wakes the writer when more ranks have exited.
}

// A socket is a Unix or TCP connection.
type socket interface {
	net.Conn
	syscall.Conn
	CloseRead() error
}

func newServerConn(s *Server, socket socket) *serverConn {
	c := &serverConn{server: s, socket: socket, conn: socket, replies: make(chan outcome, 1), absentReplies: make(chan []byte, 1), moreExits: make(chan struct{}, 1)}
	if s.key != nil {
		c.conn = s.key.Start(socket, magic, false)
	}
	return c
}

// shutdown makes serve return once it has read what has already arrived. It ignores errors, which mean that
// serve has already closed the connection.
func (c *serverConn) shutdown() {
	if c.server.key != nil {
		// A TCP connection carries no verdict that could be lost, and CloseRead would not stop its peer from sending.
		_ = c.socket.Close()
		return
	}
	_ = c.socket.SetWriteDeadline(time.Unix(1, 0))
	_ = c.socket.CloseRead()
}

func (c *serverConn) serve() {
	var writer sync.WaitGroup
	done := make(chan struct{})
	if rank, ok := c.handshake(); ok {
		writer.Go(func() { c.write(done) })
		c.read(rank)
	}
	c.server.forget(c)
	_ = c.socket.Close()
	close(done)
	writer.Wait()
}

// read handles an authenticated rank's frames until the rank disconnects or sends a malformed one.
func (c *serverConn) read(rank int) {
	s := c.server
	latest := &waiter{rank: rank} // It is in no round until the first join.
	defer func() { s.round.leave(latest) }()
	for {
		k, body, err := readFrame(c.conn)
		if err != nil {
			return
		}
		switch k {
		case kindJoin:
			addrs, outlives, err := decodeJoin(body)
			if err != nil {
				return
			}
			s.recordJoin(c, rank, outlives)
			s.round.leave(latest)
			latest = &waiter{rank: rank, addrs: addrs, notify: c.answer}
			s.round.join(latest)
		case kindGiveUp:
			s.round.giveUp(latest)
		case kindAsk:
			if absent, warns := s.round.ask(latest); absent != "" {
				trySend(c.absentReplies, append([]byte{flagByte(warns)}, absent...))
			}
		case kindVerdict:
			culprits, fatal, err := decodeVerdict(body, s.size)
			if err != nil {
				return
			}
			s.recordVerdict(rank, culprits, fatal)
		case kindEvidence:
			s.recordEvidence(body)
		case kindStarted:
			job, grace, err := decodeStarted(body)
			if err != nil {
				return
			}
			s.recordStart(rank, job, grace)
		case kindClosed:
			s.recordClose(rank)
		default:
			return
		}
	}
}

func (c *serverConn) answer(o outcome) {
	select {
	case c.replies <- o:
	default:
		c.shutdown()
	}
}

// write sends replies and exit notices until done is closed. If a write fails, it leaves the connection open,
// because a dead rank's verdict may still be unread in it.
func (c *serverConn) write(done <-chan struct{}) {
	w := bufio.NewWriter(c.conn) // It keeps its first error for Flush.
	var frame []byte
	put := func(k kind, body []byte) {
		frame = appendFrame(frame[:0], k, body)
		_, _ = w.Write(frame)
	}
	var sentBytes int
	var o outcome
	for {
		// Exit notices go first, so that a rank whose round has failed can look up why.
		exits := c.server.exitFramesFrom(sentBytes)
		sentBytes += len(exits)
		_, _ = w.Write(exits)
		if o.err != nil {
			put(kindFailure, []byte(o.err.Error()))
		}
		for _, addrs := range o.allAddrs {
			put(kindAddrs, addrs)
		}
		if err := w.Flush(); err != nil {
			return
		}
		select {
		case o = <-c.replies:
		case body := <-c.absentReplies:
			o = outcome{}
			put(kindAbsent, body)
		case <-c.moreExits:
			o = outcome{}
		case <-done:
			return
		}
	}
}
