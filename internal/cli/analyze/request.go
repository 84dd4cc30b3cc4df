package analyze

import (
	"bytes"
	"fmt"
	"strconv"
)

const requestPrefix = "dma request "

// A step is a stage in a copy's life, in order.
type step uint8

const (
	created step = iota
	ready
	started
	completed
	failed
	steps
)

var stepNames = [steps]string{"created", "ready", "started", "completed", "failed"}

// A copyID is Realm's after= event, or Sluice's requester and number.
type copyID struct {
	requester int64 // It is byRealm if number is a Realm event.
	number    uint64
}

const byRealm = -1

func event(id uint64) copyID { return copyID{byRealm, id} }

func (id copyID) String() string {
	if id.requester == byRealm {
		return strconv.FormatUint(id.number, 16)
	}
	return fmt.Sprintf("%d:%d", id.requester, id.number)
}

// rank returns the requester. In a Realm event, the creator's rank is in the 16 bits below the top bit.
func (id copyID) rank() int {
	if id.requester == byRealm {
		return int(uint16(id.number >> 47))
	}
	return int(id.requester)
}

// A request is the record of one step of one copy, in Realm's form (the first line) or in Sluice's:
//
//	dma request 0xADDRESS STEP - plan=0xADDRESS before=EVENT after=EVENT
//	dma request RANK:NUMBER started - src="rank 0 host" dst="rank 7 gpu0" bytes=N label=TEXT
//	dma request RANK:NUMBER completed - path=PATH
//	dma request RANK:NUMBER failed - error=TEXT
type request struct {
	id   copyID
	step step

	plan, before uint64 // Only in Realm's form.

	src, dst place // Only in Sluice's form.
	bytes    int64
	text     []byte // The label or the error, with any quotes. It points into the line's buffer.
}

// parse reads what follows requestPrefix.
func (r *request) parse(text []byte) bool {
	c := cursor{rest: text}
	if c.take("0x") {
		c.hex()
		c.expect(" ")
		r.parseRealm(&c)
	} else {
		r.parseSluice(&c)
	}
	return !c.failed
}

// endsLikeRequest reports whether text may end with the last part of a Realm request.
func endsLikeRequest(text []byte) bool {
	const key = "after="
	_, found := cutPrefix(text[max(len(text)-len(key)-idDigits, 0):], key)
	return found
}

// parseEnd reads a Realm request from its step onward, and ignores the text before that.
func (r *request) parseEnd(text []byte) bool {
	head := text[:max(bytes.LastIndex(text, []byte(" - ")), 0)]
	for _, name := range stepNames {
		if bytes.HasSuffix(head, []byte(name)) {
			c := cursor{rest: text[len(head)-len(name):]}
			r.parseRealm(&c)
			return !c.failed
		}
	}
	return false
}

func (r *request) parseStep(c *cursor) {
	for s, name := range stepNames {
		if len(c.rest) > 1 && c.rest[1] == name[1] && c.take(name) {
			r.step = step(s)
			c.expect(" -")
			return
		}
	}
	c.failed = true
}

func (r *request) parseRealm(c *cursor) {
	r.parseStep(c)
	if c.take(" plan=0x") {
		r.plan = c.hex()
	}
	c.expect(" before=")
	c.take("0x")
	r.before = c.hex()
	c.expect(" after=")
	r.id = event(c.id())
}

func (r *request) parseSluice(c *cursor) {
	r.id = c.sluiceID()
	c.expect(" ")
	r.parseStep(c)
	switch r.step {
	case started:
		c.expect(" src=")
		r.src = c.place()
		c.expect(" dst=")
		r.dst = c.place()
		c.expect(" bytes=")
		r.bytes = c.number()
		c.expect(" label=")
		r.text = c.value()
	case failed:
		c.expect(" error=")
		r.text = c.value()
	}
}

func (c *cursor) sluiceID() copyID {
	rank := c.rank()
	c.expect(":")
	return copyID{int64(rank), uint64(c.number())}
}

// place reads "rank 0 host" or "rank 7 gpu0", with the quotes.
func (c *cursor) place() place {
	c.expect(`"rank `)
	p := place{rank: c.rank(), memory: "host"}
	if !c.take(` host"`) {
		c.expect(" ")
		p.memory = string(c.until(`"`))
	}
	return p
}

// value reads a word, or a quoted text with its quotes.
func (c *cursor) value() []byte {
	n := bytes.IndexByte(c.rest, ' ')
	if n < 0 {
		n = len(c.rest)
	}
	if n > 0 && c.rest[0] == '"' {
		for n = 1; n < len(c.rest) && c.rest[n] != '"'; n++ {
			if c.rest[n] == '\\' {
				n++
			}
		}
		n++
	}
	if n == 0 || n > len(c.rest) {
		c.failed = true
		return nil
	}
	value := c.rest[:n]
	c.rest = c.rest[n:]
	return value
}

func unquote(value string) string {
	if text, err := strconv.Unquote(value); err == nil {
		return text
	}
	return value
}
