package analyze

import "bytes"

// A cursor parses a text from left to right. The first mismatch sets failed, which stays set, so a parser needs to
// check it only once, at the end.
type cursor struct {
	rest   []byte
	failed bool
}

// take consumes s if it comes next.
func (c *cursor) take(s string) (found bool) {
	c.rest, found = cutPrefix(c.rest, s)
	return found
}

func (c *cursor) require(ok bool) { c.failed = c.failed || !ok }

func (c *cursor) expect(s string) { c.require(c.take(s)) }

// until consumes the text up to and including s, and returns what came before s.
func (c *cursor) until(s string) []byte {
	before, after, found := bytes.Cut(c.rest, []byte(s))
	c.rest = after
	c.require(found)
	return before
}

// expectWordEnd fails unless a space or the end of the text comes next.
func (c *cursor) expectWordEnd() { c.require(len(c.rest) == 0 || c.rest[0] == ' ') }

// number reads up to 18 decimal digits, which cannot overflow.
func (c *cursor) number() (value int64) {
	n := 0
	for ; n < len(c.rest) && isDigit(c.rest[n]); n++ {
		value = value*10 + int64(c.rest[n]-'0')
	}
	c.rest = c.rest[n:]
	c.require(n > 0 && n <= 18)
	return value
}

func (c *cursor) signedNumber() int64 {
	if c.take("-") {
		return -c.number()
	}
	return c.number()
}

func (c *cursor) rank() int {
	rank := c.number()
	c.require(rank <= maxRank)
	if c.failed {
		return noRank
	}
	return int(rank)
}

func (c *cursor) hex() (value uint64) {
	n := 0
	for _, b := range c.rest[:min(len(c.rest), idDigits)] {
		digit := hexDigits[b]
		if digit == notHex {
			break
		}
		value = value<<4 | uint64(digit)
		n++
	}
	c.rest = c.rest[n:]
	c.require(n > 0)
	return value
}

// id reads one of Realm's IDs. The top four bits are a nonzero type tag, so an ID without them was truncated.
func (c *cursor) id() uint64 {
	c.take("0x")
	value := c.hex()
	c.require(value>>60 != 0)
	return value
}

const (
	idDigits = 16
	notHex   = 0xff
)

var hexDigits = func() (table [256]byte) {
	for i := range table {
		table[i] = notHex
	}
	for i := range byte(16) {
		table["0123456789abcdef"[i]], table["0123456789ABCDEF"[i]] = i, i
	}
	return table
}()

func isDigit(b byte) bool { return b-'0' < 10 }

func cutPrefix(text []byte, prefix string) ([]byte, bool) {
	if len(text) >= len(prefix) && string(text[:len(prefix)]) == prefix {
		return text[len(prefix):], true
	}
	return text, false
}

func isPrefixOf(text []byte, s string) bool {
	return len(text) <= len(s) && string(text) == s[:len(text)]
}
