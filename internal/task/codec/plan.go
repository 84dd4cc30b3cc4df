package codec

import (
	"reflect"
	"sync"
)

// A plan lists the steps that encode a type. It is built once, so that encoding a value needs no reflection.
type plan struct {
	steps []step
	// size is a value's size in memory, and minBytes is the length of its shortest encoding.
	size, minBytes int
}

type stepKind uint8

const (
	// Sluice supports only 64-bit little-endian architectures, so a number's bytes in memory are its encoding.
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
	// count is the number of bytes for numbers and bools, and the number of elements for an array.
	count int
	// element is set for an array or a slice, and sliceType for a slice.
	element   *plan
	sliceType reflect.Type
}

// plans maps a reflect.Type to its *plan.
var plans sync.Map

func planFor(t reflect.Type) *plan {
	if known, found := plans.Load(t); found {
		return known.(*plan)
	}
	p := &plan{size: int(t.Size())}
	p.add(t, 0)
	plans.Store(t, p)
	return p
}

func (p *plan) add(t reflect.Type, offset int) {
	switch t.Kind() {
	case reflect.Bool:
		p.addBytes(bools, offset, 1)
	case reflect.String:
		p.addStep(step{kind: text, offset: offset}, 8)
	case reflect.Slice:
		p.addStep(step{kind: slice, offset: offset, element: planFor(t.Elem()), sliceType: t}, 8)
	case reflect.Array:
		element := planFor(t.Elem())
		if element.dense() {
			p.addBytes(element.steps[0].kind, offset, int(t.Size()))
		} else if t.Size() > 0 {
			p.addStep(step{kind: array, offset: offset, count: t.Len(), element: element}, t.Len()*element.minBytes)
		}
	case reflect.Struct:
		for field := range t.Fields() {
			p.add(field.Type, offset+int(field.Offset))
		}
	default:
		p.addBytes(numbers, offset, int(t.Size()))
	}
}

func (p *plan) addStep(s step, minBytes int) {
	p.steps = append(p.steps, s)
	p.minBytes += minBytes
}

// addBytes adds a step for numbers or bools, or extends the last step if that is adjacent and of the same kind.
func (p *plan) addBytes(kind stepKind, offset, count int) {
	p.minBytes += count
	if last := len(p.steps) - 1; last >= 0 && p.steps[last].kind == kind && p.steps[last].offset+p.steps[last].count == offset {
		p.steps[last].count += count
	} else if count > 0 {
		p.steps = append(p.steps, step{kind: kind, offset: offset, count: count})
	}
}

// dense reports whether consecutive values can be encoded by copying their memory.
func (p *plan) dense() bool {
	return len(p.steps) == 1 && p.steps[0].kind <= bools && p.steps[0].count == p.size
}
