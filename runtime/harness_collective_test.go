package runtime

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/dma"
)

// This file has the serial model of the collectives on regions. It follows their documentation, and shares no code with
// them except for the rounding of 16-bit floats.

// A collectiveKind is the name of one of Group's methods.
type collectiveKind string

var collectiveKinds = []collectiveKind{
	"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "Gather", "Scatter", "AllToAll", "AllToAllV", "StartBarrier",
}

func (k collectiveKind) is(kinds ...collectiveKind) bool { return slices.Contains(kinds, k) }

func (k collectiveKind) reduces() bool   { return k.is("AllReduce", "Reduce", "ReduceScatter") }
func (k collectiveKind) splitsSrc() bool { return k.is("ReduceScatter", "Scatter", "AllToAll") }
func (k collectiveKind) splitsDst() bool { return k.is("AllGather", "Gather", "AllToAll") }

// An elementType is a type of element, with what the model needs to know of it.
type elementType struct {
	name      string
	bytes     int
	operators []Operator
	// alloc returns a region, and a view of it whose elements have this type. That is a field if asField is set.
	alloc func(j *job, at location, asField bool, shape []int) (whole, view dma.Region)
	// samples returns the bytes of a prime number of random numbers.
	samples     func() []byte
	numberBytes int
	// reduce combines the members' data.
	reduce func(o Operator, members [][]byte) []byte
}

type record[T any] struct{ Other, Value T }

// arithmetic is how the model computes with one type of number.
type arithmetic[N any] struct {
	operators []Operator
	random    func(r *rand.Rand) N
	// combine gives the sum for Average, and divide gives the average from that.
	combine func(o Operator, a, b N) N
	divide  func(sum N, by float64) N
	// If halves is set, combine gives half the sum for Average.
	halves bool
}

// elementOfNumbers describes an element E that consists of numbers N.
func elementOfNumbers[E, N any](a arithmetic[N]) *elementType {
	return &elementType{
		name: reflect.TypeFor[E]().String(), operators: a.operators, reduce: a.reduce,
		bytes: int(reflect.TypeFor[E]().Size()), numberBytes: int(reflect.TypeFor[N]().Size()),
		alloc: func(j *job, at location, asField bool, shape []int) (whole, view dma.Region) {
			if asField {
				whole = regionAt[record[E]](j, at, shape...)
				return whole, must(Field[record[E]](whole, "Value"))
			}
			whole = regionAt[E](j, at, shape...)
			return whole, whole
		},
		samples: sync.OnceValue(func() []byte {
			r, numbers := rand.New(rand.NewPCG(1, 2)), make([]N, 20_011)
			for i := range numbers {
				numbers[i] = a.random(r)
			}
			return bytesOf(numbers)
		}),
	}
}

// reduce first combines adjacent pairs of the first members, until a power of two of values is left. It then combines
// adjacent values, level by level.
func (a arithmetic[N]) reduce(o Operator, members [][]byte) []byte {
	level := make([][]N, len(members))
	for i, data := range members {
		level[i] = make([]N, len(data)/int(unsafe.Sizeof(level[i][0])))
		copy(bytesOf(level[i]), data)
	}
	join := func(x, y []N) []N {
		for i := range x {
			x[i] = a.combine(o, x[i], y[i])
		}
		return x
	}
	divide := func(x []N, by float64) {
		for i := 0; i < len(x) && by != 1; i++ {
			x[i] = a.divide(x[i], by)
		}
	}
	leaves, divisor := 1, float64(len(members))
	for 2*leaves <= len(members) {
		leaves *= 2
	}
	pairs, halves := len(members)-leaves, o == Average && a.halves
	for i := range pairs {
		level = slices.Replace(level, i, i+2, join(level[i], level[i+1]))
	}
	if halves && pairs > 0 {
		divisor /= 2
		for _, single := range level[pairs:] {
			divide(single, 2)
		}
	}
	for ; len(level) > 1; level = level[:len(level)/2] {
		for i := range len(level) / 2 {
			level[i] = join(level[2*i], level[2*i+1])
		}
		if halves {
			divisor /= 2
		}
	}
	if o == Average {
		divide(level[0], divisor)
	}
	return bytesOf(level[0])
}

