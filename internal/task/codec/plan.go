package codec

import (
	"reflect"
	"sync"
)

// A plan is how to encode the values of one type, found once so that reflection need
// not walk each value.
type plan struct {
	steps []step
	// size is that of a value in memory, and leastBytes that of its shortest encoding.
	size, leastBytes int
}

type stepKind uint8

const (
	// Both architectures that Sluice supports are 64-bit and little-endian, so the memory
	// of numbers is also their encoding.
	numbers stepKind = iota
	bools
	text
	slice
	array
)

// A step encodes a part of a value.
type step struct {
	kind   stepKind
	offset int
	// count is of the bytes of numbers or bools, or of the elements of an array.
	count int
	// element is set for an array or a slice, and sliceType for the latter.
	element   *plan
	sliceType reflect.Type
}

// plans maps a reflect.Type to its *plan.
var plans sync.Map

func planFor(t reflect.Type) *plan {
	known, _ := plans.Load(t)
	p, found := known.(*plan)
	if !found {
		p = &plan{size: int(t.Size())}
		p.add(t, 0)
		plans.Store(t, p)
	}
	return p
}

func (p *plan) add(t reflect.Type, offset int) {
	switch t.Kind() {
	case reflect.Bool:
		p.addBytes(bools, offset, 1)
	case reflect.String:
		p.steps, p.leastBytes = append(p.steps, step{kind: text, offset: offset}), p.leastBytes+8
	case reflect.Slice:
		p.steps, p.leastBytes = append(p.steps, step{kind: slice, offset: offset, element: planFor(t.Elem()), sliceType: t}), p.leastBytes+8
	case reflect.Array:
		element := planFor(t.Elem())
		if element.dense() {
			p.addBytes(element.steps[0].kind, offset, int(t.Size()))
		} else if t.Size() > 0 {
			p.steps = append(p.steps, step{kind: array, offset: offset, count: t.Len(), element: element})
			p.leastBytes += t.Len() * element.leastBytes
		}
	case reflect.Struct:
		for field := range t.Fields() {
			p.add(field.Type, offset+int(field.Offset))
		}
	default:
		p.addBytes(numbers, offset, int(t.Size()))
	}
}

// addBytes joins neighbours of one kind.
func (p *plan) addBytes(kind stepKind, offset, count int) {
	p.leastBytes += count
	if last := len(p.steps) - 1; last >= 0 && p.steps[last].kind == kind && p.steps[last].offset+p.steps[last].count == offset {
		p.steps[last].count += count
	} else if count > 0 {
		p.steps = append(p.steps, step{kind: kind, offset: offset, count: count})
	}
}

// dense reports whether the memory of a run of values is their encoding.
func (p *plan) dense() bool {
	return len(p.steps) == 1 && p.steps[0].kind <= bools && p.steps[0].count == p.size
}
