package runtime

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/watchdog"
)

// The kinds of collective. Those on regions are named after their methods.
const (
	simGroupBarrier       simKind = "Group.StartBarrier"
	simGroupBroadcast     simKind = "Group.Broadcast"
	simGroupReduce        simKind = "Group.Reduce"
	simGroupAllReduce     simKind = "Group.AllReduce"
	simGroupReduceScatter simKind = "Group.ReduceScatter"
	simGroupAllGather     simKind = "Group.AllGather"
	simGroupGather        simKind = "Group.Gather"
	simGroupScatter       simKind = "Group.Scatter"
	simGroupAllToAll      simKind = "Group.AllToAll"
	simGroupAllToAllV     simKind = "Group.AllToAllV"
	simValueBarrier       simKind = "Barrier"
	simValueBroadcast     simKind = "Broadcast"
	simValueAllReduce     simKind = "AllReduce"
	simValueAllGather     simKind = "AllGather"
)

var simCollectiveKinds = []simKind{
	simGroupBarrier, simGroupBroadcast, simGroupReduce, simGroupAllReduce, simGroupReduceScatter, simGroupAllGather, simGroupGather,
	simGroupScatter, simGroupAllToAll, simGroupAllToAllV, simValueBarrier, simValueBroadcast, simValueAllReduce, simValueAllGather,
}

func (k simKind) isOneOf(kinds ...simKind) bool { return slices.Contains(kinds, k) }
func (k simKind) isBarrier() bool               { return k.isOneOf(simGroupBarrier, simValueBarrier) }

func (k simKind) reduces() bool {
	return k.isOneOf(simGroupReduce, simGroupAllReduce, simGroupReduceScatter, simValueAllReduce)
}

func (k simKind) splitsSrc() bool {
	return k.isOneOf(simGroupReduceScatter, simGroupScatter, simGroupAllToAll, simGroupAllToAllV)
}

func (k simKind) splitsDst() bool {
	return k.isOneOf(simGroupAllGather, simGroupGather, simGroupAllToAll, simGroupAllToAllV, simValueAllGather)
}

func (j *simJointOp) isCollective() bool { return j.kind.isOneOf(simCollectiveKinds...) }

// blocks reports whether the operation is a collective on values, whose call returns its result.
func (j *simJointOp) blocks() bool {
	return j.isCollective() && !strings.HasPrefix(string(j.kind), "Group.")
}

// A simElement is a type of number, with the calls that need it as a type parameter.
type simElement struct {
	name      string
	bytes     int
	isInteger bool
	encode    func(int) []byte
	attach    func(rt *Runtime, memory []byte) (dma.Region, error)
	reduce    func(rt *Runtime, dst, src dma.Region, o Operator, options ...OpOption) Event
	allReduce func(g *Group, memory []byte, o Operator) error
}

func newSimElement[T Reducible](isInteger bool, convert func(int) T) *simElement {
	var zero T
	size := int(unsafe.Sizeof(zero))
	view := func(b []byte) []T { return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/size) }
	return &simElement{
		name: fmt.Sprintf("%T", zero), bytes: size, isInteger: isInteger,
		encode: func(n int) []byte { return bytesOf([]T{convert(n)}) },
		attach: func(rt *Runtime, memory []byte) (dma.Region, error) { return Attach(rt, view(memory)) },
		reduce: func(rt *Runtime, dst, src dma.Region, o Operator, options ...OpOption) Event {
			return Reduce[T](bg, rt, dst, src, o, options...)
		},
		allReduce: func(g *Group, memory []byte, o Operator) error { return AllReduceSlice(bg, g, view(memory), o) },
	}
}

var (
	simElements = []*simElement{
		newSimElement(true, func(n int) uint16 { return uint16(n) }),
		newSimElement(true, func(n int) int64 { return int64(n) }),
		newSimElement(false, func(n int) float32 { return float32(n) }),
		newSimElement(false, func(n int) Float16 { return NewFloat16(float32(n)) }),
		newSimElement(false, func(n int) BFloat16 { return NewBFloat16(float32(n)) }),
	}
	// The bitwise operators come last.
	simOperators = []Operator{Average, Sum, Product, Min, Max, And, Or, Xor}
)

type simReduction struct {
	*simElement
	operator Operator
}

func (r simReduction) String() string { return fmt.Sprintf("%v of %s", r.operator, r.name) }

func drawReduction(d chooser, operators []Operator) simReduction {
	r := simReduction{oneOf(d, simElements...), oneOf(d, operators...)}
	for r.operator >= And && !r.isInteger {
		r.simElement = oneOf(d, simElements...)
	}
	return r
}