func integerArithmetic[N int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64 | uintptr]() arithmetic[N] {
	return arithmetic[N]{
		operators: []Operator{Sum, Product, Min, Max, Average, And, Or, Xor},
		random:    func(r *rand.Rand) N { return N(r.Uint64()) },
		divide:    func(sum N, by float64) N { return sum / N(by) },
		combine: func(o Operator, a, b N) N {
			switch o {
			case Product:
				return a * b
			case Min:
				return min(a, b)
			case Max:
				return max(a, b)
			case And:
				return a & b
			case Or:
				return a | b
			case Xor:
				return a ^ b
			}
			return a + b
		},
	}
}

// floatArithmetic computes in float64 and rounds to N, which equals rounding once for every narrower type. A result
// that is a NaN has all its bits set.
func floatArithmetic[N any](widen func(N) float64, narrow func(float64) N, halves bool) arithmetic[N] {
	nan := make([]N, 1)
	for i := range bytesOf(nan) {
		bytesOf(nan)[i] = 0xff
	}
	round := func(x float64) N {
		if math.IsNaN(x) {
			return nan[0]
		}
		return narrow(x)
	}
	special := []float64{0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.NaN(), 65504, -65504, 0x1p-24, 0x3p-24, 0x1p-149, 3e38}
	return arithmetic[N]{
		operators: []Operator{Sum, Product, Min, Max, Average, Sum, Average},
		halves:    halves,
		random: func(r *rand.Rand) N {
			if r.IntN(50) == 0 {
				return narrow(pick(r, special...))
			}
			return narrow(math.Ldexp(r.NormFloat64(), r.IntN(7)-3))
		},
		divide: func(sum N, by float64) N { return round(widen(sum) / by) },
		combine: func(o Operator, a, b N) N {
			switch x, y := widen(a), widen(b); {
			case o == Product:
				return round(x * y)
			case o == Min:
				return round(min(x, y))
			case o == Max:
				return round(max(x, y))
			case o == Average && halves:
				return round((x + y) / 2)
			default:
				return round(x + y)
			}
		},
	}
}

func complexArithmetic[Part float32 | float64]() arithmetic[[2]Part] {
	return arithmetic[[2]Part]{
		operators: []Operator{Sum, Product, Average},
		random:    func(r *rand.Rand) [2]Part { return [2]Part{Part(r.NormFloat64()), Part(r.NormFloat64())} },
		divide:    func(sum [2]Part, by float64) [2]Part { return [2]Part{sum[0] / Part(by), sum[1] / Part(by)} },
		combine: func(o Operator, a, b [2]Part) [2]Part {
			if o != Product {
				return [2]Part{a[0] + b[0], a[1] + b[1]}
			}
			// The conversion keeps the compiler from fusing a product with the addition.
			times := func(x, y Part) float64 { return float64(float64(x) * float64(y)) }
			return [2]Part{Part(times(a[0], b[0]) - times(a[1], b[1])), Part(times(a[0], b[1]) + times(a[1], b[0]))}
		},
	}
}

