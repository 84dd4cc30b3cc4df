package analyze

import (
	"bytes"
	"math"
)

const (
	noRank  = -1
	maxRank = 1<<24 - 1
)

// A moment is a record's time stamp, in microseconds since its rank started.
type timestamp int64

const noTime timestamp = -1

// A level is that of a record, on Realm's scale.
type level int8

const (
	// noLevel is that of text with no header.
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

// A header opens each record of Realm's and of ours:
//
//	[RANK - THREAD]  SECONDS {LEVEL}{CATEGORY}: TEXT
//
// Old versions of Realm leave out the seconds.
type header struct {
	// start and text are offsets in the line.
	start, text int
	rank        int
	thread      uint64
	time        timestamp
	category    category
	level       level
}

// find reads the first header that starts at or after from. It works outwards
// from the braces, which are rare, so any prefix may come before it.
func (h *header) find(line []byte, from int) bool {
	for at := from; ; at++ {
		n := bytes.IndexByte(line[at:], '{')
		if n < 0 {
			return false
		}
		if at += n; h.parseCategory(line, at) && h.parseOrigin(line[from:at]) {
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

// parseOrigin reads the part of a header that text ends with.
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
	if h.time = noTime; len(c.rest) > 0 {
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
	if seconds >= math.MaxInt64/perSecond {
		c.failed = true
	}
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
