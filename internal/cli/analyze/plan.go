package analyze

import (
	"bytes"
	"math"
	"slices"
)

// These limit the memory that a damaged record can make the parser allocate.
const (
	maxFields   = 1 << 12
	maxDims     = 9
	maxChannels = 16
)

// A place is a memory of a rank. The memory is "" where the log does not name it.
type place struct {
	rank   int
	memory string
}

var unknownPlace = place{rank: noRank}

// A plan holds what Realm's xplan records say about how a copy will be done. It is not a runtime.Plan. Reading a record
// twice does not change it.
type plan struct {
	time       timestamp
	shape      []int64
	isSparse   bool
	fieldBytes []int64 // By destination field; 0 where its record is missing.
	isFill     bool
	src, dst   place
	target     int // The rank that carries out the first hop.
	channels   []int64
	// used is set once a copy with this plan has ended.
	used bool
}

// A planAddress identifies a plan. Realm reuses the address after it has destroyed the plan.
type planAddress struct {
	rank    int
	address uint64
}

var planPrefixes = [...]string{"created: plan=0x", "analysis: plan=0x", "destroyed: plan=0x", "plan for " + requestPrefix}

func (t *tracker) readPlan(h *header, text []byte) parseResult {
	c := cursor{rest: text}
	at := planAddress{rank: h.rank}
	switch {
	case c.take(planPrefixes[0]):
		at.address = c.hex()
		t.readCreation(&c, at, h.time)
	case c.take(planPrefixes[1]):
		at.address = c.hex()
		t.readAnalysis(&c, at, h.time)
	case c.take(planPrefixes[2]):
		at.address = c.hex()
		if !c.failed && t.planAt(at, h.time) != nil {
			delete(t.plans, at)
		}
	case c.take(planPrefixes[3]):
		t.readSluicePlan(&c, h.rank)
	case !slices.ContainsFunc(planPrefixes[:], func(s string) bool { return isPrefixOf(text, s) }):
		return irrelevant
	default:
		return malformed
	}
	if c.failed {
		return malformed
	}
	return parsed
}

// planAt returns the plan at an address, or nil if there is none or it was created after the given time.
func (t *tracker) planAt(at planAddress, time timestamp) *plan {
	if p := t.plans[at]; p != nil && (time == noTime || p.time <= time) {
		return p
	}
	return nil
}

// readCreation reads a "created:" record, which gives either the plan's domain or one of its fields.
func (t *tracker) readCreation(c *cursor, at planAddress, time timestamp) {
	if c.take(" domain=") {
		shape, isSparse := c.domain()
		c.until(" dsts=")
		fields := c.number()
		if old := t.plans[at]; !c.failed && (old == nil || old.used || old.time <= time || time == noTime) {
			t.plans[at] = &plan{
				time: time, shape: shape, isSparse: isSparse, fieldBytes: make([]int64, min(fields, maxFields)),
				src: unknownPlace, dst: unknownPlace, target: noRank,
			}
		}
		return
	}
	isDst := c.take(" dsts[")
	if !isDst && !c.take(" srcs[") {
		c.skipOtherDetail()
		return
	}
	index := c.number()
	c.expect("]=")
	isFill := c.take("fill(")
	owner, size := noRank, int64(0)
	if !isFill && c.take("field(") {
		// A field lies in an instance, which is Realm's word for an allocation, or is reached through an indirection.
		c.until(", ")
		if c.take("inst=") {
			owner = int(uint16(c.id() >> 46))
		}
		c.until(" size=")
		size = c.number()
	}
	c.until(")")
	p := t.planAt(at, time)
	if c.failed || p == nil {
		return
	}
	p.isFill = p.isFill || isFill
	end := &p.src
	if isDst {
		end = &p.dst
		if index < int64(len(p.fieldBytes)) {
			p.fieldBytes[index] = size
		}
	}
	if end.rank == noRank {
		end.rank = owner
	}
}

// skipOtherDetail accepts a detail that the analysis does not need, such as dim_order=.
func (c *cursor) skipOtherDetail() {
	c.expect(" ")
	c.require(bytes.IndexByte(c.rest, '=') >= 0)
}

// domain reads "IS:<0,0>..<63,15>,dense".
func (c *cursor) domain() (shape []int64, isSparse bool) {
	var low [maxDims]int64
	dims := 0
	c.until("<")
	for ; dims == 0 || dims < maxDims && c.take(","); dims++ {
		low[dims] = c.signedNumber()
	}
	c.expect(">..<")
	shape = make([]int64, dims)
	for i := range shape {
		shape[i] = max(c.signedNumber()-low[i]+1, 0)
		c.take(",")
	}
	c.expect(">")
	return shape, !c.take(",dense")
}

// readAnalysis reads an "analysis:" record, which gives one hop of a copy. A hop in the middle names no instance.
func (t *tracker) readAnalysis(c *cursor, at planAddress, time timestamp) {
	if !c.take(" xds[") {
		c.skipOtherDetail()
		return
	}
	c.number()
	c.expect("]: target=")
	target := c.rank()
	c.expect(" inputs=")
	inputs, outputs := c.until(" outputs="), c.until(" channel=")
	channel := c.number()
	c.expectWordEnd()
	p := t.planAt(at, time)
	if c.failed || p == nil {
		return
	}
	if p.target == noRank {
		p.target = target
	}
	if len(p.channels) < maxChannels && !slices.Contains(p.channels, channel) {
		p.channels = append(p.channels, channel)
	}
	t.locate(&p.src, inputs)
	t.locate(&p.dst, outputs)
}

// locate sets p to the first memory in a list such as "[inst(ID:(MEMORY:KIND),0+1)]", unless p already names a memory.
func (t *tracker) locate(p *place, ports []byte) {
	c := cursor{rest: ports}
	c.until("inst(")
	c.id()
	c.expect(":(")
	memory := c.id()
	c.expect(":")
	kind := c.until(")")
	if c.failed {
		return
	}
	owner := int(uint16(memory >> 40))
	t.highestRank = max(t.highestRank, owner)
	t.sawGPU = t.sawGPU || bytes.HasPrefix(kind, []byte("GPU"))
	if p.memory == "" {
		*p = place{owner, t.strings.intern(kind)}
	}
}

// readSluicePlan reads "RANK:NUMBER method=METHOD ...". A rank that serves a copy for another rank logs a plan too, but
// only the requester's is used.
func (t *tracker) readSluicePlan(c *cursor, rank int) {
	id := c.sluiceID()
	c.expect(" method=")
	method := c.until(" src=")
	if op := t.open[id]; !c.failed && op != nil && op.rank == rank {
		op.sluice.method = t.strings.intern(method)
	}
}

// bytes returns the size of a dense copy, or of the bounding box of a sparse copy.
func (p *plan) bytes() (size int64, known bool) {
	element, known := p.elementBytes()
	size = element
	for _, extent := range p.shape {
		if extent > 0 && size > math.MaxInt64/extent {
			return 0, false
		}
		size *= extent
	}
	return size, known
}

func (p *plan) elementBytes() (sum int64, known bool) {
	for _, size := range p.fieldBytes {
		if size == 0 || size > math.MaxInt64-sum {
			return 0, false
		}
		sum += size
	}
	return sum, sum > 0
}

// A stringTable interns the few words that every plan repeats, so that each is allocated once.
type stringTable []string

func (n *stringTable) intern(word []byte) string {
	const most = 32
	for _, name := range *n {
		if name == string(word) {
			return name
		}
	}
	name := string(word)
	if len(*n) < most {
		*n = append(*n, name)
	}
	return name
}