var (
	float32Arithmetic = floatArithmetic(func(x float32) float64 { return float64(x) }, func(x float64) float32 { return float32(x) }, false)
	float64Arithmetic = floatArithmetic(func(x float64) float64 { return x }, func(x float64) float64 { return x }, false)
	float16Arithmetic = floatArithmetic(func(x Float16) float64 { return float64(x.Float32()) }, NewFloat16[float64], true)

	float32Elements = elementOfNumbers[float32](float32Arithmetic)
	int32Elements   = elementOfNumbers[int32](integerArithmetic[int32]())
	float16Elements = elementOfNumbers[Float16](float16Arithmetic)

	// Only floats show the order of a reduction.
	floatElements = []*elementType{
		float32Elements, elementOfNumbers[float64](float64Arithmetic), float16Elements,
		elementOfNumbers[BFloat16](floatArithmetic(func(x BFloat16) float64 { return float64(x.Float32()) }, NewBFloat16[float64], false)),
		elementOfNumbers[complex64](complexArithmetic[float32]()), elementOfNumbers[complex128](complexArithmetic[float64]()),
		elementOfNumbers[[3]float32](float32Arithmetic), elementOfNumbers[[5]Float16](float16Arithmetic),
		elementOfNumbers[struct{ X, Y, Z float64 }](float64Arithmetic),
	}
	integerElements = []*elementType{
		elementOfNumbers[int](integerArithmetic[int]()), elementOfNumbers[uint](integerArithmetic[uint]()),
		elementOfNumbers[int8](integerArithmetic[int8]()), elementOfNumbers[uint8](integerArithmetic[uint8]()),
		elementOfNumbers[int16](integerArithmetic[int16]()), elementOfNumbers[uint16](integerArithmetic[uint16]()),
		int32Elements, elementOfNumbers[uint32](integerArithmetic[uint32]()),
		elementOfNumbers[int64](integerArithmetic[int64]()), elementOfNumbers[uint64](integerArithmetic[uint64]()),
		elementOfNumbers[uintptr](integerArithmetic[uintptr]()), elementOfNumbers[[7]int8](integerArithmetic[int8]()),
	}
)

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// An operand is a region that a member passes to a collective, with what its allocation should hold.
type operand struct {
	dma.Region
	whole   dma.Region
	storage storage
	cells   []byte
	// Element (i, j, ...) starts at cells[first + i*steps[0] + j*steps[1] + ...].
	first int
	steps []int
}

// A viewSpec says how an operand lies in its allocation. The zero viewSpec is the whole of it.
type viewSpec struct {
	asField bool
	// Dimension d of the operand is dimension order[d] of the allocation, and has margins[d] elements around it.
	order   []int
	margins [][2]int
}

// newOperand returns an operand whose allocation is filled with numbers that depend on the seed. The caller stores
// them in the region.
func newOperand(j *job, at location, e *elementType, shape []int, v viewSpec, seed int) *operand {
	if v.order == nil {
		v.order, v.margins = []int{0, 1, 2, 3}[:len(shape)], make([][2]int, len(shape))
	}
	outer, lo, hi := slices.Clone(shape), slices.Clone(shape), slices.Clone(shape)
	for d, of := range v.order {
		lo[of], hi[of] = v.margins[d][0], v.margins[d][0]+shape[d]
		outer[of] = hi[of] + v.margins[d][1]
	}
	whole, view := e.alloc(j, at, v.asField, outer)
	o := &operand{Region: must(must(view.Sub(lo, hi)).Transpose(v.order...)), whole: whole, storage: at.storage}
	steps, step := make([]int, len(shape)), whole.ElementBytes()
	o.first = step - e.bytes
	for d := range slices.Backward(outer) {
		o.first += lo[d] * step
		steps[d], step = step, step*outer[d]
	}
	for _, of := range v.order {
		o.steps = append(o.steps, steps[of])
	}
	samples := e.samples()
	o.cells = make([]byte, whole.Bytes())
	for at, from := 0, seed*e.numberBytes%len(samples); at < len(o.cells); from = 0 {
		at += copy(o.cells[at:], samples[from:])
	}
	return o
}

func (o *operand) rows(lo, hi int) *operand {
	part := *o
	part.Region, part.first = o.Rows(lo, hi), o.first+lo*o.steps[0]
	return &part
}

// eachRun calls f with the operand's bytes, in row-major order.
func (o *operand) eachRun(f func(run []byte)) {
	shape, run := o.Shape(), o.ElementBytes()
	for len(shape) > 0 && o.steps[len(shape)-1] == run {
		shape, run = shape[:len(shape)-1], run*shape[len(shape)-1]
	}
	var walk func(d, at int)
	walk = func(d, at int) {
		if d == len(shape) {
			f(o.cells[at:][:run])
			return
		}
		for i := range shape[d] {
			walk(d+1, at+i*o.steps[d])
		}
	}
	if o.Bytes() > 0 {
		walk(0, o.first)
	}
}

