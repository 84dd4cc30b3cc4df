package binding

// #include "thread.h"
import "C"

import (
	"encoding/binary"
	"reflect"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/untyped"
)

// maxListBytes refuses a count that no program means, such as a negative number that became a size_t.
const maxListBytes = 1 << 40

// need checks a pointer that must not be null, and reports whether it is not.
func need[T any](c *call, pointer *T, name string) bool {
	if pointer == nil {
		c.invalid("the argument %s is a null pointer", name)
	}
	return pointer != nil
}

// list returns C's own array. The pointer may be null if the count is 0.
func list[T any](c *call, first *T, count C.size_t, name string) []T {
	if count > C.size_t(maxListBytes/unsafe.Sizeof(*first)) {
		c.invalid("the argument %s cannot have %d entries", name, uint64(count))
		return nil
	}
	if count == 0 || !need(c, first, name) {
		return nil
	}
	return unsafe.Slice(first, count)
}

// integers returns a copy of an array of C's.
func integers[T C.int | C.int64_t](c *call, first *T, count C.size_t, name string) []int {
	given := list(c, first, count, name)
	values := make([]int, len(given))
	for i, value := range given {
		values[i] = int(value)
	}
	return values
}

// borrowText returns a string that is valid only during the call. A null pointer gives "".
func borrowText(text *C.char) string {
	if text == nil {
		return ""
	}
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return unsafe.String((*byte)(unsafe.Pointer(text)), n)
}

func (c *call) region(r *region.Region, encoded *C.sluice_region, name string) {
	if need(c, encoded, name) && !r.Decode((*[region.EncodedBytes]byte)(unsafe.Pointer(encoded))) {
		*r = region.Region{}
		c.fail(fault.New(fault.Handle, "the bytes of the argument %s are no region; use one that Sluice returned, here or on another rank", name))
	}
}

// regionOfRows is like region, but if all the numbers of rows are 0, a null pointer leaves r as the zero Region.
func (c *call) regionOfRows(r *region.Region, encoded *C.sluice_region, rows []int, name string) {
	if encoded != nil || slices.ContainsFunc(rows, func(n int) bool { return n != 0 }) {
		c.region(r, encoded, name)
	}
}

func (c *call) regions(first *C.sluice_region, count C.size_t, name string) []region.Region {
	encoded := list(c, first, count, name)
	regions := make([]region.Region, len(encoded))
	for i := range encoded {
		c.region(&regions[i], &encoded[i], name)
	}
	return regions
}

// unalias lets the engine see whether two regions overlap, even if they were attached separately.
func (c *call) unalias(a, b *region.Region) {
	if c.err == nil && a.Place == b.Place {
		c.err = c.rank.Engine.Unalias(a, b)
	}
}

// putRegion ends a call that returns a region.
func (c *call) putRegion(to *C.sluice_region, r *region.Region) C.sluice_code {
	r.Encode((*[region.EncodedBytes]byte)(unsafe.Pointer(to)))
	return C.SLUICE_OK
}

func (c *call) event(encoded *C.sluice_event, name string) event.ID {
	if !need(c, encoded, name) {
		return event.ID{}
	}
	reader := wire.NewReader(bytesOf(encoded))
	return event.ReadID(&reader)
}

func (c *call) events(ids []event.ID, first *C.sluice_event, count C.size_t, name string) []event.ID {
	encoded := list(c, first, count, name)
	for i := range encoded {
		ids = append(ids, c.event(&encoded[i], name))
	}
	return ids
}

// putEvent stores an event, unless the pointer is null.
func putEvent(to *C.sluice_event, id event.ID) {
	if to != nil {
		event.AppendID(bytesOf(to)[:0], id)
	}
}

func (c *call) counter(encoded *C.sluice_counter, name string) (id counter.ID) {
	if need(c, encoded, name) {
		b := bytesOf(encoded)
		id = counter.ID{Number: binary.LittleEndian.Uint64(b), Rank: int32(binary.LittleEndian.Uint32(b[8:])), Incarnation: binary.LittleEndian.Uint32(b[12:])}
	}
	return id
}

