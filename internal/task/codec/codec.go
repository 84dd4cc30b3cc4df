// Package codec encodes Go values for other ranks, in a form that any language can read.
//
// Numbers are little-endian, and int and uint have 64 bits. A bool is one byte, 0 or 1. An array is its elements, and
// a struct is all its fields, exported or not, in order and without padding. A string or a slice is a 64-bit count
// followed by its elements. Pointers, maps, channels, functions and interfaces are refused.
//
// codec.go checks a type, plan.go compiles it into steps, and value.go runs those steps on values.
package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/base/arith"
)

// Signature describes a type's encoding, so that ranks can check that they agree. It fails for a refused type.
func Signature(t reflect.Type) (string, error) { return signature(t, map[reflect.Type]bool{}) }

const module = "github.com/sluice/sluice/"

// A signature shows the handles by name, because users see signatures in reports and these types' fields are private.
var handles = []string{
	module + "dma.Region", module + "dma.Memory", module + "runtime.Event", module + "runtime.UserEvent", module + "runtime.Counter",
}

var shortFloats = map[reflect.Type]string{reflect.TypeFor[arith.Float16](): "float16", reflect.TypeFor[arith.BFloat16](): "bfloat16"}

func signature(t reflect.Type, enclosing map[reflect.Type]bool) (string, error) {
	if t.Kind() == reflect.Struct && slices.Contains(handles, t.PkgPath()+"."+t.Name()) {
		return t.Name(), nil
	}
	// The public 16-bit floats are structs of one field, and so is any type that is defined from them.
	if t.Kind() == reflect.Struct && t.NumField() == 1 && shortFloats[t.Field(0).Type] != "" {
		return shortFloats[t.Field(0).Type], nil
	}
	if enclosing[t] {
		return "", fmt.Errorf("%v contains itself", t)
	}
	enclosing[t] = true
	defer delete(enclosing, t)
	switch kind := t.Kind(); {
	case isScalar(kind) || kind == reflect.String:
		return kind.String(), nil
	case kind == reflect.Slice:
		if t.Elem().Size() == 0 {
			return "", fmt.Errorf("the elements of %v are empty", t)
		}
		element, err := signature(t.Elem(), enclosing)
		return "[]" + element, err
	case kind == reflect.Array:
		element, err := signature(t.Elem(), enclosing)
		return fmt.Sprintf("[%d]%s", t.Len(), element), err
	case kind == reflect.Struct:
		var fields []string
		for field := range t.Fields() {
			s, err := signature(field.Type, enclosing)
			if err != nil {
				return "", err
			}
			fields = append(fields, s)
		}
		return "{" + strings.Join(fields, ",") + "}", nil
	}
	return "", fmt.Errorf("%v means nothing on another rank", t)
}

// Flat reports whether a type holds no pointer, so that its bytes are its value.
func Flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return Flat(t.Elem())
	case reflect.Struct:
		// Ranging over t.Fields would allocate, and every Slice and Fill calls this.
		for i := range t.NumField() {
			if !Flat(t.Field(i).Type) {
				return false
			}
		}
		return true
	default:
		return isScalar(t.Kind())
	}
}

func isScalar(kind reflect.Kind) bool { return reflect.Bool <= kind && kind <= reflect.Complex128 }