func (o *operand) read() []byte {
	data := make([]byte, 0, o.Bytes())
	o.eachRun(func(run []byte) { data = append(data, run...) })
	return data
}

// write replaces the first bytes of the operand.
func (o *operand) write(data []byte) { o.eachRun(func(run []byte) { data = data[copy(run, data):] }) }

// A collectiveCall is one collective, with the arguments of all its members.
type collectiveCall struct {
	kind     collectiveKind
	element  *elementType
	operator Operator
	// group is the name of the group of ranks, or "" for the world. root is an index in ranks.
	group   string
	ranks   []int
	root    int
	members []collectiveMember
}

// A collectiveMember has the arguments of one member. An operand that it does not need is nil.
type collectiveMember struct {
	dst, src         *operand
	dstRows, srcRows []int
}

func (m *collectiveMember) regions() (dst, src dma.Region) {
	if m.dst != nil {
		dst = m.dst.Region
	}
	if m.src != nil {
		src = m.src.Region
	}
	return dst, src
}

// allocations returns one operand for each of the member's allocations.
func (m *collectiveMember) allocations() []*operand {
	operands := slices.DeleteFunc([]*operand{m.dst, m.src}, func(o *operand) bool { return o == nil })
	return slices.CompactFunc(operands, func(a, b *operand) bool { return a.whole == b.whole })
}

// blocksOf returns how many blocks a member's operands have. An operand that it does not need has none.
func (c *collectiveCall) blocksOf(member int) (dst, src int) {
	dst, src = 1, 1
	if c.kind.splitsDst() || c.kind == "AllToAllV" {
		dst = len(c.ranks)
	}
	if c.kind.splitsSrc() || c.kind == "AllToAllV" {
		src = len(c.ranks)
	}
	switch {
	case c.kind == "StartBarrier":
		return 0, 0
	case c.kind == "Broadcast", c.kind == "Scatter" && member != c.root:
		return dst, 0
	case c.kind.is("Reduce", "Gather") && member != c.root:
		return 0, src
	}
	return dst, src
}

// plainCall returns a call of the world on contiguous regions of int32, whose blocks have some number of elements. Its
// root is the last rank.
func (j *job) plainCall(kind collectiveKind, s storage, elements int) *collectiveCall {
	return j.plainCallOf(&collectiveCall{kind: kind, element: int32Elements, operator: Sum, root: len(j.ranks) - 1}, s, elements)
}

// plainCallOf gives a call its regions. If it has no ranks, it is a call of the world.
func (j *job) plainCallOf(c *collectiveCall, s storage, elements int) *collectiveCall {
	if c.ranks == nil {
		c.ranks = j.ranks[0].World().Ranks()
	}
	rows := slices.Repeat([]int{elements}, len(c.ranks))
	for member, rank := range c.ranks {
		operandOf := func(blocks, seed int) *operand {
			if blocks == 0 {
				return nil
			}
			return newOperand(j, location{rank, s}, c.element, []int{blocks * elements}, viewSpec{}, 1009*(2*rank+seed))
		}
		dst, src := c.blocksOf(member)
		c.members = append(c.members, collectiveMember{operandOf(dst, 0), operandOf(src, 1), slices.Clone(rows), slices.Clone(rows)})
	}
	c.eachAllocation(func(o *operand) { j.store(o.whole, o.cells) })
	return c
}

func (c *collectiveCall) eachAllocation(f func(*operand)) {
	for i := range c.members {
		for _, o := range c.members[i].allocations() {
			f(o)
		}
	}
}

