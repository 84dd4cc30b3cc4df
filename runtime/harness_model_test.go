package runtime

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/dma"
)

// A model pairs a region with a plain slice of what the region should hold. Views of a model share its slice, and
// locate their elements without using Sluice's own arithmetic.
type model[T any] struct {
	dma.Region
	whole dma.Region
	cells []T
	// Element (i, j, ...) is cells[first + i*steps[0] + j*steps[1] + ...].
	first        int
	shape, steps []int
}

// newModel returns a region whose n-th element is value(n).
func newModel[T any](j *job, at location, value func(n int) T, shape ...int) model[T] {
	j.t.Helper()
	r := regionAt[T](j, at, shape...)
	m := model[T]{Region: r, whole: r, shape: shape, steps: make([]int, len(shape))}
	elements := 1
	for d := range slices.Backward(shape) {
		m.steps[d], elements = elements, elements*shape[d]
	}
	m.cells = make([]T, elements)
	for n := range m.cells {
		m.cells[n] = value(n)
	}
	j.store(r, bytesOf(m.cells))
	return m
}

// scrambled returns a function that makes elements. Every byte of an element depends on the seed and the element's
// index.
func scrambled[T any](seed uint64) func(n int) T {
	return func(n int) (value T) {
		state := seed<<40 + uint64(n)
		for i, bytes := 0, unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)); i < len(bytes); i += 8 {
			state = (state ^ state>>29 + 1) * 0x9e3779b97f4a7c15
			word := state ^ state>>32
			copy(bytes[i:], (*[8]byte)(unsafe.Pointer(&word))[:])
		}
		return value
	}
}

func (m model[T]) sub(lo, hi []int) model[T] {
	m.Region, m.shape = must(m.Sub(lo, hi)), slices.Clone(hi)
	for d := range lo {
		m.first += lo[d] * m.steps[d]
		m.shape[d] -= lo[d]
	}
	return m
}

func (m model[T]) rows(lo, count int) model[T] {
	from, to := make([]int, len(m.shape)), slices.Clone(m.shape)
	from[0], to[0] = lo, lo+count
	return m.sub(from, to)
}

func (m model[T]) transposed(order ...int) model[T] {
	t := m
	t.Region, t.shape, t.steps = must(m.Transpose(order...)), nil, nil
	for _, d := range order {
		t.shape, t.steps = append(t.shape, m.shape[d]), append(t.steps, m.steps[d])
	}
	return t
}

// places returns the indices in cells of the elements, in row-major order.
func (m model[T]) places() []int {
	places := []int{m.first}
	for d, extent := range m.shape {
		next := make([]int, 0, len(places)*extent)
		for _, place := range places {
			for i := range extent {
				next = append(next, place+i*m.steps[d])
			}
		}
		places = next
	}
	return places
}

func (m model[T]) fill(value T) {
	for _, place := range m.places() {
		m.cells[place] = value
	}
}

func (m model[T]) combine(src model[T], f func(old, operand T) T) {
	from := src.places()
	for n, place := range m.places() {
		m.cells[place] = f(m.cells[place], src.cells[from[n]])
	}
}

func (m model[T]) assign(src model[T]) { m.combine(src, func(_, operand T) T { return operand }) }

func (m model[T]) assignBlocks(src model[T], blocks []dma.Block) {
	for _, b := range blocks {
		m.rows(b.Dst, b.Count).assign(src.rows(b.Src, b.Count))
	}
}

// verify checks the whole allocation, which includes the gaps of a view.
func (m model[T]) verify(j *job) {
	j.t.Helper()
	j.want(m.whole, bytesOf(m.cells))
}
