package rendezvous

import (
	"bufio"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/base/proc"
)

// A caller is one connection to a Server. One goroutine reads it and another
// writes it, so a rank that is stopped holds up nobody else.
type caller struct {
	server    *Server
	socket    socket
	conn      net.Conn      // socket, or TLS over it.
	answers   chan outcome  // A rank has one join outstanding; one that has more is cut off.
	absentees chan []byte   // The answer to a kindAsk. One that finds no room is dropped.
	moreFates chan struct{} // The writer has fates to catch up on.
}

// A socket is a Unix or a TCP one.
type socket interface {
	net.Conn
	syscall.Conn
	CloseRead() error
}

func newCaller(s *Server, socket socket) *caller {
	c := &caller{server: s, socket: socket, conn: socket, answers: make(chan outcome, 1), absentees: make(chan []byte, 1), moreFates: make(chan struct{}, 1)}
	if s.key != nil {
		c.conn = s.key.Start(socket, magic, false)
	}
	return c
}

// finish makes serve return, once it has read what has already arrived. Errors
// mean that serve has closed the connection by itself.
func (c *caller) finish() {
	if c.server.key != nil {
		// No verdict comes this way, and TCP would go on taking what a stranger sends.
		_ = c.socket.Close()
		return
	}
	_ = c.socket.SetWriteDeadline(time.Unix(1, 0))
	_ = c.socket.CloseRead()
}

func (c *caller) serve() {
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

// read acts on a member's frames until it hangs up or sends a bad one.
func (c *caller) read(rank int) {
	s := c.server
	latest := &seat{rank: rank} // In no round until the first join.
	defer func() { s.meeting.leave(latest) }()
	for {
		k, body, err := readFrame(c.conn)
		if err != nil {
			return
		}
		switch k {
		case kindJoin:
			card, outlives, err := decodeJoin(body)
			if err != nil {
				return
			}
			s.recordJoin(c, rank, outlives)
			s.meeting.leave(latest)
			latest = &seat{rank: rank, card: card, tell: c.answer}
			s.meeting.join(latest)
		case kindGiveUp:
			s.meeting.giveUp(latest)
		case kindAsk:
			if absent, warns := s.meeting.ask(latest); absent != "" {
				offer(c.absentees, append([]byte{flagByte(warns)}, absent...))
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
			s.recordStart(rank, string(body))
		case kindClosed:
			s.recordClose(rank)
		default:
			return
		}
	}
}

func (c *caller) answer(o outcome) {
	select {
	case c.answers <- o:
	default:
		c.finish()
	}
}

// write sends answers and fates until done is closed. When a write fails it
// leaves the connection open: a dead rank's verdict may still be unread in it.
func (c *caller) write(done <-chan struct{}) {
	w := bufio.NewWriter(c.conn) // Keeps its first error for Flush.
	var frame []byte
	put := func(k kind, body []byte) {
		frame = appendFrame(frame[:0], k, body)
		_, _ = w.Write(frame)
	}
	var sentBytes int
	var o outcome
	for {
		// Fates go first, so that a rank whose round has failed can ask why.
		fates := c.server.fatesFrom(sentBytes)
		sentBytes += len(fates)
		_, _ = w.Write(fates)
		if o.err != nil {
			put(kindFailure, []byte(o.err.Error()))
		}
		for _, card := range o.cards {
			put(kindCard, card)
		}
		if w.Flush() != nil {
			return
		}
		select {
		case o = <-c.answers:
		case body := <-c.absentees:
			o = outcome{}
			put(kindAbsent, body)
		case <-c.moreFates:
			o = outcome{}
		case <-done:
			return
		}
	}
}

// pid returns the process that connected, or 0 if the kernel will not say.
func (c *caller) pid() int {
	peer, err := proc.Peer(c.socket)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}