// start makes a rank's call.
func (c *collectiveCall) start(rt *Runtime, options ...OpOption) Event {
	g, m, root := rt.World(), &c.members[slices.Index(c.ranks, rt.Rank())], c.ranks[c.root]
	if c.group != "" {
		g = must(rt.Group(c.group, c.ranks...))
	}
	switch dst, src := m.regions(); c.kind {
	case "AllReduce":
		return g.AllReduce(bg, dst, src, c.operator, options...)
	case "Reduce":
		return g.Reduce(bg, root, dst, src, c.operator, options...)
	case "ReduceScatter":
		return g.ReduceScatter(bg, dst, src, c.operator, options...)
	case "Broadcast":
		return g.Broadcast(bg, root, dst, options...)
	case "AllGather":
		return g.AllGather(bg, dst, src, options...)
	case "Gather":
		return g.Gather(bg, root, dst, src, options...)
	case "Scatter":
		return g.Scatter(bg, root, dst, src, options...)
	case "AllToAll":
		return g.AllToAll(bg, dst, src, options...)
	case "AllToAllV":
		return g.AllToAllV(bg, dst, m.dstRows, src, m.srcRows, options...)
	}
	return g.StartBarrier(bg, options...)
}

// apply changes the operands' cells as the call should change their regions.
func (c *collectiveCall) apply() {
	sources := make([][]byte, len(c.members))
	for i, m := range c.members {
		if m.src != nil {
			sources[i] = m.src.read()
		}
	}
	var all []byte
	switch {
	case c.kind.reduces():
		all = c.element.reduce(c.operator, sources)
	case c.kind == "Broadcast":
		all = c.members[c.root].dst.read()
	case c.kind.is("AllGather", "Gather", "Scatter"):
		all = slices.Concat(sources...)
	}
	blockOf := func(data []byte, i int) []byte { return data[len(data)/len(c.ranks)*i:][:len(data)/len(c.ranks)] }
	for i, m := range c.members {
		result := all
		for from, sender := range c.members {
			if c.kind == "AllToAll" {
				result = append(result, blockOf(sources[from], i)...)
			} else if c.kind == "AllToAllV" && sender.srcRows[i] > 0 {
				rowBytes := len(sources[from]) / sender.src.Shape()[0]
				result = append(result, sources[from][sumOf(sender.srcRows[:i])*rowBytes:][:sender.srcRows[i]*rowBytes]...)
			}
		}
		if c.kind.is("ReduceScatter", "Scatter") {
			result = blockOf(all, i)
		}
		if m.dst != nil {
			m.dst.write(result)
		}
	}
}

func sumOf(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// verify checks every byte of every member's allocations.
func (c *collectiveCall) verify(j *job) {
	j.t.Helper()
	c.eachAllocation(func(o *operand) {
		j.t.Helper()
		if got := j.load(o.whole); !bytes.Equal(got, o.cells) {
			at := 0
			for got[at] == o.cells[at] {
				at++
			}
			j.t.Fatalf("%v\nthe allocation %v holds %x from byte %d on, want %x",
				c, o.whole, got[at:min(at+16, len(got))], at, o.cells[at:min(at+16, len(got))])
		}
	})
}

// run makes the call on all its members, and checks its result.
func (c *collectiveCall) run(j *job) {
	j.t.Helper()
	j.all(func(rt *Runtime) error {
		if !slices.Contains(c.ranks, rt.Rank()) {
			return nil
		}
		return rt.Wait(bg, c.start(rt))
	})
	c.apply()
	c.verify(j)
}

func (c *collectiveCall) free(j *job) {
	j.t.Helper()
	c.eachAllocation(func(o *operand) { check(j.t, j.end(o.whole, o.storage)) })
}

func (c *collectiveCall) String() string {
	text := fmt.Sprintf("%s of %s, with %v and the root %d, on the ranks %v", c.kind, c.element.name, c.operator, c.ranks[c.root], c.ranks)
	for _, m := range c.members {
		text += fmt.Sprintf("\n\tto %v from %v, rows %v from %v", m.dst, m.src, m.dstRows, m.srcRows)
	}
	return text
}

func (o *operand) String() string {
	if o == nil {
		return "nothing"
	}
	return fmt.Sprintf("%v (%s, offset %d, strides %v)", o.Region, o.storage, o.first, o.steps)
}
