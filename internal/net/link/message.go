package link

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

// DirectBytes is the shortest payload that is worth writing straight from its source. Shorter ones are packed into an
// output buffer, so that they share a write with whatever comes next.
const DirectBytes = 32 << 10

// A Message is an item whose payload is a message too long for a frame.
type Message struct {
	Item
	header, body []byte
	finished     func(*fault.Error)
}

// SendMessage sends a header, which it copies, and a body, which it uses until it calls finished (see [Source]).
func (p *Peer) SendMessage(kind wire.Kind, entry Entry, header, body []byte, finished func(*fault.Error)) *Message {
	m := &Message{header: slices.Clone(header), body: body, finished: finished}
	m.Source, m.Size, m.Entry, m.Direct = m, int64(len(header)+len(body)), entry, len(body) >= DirectBytes
	// If a withdrawn message were padded with zeros, the peer could take it for a complete one.
	m.Exact = true
	p.Send(kind, nil, &m.Item)
	return m
}

// Pack implements Source.
func (m *Message) Pack(dst []byte, offset int64) {
	for len(dst) > 0 {
		n := copy(dst, m.Span(offset))
		dst, offset = dst[n:], offset+int64(n)
	}
}

// PackUnlocked implements UnlockedSource.
func (m *Message) PackUnlocked(dst []byte, offset int64) bool {
	m.Pack(dst, offset)
	return true
}

// Span implements Source.
func (m *Message) Span(offset int64) []byte {
	if past := offset - int64(len(m.header)); past >= 0 {
		return m.body[past:]
	}
	return m.header[offset:]
}

// Finished implements Source.
func (m *Message) Finished(err *fault.Error) { m.finished(err) }

// HandleMessages registers the handler of a kind of Message. The handler may keep the bytes. It is not called for a
// message that was cut short.
func (n *Node) HandleMessages(kind wire.Kind, maxBytes int64, h Handler) {
	n.HandleItems(kind, func(from *Lane, size int64, head []byte) (Sink, error) {
		if size > maxBytes || len(head) > 0 {
			return nil, wire.ErrMalformed
		}
		return NewMessageSink(from, size, h), nil
	})
}

// A MessageSink is the UnlockedSink of a Message.
type MessageSink struct {
	from   *Lane
	handle Handler
	// message is nil once the item has ended or has been discarded.
	message []byte
}

// NewMessageSink returns a MessageSink that calls h once the whole message has arrived.
func NewMessageSink(from *Lane, size int64, h Handler) *MessageSink {
	return &MessageSink{from: from, handle: h, message: make([]byte, 0, size)}
}

// Open reports whether the sink is still collecting its message.
func (m *MessageSink) Open() bool {
	m.from.AwaitStep()
	return m.message != nil
}

// Len returns how many bytes it holds.
func (m *MessageSink) Len() int {
	m.from.AwaitStep()
	return len(m.message)
}

// Reject fails the message of an open sink. It drops the bytes that have arrived, and the rest as they arrive.
func (m *MessageSink) Reject(err *fault.Error) {
	m.from.AwaitStep()
	m.message = nil
	m.from.Reject(m.from.Incoming(), err)
}

// Unlock implements UnlockedSink.
func (*MessageSink) Unlock(limit int) int { return limit }

// Relock implements UnlockedSink.
func (*MessageSink) Relock() {}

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
	return m.handle(m.from.peer, message)
}
