package analyze

import (
	"bytes"
	"math"
)

const (
	noRank  = -1
	maxRank = 1<<24 - 1
)

// A timestamp is the time of a record, in microseconds since its rank started.
type timestamp int64

const noTime timestamp = -1

// A level is a record's log level, on Realm's scale.
type level int8

const (
	// noLevel is the level of text that has no header.
	noLevel      level = -1
	warningLevel level = 4
	errorLevel   level = 5
)

type category uint8

const (
	otherCategory category = iota
	dma
	xplan
)

// A header starts each record, in both Realm's logs and Sluice's:
//
//	[RANK - THREAD]  SECONDS {LEVEL}{CATEGORY}: TEXT
//
// Old versions of Realm leave out the seconds.
type header struct {
	// start and text are the offsets in the line of the header and of the text that follows it.
	start, text int
	rank        int
	thread      uint64
	time        timestamp
	category    category
	level       level
}

// find parses the first header that starts at or after from, and reports whether there is one. It searches for the
// braces, which are rare, and parses outwards from them, so any prefix may come before the header.
func (h *header) find(line []byte, from int) bool {
	for at := from; ; at++ {
		n := bytes.IndexByte(line[at:], '{')
		if n < 0 {
			return false
		}
		at += n
		if h.parseCategory(line, at) && h.parseOrigin(line[from:at]) {
			h.start += from
			return true
		}
	}
}

func (h *header) parseCategory(line []byte, at int) bool {
	const (
		longestName  = 40
		levelAndOpen = len("{2}{")
	)
	rest := line[at:]
	if len(rest) < levelAndOpen || !isDigit(rest[1]) || rest[2] != '}' || rest[3] != '{' {
		return false
	}
	h.level = level(rest[1] - '0')
	c := cursor{rest: rest[levelAndOpen:]}
	switch {
	case c.take("dma}:"):
		h.category = dma
	case c.take("xplan}:"):
		h.category = xplan
	default:
		n := bytes.Index(c.rest[:min(len(c.rest), longestName)], []byte("}:"))
		if n < 0 {
			return false
		}
		h.category, c.rest = otherCategory, c.rest[n+len("}:"):]
	}
	c.take(" ")
	h.text = len(line) - len(c.rest)
	return true
}

// parseOrigin parses the "[RANK - THREAD]  SECONDS " at the end of text.
func (h *header) parseOrigin(text []byte) bool {
	const longest = 80
	skipped := max(len(text)-longest, 0)
	open := bytes.LastIndexByte(text[skipped:], '[')
	if open < 0 {
		return false
	}
	h.start = skipped + open
	c := cursor{rest: text[h.start+1:]}
	h.rank = c.rank()
	c.expect(" - ")
	h.thread = c.hex()
	c.expect("]")
	c.skipBlanks()
	h.time = noTime
	if len(c.rest) > 0 {
		h.time = c.timestamp()
		c.skipBlanks()
	}
	return !c.failed && len(c.rest) == 0
}

func (c *cursor) skipBlanks() {
	for len(c.rest) > 0 && (c.rest[0] == ' ' || c.rest[0] == '\t') {
		c.rest = c.rest[1:]
	}
}

func (c *cursor) timestamp() timestamp {
	const perSecond = 1_000_000
	seconds := c.number()
	c.require(seconds < math.MaxInt64/perSecond)
	micros := seconds * perSecond
	if c.take(".") || c.take(",") {
		n, weight := 0, [...]int64{100_000, 10_000, 1000, 100, 10, 1}
		for ; n < len(c.rest) && isDigit(c.rest[n]); n++ {
			if n < len(weight) {
				micros += int64(c.rest[n]-'0') * weight[n]
			}
		}
		c.rest = c.rest[n:]
	}
	return timestamp(micros)
}
