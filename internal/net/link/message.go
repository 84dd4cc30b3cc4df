package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

// DirectBytes is the shortest payload that is worth writing from its source. Shorter
// ones are packed, so that they share a write with whatever comes next.
const DirectBytes = 32 << 10

// A Message is an item whose payload is a message too long for a frame.
type Message struct {
	Item
	header, body []byte
	finished     func(*fault.Error)
}

// SendMessage sends a header, which it copies, and a body, which it keeps until it
// calls finished. See Source for that call.
func (p *Peer) SendMessage(kind wire.Kind, entry Entry, header, body []byte, finished func(*fault.Error)) *Message {
	l := &Message{header: append([]byte(nil), header...), body: body, finished: finished}
	l.Source, l.Size, l.Entry, l.Direct = l, int64(len(header)+len(body)), entry, len(body) >= DirectBytes
	// Padded with zeros, a letter that was withdrawn could pass for a whole one.
	l.Exact = true
	p.Send(kind, nil, &l.Item)
	return l
}

// Pack implements Source.
func (l *Message) Pack(dst []byte, offset int64) {
	for len(dst) > 0 {
		n := copy(dst, l.Span(offset))
		dst, offset = dst[n:], offset+int64(n)
	}
}

// Span implements Source.
func (l *Message) Span(offset int64) []byte {
	if past := offset - int64(len(l.header)); past >= 0 {
		return l.body[past:]
	}
	return l.header[offset:]
}

// Finished implements Source.
func (l *Message) Finished(err *fault.Error) { l.finished(err) }

// HandleMessages registers the handler of a kind of letter. It may keep the
// message, and is not called for one that was cut short.
func (n *Node) HandleMessages(kind wire.Kind, maxBytes int64, h Handler) {
	n.HandleItems(kind, func(from *Peer, size int64, head []byte) (Sink, error) {
		if size > maxBytes || len(head) > 0 {
			return nil, wire.ErrMalformed
		}
		return NewMessageSink(from, size, h), nil
	})
}

// A MessageSink is the Sink of a letter. The zero Mailbox discards it.
type MessageSink struct {
	from   *Peer
	handle Handler
	// message is nil once the letter has ended, or been discarded.
	message []byte
}

// NewMessageSink returns a Mailbox that calls h once all of a letter has come.
func NewMessageSink(from *Peer, size int64, h Handler) *MessageSink {
	return &MessageSink{from: from, handle: h, message: make([]byte, 0, size)}
}

// Open reports whether it is still taking the letter in.
func (m *MessageSink) Open() bool { return m.message != nil }

// Len returns how many bytes it holds.
func (m *MessageSink) Len() int { return len(m.message) }

// Discard drops what has come of the letter, and the rest as it comes.
func (m *MessageSink) Discard() { m.message = nil }

// Write implements Sink.
func (m *MessageSink) Write(p []byte) int {
	if m.message != nil {
		m.message = append(m.message, p...)
	}
	return len(p)
}

// Window implements Sink.
func (m *MessageSink) Window(limit int) []byte {
	if m.message == nil {
		return nil
	}
	return m.message[len(m.message):][:limit]
}

// Wrote implements Sink.
func (m *MessageSink) Wrote(n int) { m.message = m.message[:len(m.message)+n] }

// End implements Sink.
func (m *MessageSink) End() error {
	message := m.message
	m.message = nil
	if message == nil || len(message) < cap(message) {
		return nil
	}
	return m.handle(m.from, message)
}
