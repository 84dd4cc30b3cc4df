package arith

import (
	"encoding/binary"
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

// An Element is all that a region remembers of its type.
type Element struct {
	Bytes int64
	Class Class
}

// ElementOf describes a type that holds no pointer.
func ElementOf(t reflect.Type) Element { return Element{int64(t.Size()), classOf(t)} }

// Element describes the numbers that a kernel combines.
func (k Kernel) Element() Element {
	n := k.numeric()
	return Element{int64(n.bytes), scalarClass(n.kind, uintptr(n.bytes))}
}

// IsInteger reports whether the element is one integer, with or without a sign.
func (e Element) IsInteger() bool {
	return e.Class != Raw && uint64(e.Bytes) < uint64(len(signedKinds)) &&
		(e.Class == Class(signedKinds[e.Bytes]) || e.Class == Class(unsignedKinds[e.Bytes]))
}

func classOf(t reflect.Type) Class {
	switch {
	case t.Kind() == reflect.Struct:
		return structClass(t)
	case t.Kind() != reflect.Array:
		return scalarClass(t.Kind(), t.Size())
	case t.Elem().Kind() == reflect.Uint8:
		return Raw
	}
	return classOf(t.Elem())
}

// scalarClass treats int as the integer type of its size, and a complex number as two floats.
func scalarClass(kind reflect.Kind, bytes uintptr) Class {
	switch kind {
	case reflect.Int:
		kind = signedKinds[bytes]
	case reflect.Uint, reflect.Uintptr:
		kind = unsignedKinds[bytes]
	case reflect.Complex64:
		kind = reflect.Float32
	case reflect.Complex128:
		kind = reflect.Float64
	}
	return Class(kind)
}

// structClasses caches the classes of struct types, because computing one allocates and every Slice and Fill needs it.
var structClasses sync.Map

func structClass(t reflect.Type) Class {
	class, found := structClasses.Load(t)
	if !found {
		class, _ = structClasses.LoadOrStore(t, classOfFields(t))
	}
	return class.(Class)
}

func classOfFields(t reflect.Type) Class {
	var fields []byte
	class, uniform, bytes := Raw, true, uintptr(0)
	for field := range t.Fields() {
		if field.Name == "_" || field.Type.Size() == 0 {
			continue
		}
		own := classOf(field.Type)
		class, uniform, bytes = own, uniform && (bytes == 0 || own == class), bytes+field.Type.Size()
		for _, n := range [...]uint64{uint64(field.Offset), uint64(field.Type.Size()), uint64(own)} {
			fields = binary.AppendUvarint(fields, n)
		}
	}
	if uniform && bytes == t.Size() {
		return class
	}
	return mixed | Class(crc32.ChecksumIEEE(fields))
}
