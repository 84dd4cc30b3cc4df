// Package codec encodes Go values for other ranks, in a form that any language
// can read. Numbers are little-endian, with int and uint in 64 bits; a bool is
// one byte, 0 or 1; an array is its elements and a struct its fields, unexported
// ones too, in order and unpadded; a string or a slice is a 64-bit count and then
// its elements. Pointers, maps, channels, functions and interfaces are refused.
package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Signature describes how values of a type are encoded, so that ranks can check
// that they agree. It fails for a type that cannot be encoded.
func Signature(t reflect.Type) (string, error) {
	if known, found := signatures.Load(t); found {
		return known.(string), nil
	}
	s, err := signature(t, map[reflect.Type]bool{})
	if err == nil {
		signatures.Store(t, s)
	}
	return s, err
}

// signatures holds them by type, since every collective asks.
var signatures sync.Map

const module = "github.com/sluice/sluice/"

// handles go by their names, since signatures appear in reports and their fields are
// nobody's business.
var handles = []string{module + "dma.Region", module + "dma.Memory", module + "runtime.Event", module + "runtime.UserEvent"}

func signature(t reflect.Type, within map[reflect.Type]bool) (string, error) {
	if t.Kind() == reflect.Struct && slices.Contains(handles, t.PkgPath()+"."+t.Name()) {
		return t.Name(), nil
	}
	if within[t] {
		return "", fmt.Errorf("%v contains itself", t)
	}
	within[t] = true
	defer delete(within, t)
	switch kind := t.Kind(); {
	case isScalar(kind) || kind == reflect.String:
		return kind.String(), nil
	case kind == reflect.Slice:
		if t.Elem().Size() == 0 {
			return "", fmt.Errorf("the elements of %v are empty", t)
		}
		element, err := signature(t.Elem(), within)
		return "[]" + element, err
	case kind == reflect.Array:
		element, err := signature(t.Elem(), within)
		return fmt.Sprintf("[%d]%s", t.Len(), element), err
	case kind == reflect.Struct:
		fields := make([]string, t.NumField())
		for i := range fields {
			var err error
			if fields[i], err = signature(t.Field(i).Type, within); err != nil {
				return "", err
			}
		}
		return "{" + strings.Join(fields, ",") + "}", nil
	}
	return "", fmt.Errorf("%v means nothing on another rank", t)
}

// Flat reports whether a type holds no pointer, so that its bytes are its value.
func Flat(t reflect.Type) bool {
	switch kind := t.Kind(); kind {
	case reflect.Array:
		return Flat(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !Flat(t.Field(i).Type) {
				return false
			}
		}
		return true
	default:
		return isScalar(kind)
	}
}

func isScalar(kind reflect.Kind) bool { return reflect.Bool <= kind && kind <= reflect.Complex128 }
