package arith

import "reflect"

// A Class is a sort of number. The same value has other bytes in each, even at one size.
type Class uint8

// The classes. A type that is no number has the zero Class.
const (
	Integer Class = iota + 1
	Float
	Complex
)

// String gives the plural, as in "floats".
func (c Class) String() string {
	switch c {
	case Integer:
		return "integers"
	case Float:
		return "floats"
	case Complex:
		return "complex numbers"
	}
	return "no numbers"
}

// An Element is all that a region remembers of its type.
type Element struct {
	Bytes int64
	Class Class
}

// ElementOf describes a type.
func ElementOf(t reflect.Type) Element { return Element{int64(t.Size()), classOf(t.Kind())} }

// Element describes the numbers that a kernel combines.
func (k Kernel) Element() Element {
	return Element{int64(k.numeric().bytes), classOf(k.numeric().kind)}
}

func classOf(kind reflect.Kind) Class {
	switch {
	case reflect.Int <= kind && kind <= reflect.Uintptr:
		return Integer
	case kind == reflect.Float32 || kind == reflect.Float64:
		return Float
	case kind == reflect.Complex64 || kind == reflect.Complex128:
		return Complex
	}
	return 0
}