// model returns every member's operand and the result, each of count elements. The numbers are so small that every
// partial result is exact, even in a BFloat16. They repeat with a period that divides no size of a chunk.
func (r simReduction) model(members, count int) (operands [][]byte, result []byte) {
	const period = 251
	combine := integerArithmetic[int]().combine
	operands = make([][]byte, members)
	for i := range min(period, count) {
		total := 0
		for member := range members {
			n := int(simNoise[member*period+i] % 16)
			switch {
			case r.operator == Product:
				n = 1 + n%2
			case r.operator == Average && member == members-1:
				n += members - (total+n)%members
			}
			operands[member] = append(operands[member], r.encode(n)...)
			if member > 0 {
				n = combine(r.operator, total, n)
			}
			total = n
		}
		if r.operator == Average {
			total /= members
		}
		result = append(result, r.encode(total)...)
	}
	repeat := func(b []byte) []byte { return bytes.Repeat(b, 1+count/period)[:count*r.bytes] }
	for member := range operands {
		operands[member] = repeat(operands[member])
	}
	return operands, repeat(result)
}

const (
	// simLargeBytes is more than an eager collective may have. simChunkedBytes is more than two chunks of a transfer,
	// and enough for an all-gather among four members to use the ring.
	simLargeBytes   = 130 << 10
	simChunkedBytes = 1100 << 10
)

// drawCollective draws a collective on the world, or on some ranks in any order that include the given ones.
func (s *scenario) drawCollective(d chooser, large bool, including ...int) *simJointOp {
	j := newJointOp(oneOf(d, simCollectiveKinds...), d.Perm(s.ranks)...)
	if d.oneIn(2) {
		slices.Sort(j.members)
	} else {
		kept := slices.Concat(including, j.members[:1+d.IntN(s.ranks)])
		j.members = slices.DeleteFunc(j.members, func(rank int) bool { return !slices.Contains(kept, rank) })
	}
	j.root, j.inPlace, j.large = oneOf(d, j.members...), oneOf(d, 0, 0, 255, d.IntN(256)), large && !j.kind.isBarrier()
	j.reduction = drawReduction(d, simOperators)
	total := d.IntN(oneOf(d, 64, 3000, 20_000))
	switch {
	case j.large && len(j.members) <= 5 && s.linkBytes > 4096 && d.oneIn(6):
		total += simChunkedBytes
	case j.large:
		total += simLargeBytes
	}
	if j.kind.splitsSrc() || j.kind.splitsDst() {
		total /= len(j.members)
	}
	j.size = 1 + total/j.reduction.bytes
	return j
}

// rows returns how many elements one member sends to another in an all-to-all. Uneven counts include zeros, and are
// symmetric only if a member works in place.
func (j *simJointOp) rows(from, to int) int {
	switch {
	case j.kind != simGroupAllToAllV:
		return j.size
	case j.inPlace != 0:
		return j.size * ((from + to + 2) % 3) / 2
	}
	return j.size * ((2*from + to + 2) % 3) / 2
}

// model returns what each member's source holds, and what its destination must hold afterwards. Either is nil if the
// member has no such region.
func (j *simJointOp) model() (srcs, dsts [][]byte) {
	n, root, width := len(j.members), slices.Index(j.members, j.root), j.reduction.bytes
	srcs, dsts = make([][]byte, n), make([][]byte, n)
	noise := func(from, to int) []byte { return simNoise[1000*from+100*to:][:j.rows(from, to)*width] }
	var result []byte
	switch {
	case j.kind.isBarrier():
		return srcs, dsts
	case j.kind == simGroupReduceScatter:
		srcs, result = j.reduction.model(n, n*j.size)
	case j.kind.reduces():
		srcs, result = j.reduction.model(n, j.size)
	}
	for i := range n {
		switch j.kind {
		case simGroupReduce, simGroupAllReduce, simValueAllReduce:
			dsts[i] = result
		case simGroupReduceScatter:
			dsts[i] = result[i*j.size*width:][:j.size*width]
		case simGroupBroadcast, simValueBroadcast:
			srcs[root], dsts[i] = noise(root, 0), noise(root, 0)
		case simGroupScatter:
			srcs[root], dsts[i] = append(srcs[root], noise(root, i)...), noise(root, i)
		case simGroupAllToAll, simGroupAllToAllV:
			for other := range n {
				srcs[i], dsts[i] = append(srcs[i], noise(i, other)...), append(dsts[i], noise(other, i)...)
			}
		default:
			srcs[i] = noise(i, 0)
			for other := range n {
				dsts[i] = append(dsts[i], noise(other, 0)...)
			}
		}
		if j.kind == simGroupAllToAllV {
			// The last row is in no block, and must be left alone.
			srcs[i], dsts[i] = append(srcs[i], make([]byte, width)...), append(dsts[i], make([]byte, width)...)
		}
		if i != root && j.kind.isOneOf(simGroupReduce, simGroupGather) {
			dsts[i] = nil
		}
	}
	return srcs, dsts
}

var errTooEarly = fmt.Errorf("%w, before every member was ready", errWrongData)