func putCounter(to *C.sluice_counter, id counter.ID) {
	wire.Body(bytesOf(to)[:0]).Uint64(id.Number).Int32(id.Rank).Uint32(id.Incarnation)
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// clearValue checks where a value is to go, and leaves it fit for sluice_value_free should the call fail.
func (c *call) clearValue(to *C.sluice_value, name string) {
	if need(c, to, name) {
		clear(bytesOf(to))
	}
}

// putValue gives C a copy of some bytes, with a NUL after them.
func putValue(to *C.sluice_value, value []byte) {
	to.data, to.size = C.malloc(C.size_t(len(value)+1)), C.size_t(len(value))
	copied := unsafe.Slice((*byte)(to.data), len(value)+1)
	copied[copy(copied, value)] = 0
}

// valueType reads the signature of a message or a collective.
func (c *call) valueType(signature *C.char) *untyped.Type {
	need(c, signature, "signature")
	return c.taskType(signature)
}

// taskType reads one of a task's signatures. A null one stands for the empty struct.
func (c *call) taskType(signature *C.char) *untyped.Type {
	text := "{}"
	if signature != nil {
		text = C.GoString(signature)
	}
	t, err := untyped.ParseType(text)
	c.fail(err)
	return t
}

// value returns a copy of an encoded value, after checking it against its type.
func (c *call) value(t *untyped.Type, data unsafe.Pointer, size C.size_t, name string) []byte {
	if size > untyped.MaxValueBytes {
		c.invalid("the %s has %d B, and the limit is %d; put the data in a region and send its handle", name, uint64(size), untyped.MaxValueBytes)
		return nil
	}
	encoded := append([]byte(nil), list(c, (*byte)(data), size, name)...)
	if c.err == nil {
		c.err = t.Check(encoded)
	}
	return encoded
}

// elements has the Element of each positive sluice_type.
var elements = [...]arith.Element{
	C.SLUICE_BOOL: elementFor[bool](),
	C.SLUICE_INT8: elementFor[int8](), C.SLUICE_INT16: elementFor[int16](), C.SLUICE_INT32: elementFor[int32](), C.SLUICE_INT64: elementFor[int64](),
	C.SLUICE_UINT8: elementFor[uint8](), C.SLUICE_UINT16: elementFor[uint16](), C.SLUICE_UINT32: elementFor[uint32](), C.SLUICE_UINT64: elementFor[uint64](),
	C.SLUICE_FLOAT16: elementFor[arith.Float16](), C.SLUICE_BFLOAT16: elementFor[arith.BFloat16](),
	C.SLUICE_FLOAT32: elementFor[float32](), C.SLUICE_FLOAT64: elementFor[float64](),
	C.SLUICE_COMPLEX64: elementFor[complex64](), C.SLUICE_COMPLEX128: elementFor[complex128](),
}

func elementFor[T any]() arith.Element { return arith.ElementOf(reflect.TypeFor[T]()) }

func (c *call) element(t C.sluice_type) arith.Element {
	switch {
	case t > 0 && int(t) < len(elements):
		return elements[t]
	case t < 0 && t > -maxListBytes:
		return arith.Element{Bytes: int64(-t), Class: arith.Raw}
	}
	c.invalid("%d is no sluice_type; use one such as SLUICE_FLOAT64, or SLUICE_OPAQUE with a size", int64(t))
	return arith.Element{}
}

func typeOf(e arith.Element) C.sluice_type {
	for t := 1; t < len(elements); t++ {
		if elements[t] == e {
			return C.sluice_type(t)
		}
	}
	return C.sluice_type(-e.Bytes)
}

func (c *call) operator(op C.sluice_operator) arith.Operator {
	if op < C.SLUICE_SUM || op > C.SLUICE_XOR {
		c.invalid("%d is no sluice_operator; use one such as SLUICE_SUM", int32(op))
	}
	return arith.Operator(op)
}

// place returns one of the rank's memories. The engine checks that it has the GPU.
func (c *call) place(gpu C.int) region.Place {
	if c.err != nil {
		return region.Place{}
	}
	if gpu < C.SLUICE_HOST {
		c.invalid("%d is no GPU; give a CUDA device number, or SLUICE_HOST", int(gpu))
	}
	return region.Place{Rank: int32(c.rank.Engine.Rank), GPU: int32(gpu)}
}

// dimensions reads a shape and its strides, which may be null.
func (c *call) dimensions(dims C.int, shape, strides *C.int64_t) (extents, steps []int) {
	if dims < 1 || dims > region.MaxDims {
		c.invalid("a region has 1 to %d dimensions, not %d", region.MaxDims, int(dims))
		return nil, nil
	}
	if strides != nil {
		steps = integers(c, strides, C.size_t(dims), "strides")
	}
	return integers(c, shape, C.size_t(dims), "shape"), steps
}
