package message

import (
	"fmt"
	"math/bits"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
)

// A content describes the data of a message, or what a receive has room for.
type content struct {
	// valueType names the type of a value. It is empty for the elements of a region.
	valueType string
	element   arith.Element
	bytes     int64
}

func contentOf(r *region.Region) content {
	return content{element: arith.Element{Bytes: r.ElementBytes, Class: r.Class}, bytes: r.Bytes()}
}

func (c *content) isValue() bool { return c.valueType != "" }

// length returns the number of elements, which is 1 for a value.
func (c *content) length() int64 {
	if c.isValue() {
		return 1
	}
	return c.bytes / max(c.element.Bytes, 1)
}

// text says what the content is, in words that differ from those for other.
func (c *content) text(other *content) string {
	if c.isValue() {
		return "a value of type " + c.valueType
	}
	return fmt.Sprintf("%d x %d B of %s", c.length(), c.element.Bytes, c.element.Class.Unlike(other.element.Class))
}

// misfit returns what to do about a message that does not fit a receive, or "" if it fits.
func (c *content) misfit(room *content) (advice string) {
	switch {
	case c.isValue() != room.isValue():
		return "match Send with Receive, and SendValue with ReceiveValue, or give them different tags"
	case c.valueType != room.valueType || c.element.Bytes != room.element.Bytes || !c.element.Class.Agrees(room.element.Class):
		return "a message converts nothing, so use one type at both ends, or give each type its own tag"
	case !c.isValue() && c.bytes > room.bytes:
		return "receive into a region that is at least as long as the message"
	}
	return ""
}

// checkFit returns the error that both ends get if a message does not fit its receive.
func checkFit(m *arrival, r *receive) *fault.Error {
	advice := m.misfit(&r.room)
	if advice == "" {
		return nil
	}
	return fault.New(fault.Mismatch, "rank %d sent %s with tag %d, but the receive on rank %d is for %s; %s",
		m.peer.rank, m.text(&content{}), m.tag, r.engine.rank, r.room.text(&m.content), advice)
}

const (
	// maxInlineBytes is the most data that travels with an envelope. It leaves room in the frame for the other fields.
	maxInlineBytes = 3840
	// recordBytes is about the memory that an unmatched message takes at its receiver, apart from its data.
	recordBytes = 512

	// A rank's unmatched messages take at most budgetBytes, which is divided equally among the ranks that may send to it.
	budgetBytes    = 32 << 20
	maxWindowBytes = 2 << 20
)

// windowBytes returns each sender's share of the budget. A message that exceeds it is offered instead (outbox.go).
func windowBytes(ranks int) int64 { return int64(min(budgetBytes/ranks, maxWindowBytes)) }

// cost returns the credit that a message takes until it is answered.
func cost(bytes int64, inline bool) int64 {
	if !inline || bytes == 0 {
		return recordBytes
	}
	return recordBytes + 1<<sizeClass(int(bytes))
}

const (
	sizeClasses = 13
	// spareBytesPerClass limits the buffers that a pool keeps for reuse.
	spareBytesPerClass = 256 << 10
)

// sizeClass returns the logarithm of the size of the buffer for n bytes, which must be at least 1.
func sizeClass(n int) int { return max(bits.Len(uint(n-1)), 6) }

// A bufferPool recycles the buffers that hold the data of unmatched messages.
type bufferPool [sizeClasses][][]byte

// clone returns a copy of data, which must not be empty.
func (p *bufferPool) clone(data []byte) []byte {
	class := sizeClass(len(data))
	last := len(p[class]) - 1
	if last < 0 {
		return append(make([]byte, 0, 1<<class), data...)
	}
	buffer := p[class][last]
	p[class] = p[class][:last]
	return append(buffer, data...)
}

func (p *bufferPool) put(buffer []byte) {
	if class := sizeClass(cap(buffer)); len(p[class])<<class < spareBytesPerClass {
		p[class] = append(p[class], buffer[:0])
	}
}