func (m *simulation) prepareCollective(j *simJointOp) (calls []preparedOp) {
	srcs, dsts := j.model()
	var ready atomic.Int32
	for i, rank := range j.members {
		rt, p := m.ranks[rank].Runtime, j.newCall(j.kind, rank, j.members...)
		p.onReady, p.features = func() { ready.Add(1) }, []string{j.name()}
		g := rt.World()
		if !slices.Equal(j.members, g.Ranks()) {
			g, p.features = must(rt.Group("some", j.members...)), append(p.features, "collective on a sub-group")
		}
		if j.kind.reduces() {
			p.features = append(p.features, j.reduction.name, j.reduction.operator.String())
		}
		checkResult := func(got []byte, err error) error {
			switch {
			case err != nil:
				return err
			case int(ready.Load()) < len(j.members):
				return errTooEarly
			}
			return sameBytes(got, dsts[i])
		}
		if j.blocks() {
			p.submit = func(string, OpOption) submitted {
				err := checkResult(j.callOnValues(g, srcs[i]))
				return submitted{finish: func() error { return err }}
			}
		} else {
			dst, src, got := m.attachCollective(j, &p, i, srcs[i], len(dsts[i]))
			p.submit = func(label string, after OpOption) submitted {
				e := j.start(g, i, dst, src, Label(label), after)
				if m.ranks[rank].collectives.Add(1) > 1 {
					m.trace.cover("collectives in flight together")
				}
				return submitted{event: e, parts: []Event{e}, finish: func() error {
					defer m.ranks[rank].collectives.Add(-1)
					return checkResult(got, rt.Wait(bg, e))
				}}
			}
		}
		calls = append(calls, p)
	}
	return calls
}

// attachCollective makes the regions of member i, and returns them with the bytes of the destination.
func (m *simulation) attachCollective(j *simJointOp, p *preparedOp, i int, data []byte, dstBytes int) (dst, src dma.Region, got []byte) {
	element := j.reduction.simElement
	inPlace := j.inPlace>>i&1 == 1 || j.kind == simGroupBroadcast
	if !inPlace || data == nil || dstBytes == 0 {
		if data != nil {
			p.src = m.attachNumbers(p.rank, element, bytes.Clone(data))
			src = p.src.Region
		}
		if dstBytes > 0 {
			p.dst = m.attachNumbers(p.rank, element, make([]byte, dstBytes))
			dst, got = p.dst.Region, p.dst.bytes
		}
		return dst, src, got
	}
	p.src = m.attachNumbers(p.rank, element, make([]byte, max(len(data), dstBytes)))
	p.src.holdsResult, p.features = true, append(p.features, "collective in place")
	// The smaller region is the member's own block of the larger one.
	part := func(n int) (dma.Region, []byte) {
		if n == len(p.src.bytes) {
			return p.src.Region, p.src.bytes
		}
		return p.src.Rows(i*j.size, (i+1)*j.size), p.src.bytes[i*n:][:n]
	}
	src, given := part(len(data))
	copy(given, data)
	dst, got = part(dstBytes)
	return dst, src, got
}

func (j *simJointOp) start(g *Group, i int, dst, src dma.Region, options ...OpOption) Event {
	switch o := j.reduction.operator; j.kind {
	case simGroupBarrier:
		return g.StartBarrier(bg, options...)
	case simGroupBroadcast:
		return g.Broadcast(bg, j.root, dst, options...)
	case simGroupReduce:
		return g.Reduce(bg, j.root, dst, src, o, options...)
	case simGroupAllReduce:
		return g.AllReduce(bg, dst, src, o, options...)
	case simGroupReduceScatter:
		return g.ReduceScatter(bg, dst, src, o, options...)
	case simGroupAllGather:
		return g.AllGather(bg, dst, src, options...)
	case simGroupGather:
		return g.Gather(bg, j.root, dst, src, options...)
	case simGroupScatter:
		return g.Scatter(bg, j.root, dst, src, options...)
	case simGroupAllToAll:
		return g.AllToAll(bg, dst, src, options...)
	default:
		var dstRows, srcRows []int
		for other := range j.members {
			dstRows, srcRows = append(dstRows, j.rows(other, i)), append(srcRows, j.rows(i, other))
		}
		return g.AllToAllV(bg, dst, dstRows, src, srcRows, options...)
	}
}

func (j *simJointOp) callOnValues(g *Group, data []byte) ([]byte, error) {
	switch j.kind {
	case simValueBarrier:
		return nil, g.Barrier(bg)
	case simValueBroadcast:
		return Broadcast(bg, g, j.root, data)
	case simValueAllGather:
		values, err := AllGather(bg, g, data)
		return slices.Concat(values...), err
	default:
		values := bytes.Clone(data)
		err := j.reduction.allReduce(g, values, j.reduction.operator)
		if err != nil && !bytes.Equal(values, data) {
			return nil, errors.New("it failed, and changed its values")
		}
		return values, err
	}
}

// showsAbsence reports whether a report names the collective that a fault's victim has not called, and that rank.
func showsAbsence(f *simFault, report *watchdog.Report) bool {
	name := string(f.target.kind) + "["
	if f.target.kind.isBarrier() {
		name = "Barrier"
	}
	return slices.ContainsFunc(report.Calls, func(c watchdog.Call) bool {
		return strings.HasPrefix(c.Name, name) && slices.Equal(c.Absent, []int{f.victim})
	})
}
