package arith

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"sync"
)

// A Class identifies the type of the numbers in an element. If a type's numbers are all of one kind, as for [3]float32,
// complex64 and float32, that kind is its Class. The Class of any other type is a checksum of the offsets and kinds of
// its fields, with the mixed bit set.
type Class uint32

const (
	// Raw is the Class of arrays of bytes, which may hold anything.
	Raw   Class = 0
	mixed Class = 1 << 31
	// The 16-bit floats have no reflect.Kind, so their classes lie above all kinds.
	float16Class  Class = 64
	bfloat16Class Class = 65
)

// These are indexed by size.
var (
	signedKinds   = [...]reflect.Kind{1: reflect.Int8, 2: reflect.Int16, 4: reflect.Int32, 8: reflect.Int64}
	unsignedKinds = [...]reflect.Kind{1: reflect.Uint8, 2: reflect.Uint16, 4: reflect.Uint32, 8: reflect.Uint64}
)

// String names the class in the plural, as in "float64 values".
func (c Class) String() string {
	switch {
	case c == Raw:
		return "bytes"
	case c == float16Class:
		return "float16 values"
	case c == bfloat16Class:
		return "bfloat16 values"
	case c&mixed != 0:
		return "structs with fields of several types"
	}
	return reflect.Kind(c).String() + " values"
}

// Unlike is like String, but its text differs from that of named even if both classes are structs of mixed fields.
func (c Class) Unlike(named Class) string {
	if c&named&mixed != 0 {
		return "structs with other fields"
	}
	return c.String()
}

// Agrees reports whether an element of one class may be copied to an element of the other, given equal sizes.
func (c Class) Agrees(other Class) bool { return c == other || c == Raw || other == Raw }

// A Domain says whether the floats in an element are the parts of complex numbers. Only reductions depend on it, so it
// is not part of the Class: a complex64 may be copied to a [2]float32.
type Domain uint8

const (
	allReal Domain = iota
	allComplex
	partlyComplex
)

// An Element is all that a region remembers of its type.
type Element struct {
	Bytes  int64
	Class  Class
	Domain Domain
}

// String names the element, as in "float32" or "12 B of float32 values". Two elements have the same name if and only if
// they have the same size and class.
func (e Element) String() string {
	for _, number := range numbers[:typeComplex64] {
		if number.class == e.Class && int64(number.bytes) == e.Bytes {
			return number.name
		}
	}
	if e.Class&mixed != 0 {
		return fmt.Sprintf("%d B struct #%08x", e.Bytes, uint32(e.Class))
	}
	return fmt.Sprintf("%d B of %v", e.Bytes, e.Class)
}

// IsInteger reports whether the element is one integer, with or without a sign.
func (e Element) IsInteger() bool {
	return e.Class != Raw && uint64(e.Bytes) < uint64(len(signedKinds)) &&
		(e.Class == Class(signedKinds[e.Bytes]) || e.Class == Class(unsignedKinds[e.Bytes]))
}

// ElementOf describes a type that holds no pointer. It treats int as the integer type of its size.
func ElementOf(t reflect.Type) Element {
	kind := t.Kind()
	e := Element{Bytes: int64(t.Size()), Class: Class(kind)}
	switch kind {
	case reflect.Struct:
		return structElement(t)
	case reflect.Array:
		e.Class = Raw
		if t.Elem().Kind() != reflect.Uint8 {
			inner := ElementOf(t.Elem())
			e.Class, e.Domain = inner.Class, inner.Domain
		}
	case reflect.Int:
		e.Class = Class(signedKinds[e.Bytes])
	case reflect.Uint, reflect.Uintptr:
		e.Class = Class(unsignedKinds[e.Bytes])
	case reflect.Uint16:
		if t == reflect.TypeFor[Float16]() {
			e.Class = float16Class
		} else if t == reflect.TypeFor[BFloat16]() {
			e.Class = bfloat16Class
		}
	case reflect.Complex64:
		e.Class, e.Domain = Class(reflect.Float32), allComplex
	case reflect.Complex128:
		e.Class, e.Domain = Class(reflect.Float64), allComplex
	}
	return e
}

// structElements caches what describes each struct type, because computing that allocates and every Slice and Fill
// needs it.
var structElements sync.Map

func structElement(t reflect.Type) Element {
	e, found := structElements.Load(t)
	if !found {
		e, _ = structElements.LoadOrStore(t, elementOfFields(t))
	}
	return e.(Element)
}

func elementOfFields(t reflect.Type) Element {
	var fields []byte
	var e Element
	uniform := true
	for field := range t.Fields() {
		if field.Name == "_" || field.Type.Size() == 0 {
			continue
		}
		own := ElementOf(field.Type)
		if e.Bytes == 0 {
			e.Class, e.Domain = own.Class, own.Domain
		}
		if own.Domain != e.Domain {
			e.Domain = partlyComplex
		}
		uniform, e.Bytes = uniform && own.Class == e.Class, e.Bytes+own.Bytes
		for _, n := range [...]uint64{uint64(field.Offset), uint64(own.Bytes), uint64(own.Class)} {
			fields = binary.AppendUvarint(fields, n)
		}
	}
	if uniform && e.Bytes == int64(t.Size()) {
		return e
	}
	return Element{Bytes: int64(t.Size()), Class: mixed | Class(crc32.ChecksumIEEE(fields))}
}
