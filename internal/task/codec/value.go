package codec

import (
	"reflect"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/net/wire"
)

// Of is the codec of type T.
type Of[T any] struct{ plan *plan }

// For returns the codec of a type that has a Signature.
func For[T any]() Of[T] { return Of[T]{planFor(reflect.TypeFor[T]())} }

// Empty reports whether the type's encoding has no bytes.
func (c Of[T]) Empty() bool { return c.plan.minBytes == 0 }

// Append encodes v.
func (c Of[T]) Append(b wire.Body, v *T) wire.Body {
	if c.Empty() {
		return b
	}
	return c.plan.append(slices.Grow(b, c.plan.minBytes), unsafe.Pointer(v), 1)
}

// Decode sets v from what Append wrote.
func (c Of[T]) Decode(body []byte, v *T) error { return c.plan.decode(body, unsafe.Pointer(v), 1) }

// Append encodes v, whose type must have a Signature.
func Append[T any](b wire.Body, v *T) wire.Body { return For[T]().Append(b, v) }

// Decode sets v from what Append wrote.
func Decode[T any](body []byte, v *T) error { return For[T]().Decode(body, v) }

// DecodeEach sets values from the concatenation of what Append wrote for each of them.
func DecodeEach[T any](body []byte, values []T) error {
	return For[T]().plan.decode(body, unsafe.Pointer(unsafe.SliceData(values)), len(values))
}

// A sliceHeader has the memory layout of a slice of any type.
type sliceHeader struct {
	first            unsafe.Pointer
	length, capacity int
}

func memory(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }

func (p *plan) append(b wire.Body, first unsafe.Pointer, n int) wire.Body {
	if p.dense() {
		return append(b, memory(first, n*p.size)...)
	}
	for i := range n {
		for j := range p.steps {
			s := &p.steps[j]
			switch at := unsafe.Add(first, i*p.size+s.offset); s.kind {
			case numbers, bools:
				b = append(b, memory(at, s.count)...)
			case text:
				text := *(*string)(at)
				b = append(b.Int64(int64(len(text))), text...)
			case slice:
				header := (*sliceHeader)(at)
				b = s.element.append(b.Int64(int64(header.length)), header.first, header.length)
			case array:
				b = s.element.append(b, at, s.count)
			}
		}
	}
	return b
}

func (p *plan) decode(body []byte, first unsafe.Pointer, n int) error {
	r := wire.NewReader(body)
	p.read(&r, first, n)
	return r.End()
}

func (p *plan) read(r *wire.Reader, first unsafe.Pointer, n int) {
	if p.dense() {
		readBytes(r, p.steps[0].kind, memory(first, n*p.size))
		return
	}
	for i := range n {
		for j := range p.steps {
			s := &p.steps[j]
			switch at := unsafe.Add(first, i*p.size+s.offset); s.kind {
			case numbers, bools:
				readBytes(r, s.kind, memory(at, s.count))
			case text:
				*(*string)(at) = string(r.Bytes(int(r.Int64())))
			case slice:
				*(*sliceHeader)(at) = s.readSlice(r)
			case array:
				s.element.read(r, at, s.count)
			}
		}
	}
}

func readBytes(r *wire.Reader, kind stepKind, to []byte) {
	encoded := r.Bytes(len(to))
	// Go does not define the behaviour of a bool whose byte is neither 0 nor 1.
	if kind == bools && slices.ContainsFunc(encoded, func(b byte) bool { return b > 1 }) {
		r.Fail()
		return
	}
	copy(to, encoded)
}

func (s *step) readSlice(r *wire.Reader) sliceHeader {
	count := r.Uint64()
	if count == 0 {
		return sliceHeader{}
	}
	// The rest of the body bounds the allocation, whatever the count claims.
	if count > uint64(r.Len()/max(s.element.minBytes, 1)) {
		r.Fail()
		return sliceHeader{}
	}
	n := int(count)
	first := reflect.MakeSlice(s.sliceType, n, n).UnsafePointer()
	s.element.read(r, first, n)
	return sliceHeader{first, n, n}
}
