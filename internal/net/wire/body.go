package wire

import (
	"encoding/binary"
	"errors"
	"unicode/utf8"
)

// ErrMalformed means that a frame's body is too short or too long, or has a field that is out of range.
var ErrMalformed = errors.New("malformed frame")

// A Body is a frame's body under construction. Its methods append a field.
type Body []byte

// Uint8 appends one byte.
func (b Body) Uint8(v uint8) Body { return append(b, v) }

// Bool appends one byte, 0 or 1.
func (b Body) Bool(v bool) Body {
	if v {
		return b.Uint8(1)
	}
	return b.Uint8(0)
}

// Uint32 appends four bytes.
func (b Body) Uint32(v uint32) Body { return binary.LittleEndian.AppendUint32(b, v) }

// Uint64 appends eight bytes.
func (b Body) Uint64(v uint64) Body { return binary.LittleEndian.AppendUint64(b, v) }

// Int32 appends four bytes.
func (b Body) Int32(v int32) Body { return b.Uint32(uint32(v)) }

// Int64 appends eight bytes.
func (b Body) Int64(v int64) Body { return b.Uint64(uint64(v)) }

// Text appends a length and at most limit bytes of s, cut between characters.
func (b Body) Text(s string, limit int) Body {
	if len(s) > limit {
		end := limit
		for end > 0 && limit-end < utf8.UTFMax-1 && !utf8.RuneStart(s[end]) {
			end--
		}
		s = s[:end]
	}
	return append(b.Uint32(uint32(len(s))), s...)
}

// A Reader decodes a body. After a read past the end, every read returns zero and End fails, so a parser checks once.
type Reader struct {
	rest   []byte
	broken bool
}

// NewReader returns a Reader of body.
func NewReader(body []byte) Reader { return Reader{rest: body} }

var zeros [8]byte

func (r *Reader) fixed(n int) []byte {
	if len(r.rest) < n {
		r.Fail()
		return zeros[:n]
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

// Uint8 reads one byte.
func (r *Reader) Uint8() uint8 { return r.fixed(1)[0] }

// Bool reads one byte.
func (r *Reader) Bool() bool { return r.Uint8() != 0 }

// Uint32 reads four bytes.
func (r *Reader) Uint32() uint32 { return binary.LittleEndian.Uint32(r.fixed(4)) }

// Uint64 reads eight bytes.
func (r *Reader) Uint64() uint64 { return binary.LittleEndian.Uint64(r.fixed(8)) }

// Int32 reads four bytes.
func (r *Reader) Int32() int32 { return int32(r.Uint32()) }

// Int64 reads eight bytes.
func (r *Reader) Int64() int64 { return int64(r.Uint64()) }

// Bytes returns the next n bytes without copying them, or nil if there are fewer.
func (r *Reader) Bytes(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.Fail()
		return nil
	}
	return r.fixed(n)
}

// Text reads what [Body.Text] wrote, without copying it.
func (r *Reader) Text() []byte { return r.Bytes(int(r.Uint32())) }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

// Fail marks the body as malformed.
func (r *Reader) Fail() { r.rest, r.broken = nil, true }

// End returns ErrMalformed unless the body was read exactly.
func (r *Reader) End() error {
	if r.broken || len(r.rest) > 0 {
		return ErrMalformed
	}
	return nil
}
