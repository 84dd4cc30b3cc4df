package analyze

import "bytes"

// A cursor reads a text from left to right. After its first mismatch it is failed
// for good, so that a parser can check once, at its end.
type cursor struct {
	rest   []byte
	failed bool
}

// take consumes s if it comes next.
func (c *cursor) take(s string) (found bool) {
	c.rest, found = cutPrefix(c.rest, s)
	return found
}

func (c *cursor) expect(s string) {
	if !c.take(s) {
		c.failed = true
	}
}

// until consumes all up to and including s, and returns what came before it.
func (c *cursor) until(s string) []byte {
	before, after, found := bytes.Cut(c.rest, []byte(s))
	c.rest, c.failed = after, c.failed || !found
	return before
}

// expectWordEnd requires the end of a word.
func (c *cursor) expectWordEnd() {
	if len(c.rest) > 0 && c.rest[0] != ' ' {
		c.failed = true
	}
}

// number reads up to 18 decimal digits, which cannot overflow.
func (c *cursor) number() (value int64) {
	n := 0
	for ; n < len(c.rest) && isDigit(c.rest[n]); n++ {
		value = value*10 + int64(c.rest[n]-'0')
	}
	c.rest, c.failed = c.rest[n:], c.failed || n == 0 || n > 18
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
	if c.failed = c.failed || rank > maxRank; c.failed {
		return noRank
	}
	return int(rank)
}

// hex reads up to 16 digits.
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
	c.rest, c.failed = c.rest[n:], c.failed || n == 0
	return value
}

// id reads one of Realm's ids. They open with a type, so a shorter one was cut.
func (c *cursor) id() uint64 {
	c.take("0x")
	value := c.hex()
	c.failed = c.failed || value>>60 == 0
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

// isPrefixOf reports whether text is s, or s cut short.
func isPrefixOf(text []byte, s string) bool {
	return len(text) <= len(s) && string(text) == s[:len(text)]
}
