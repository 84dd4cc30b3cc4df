package runtime

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/task/codec"
)

// HostMemory returns this rank's host memory.
func (rt *Runtime) HostMemory() dma.Memory { return hideMemory(rt.engine.HostMemory()) }

// GPUMemories returns the memories of this rank's GPUs. If it has none, the error is an
// [ErrGPU] that says why.
func (rt *Runtime) GPUMemories() ([]dma.Memory, error) {
	var memories []dma.Memory
	for _, place := range rt.engine.GPUMemories() {
		memories = append(memories, hideMemory(place))
	}
	return memories, rt.noGPU
}

// Alloc returns a region of zeros, with 1 to 4 dimensions, in one of this rank's
// memories. T must hold no pointer, string, slice or map.
//
// A region that does not fit is an [ErrOutOfMemory]. A host region gets its pages when they are
// first touched, or at once where a control group caps the process's memory.
func Alloc[T any](rt *Runtime, memory dma.Memory, shape ...int) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	return hideRegion(rt.engine.Alloc(openMemory(memory), element, shape))
}

// Free releases a region that Alloc returned on this rank. Its handles fail from then on, on every rank. Its slices
// must not be used, since a later region may have their addresses. A copy that is still using the region may fail, but
// writes no other memory. A view of the whole region, such as its transpose, may be passed in its place.
func (rt *Runtime) Free(r dma.Region) error { return rt.engine.Free(openRegion(&r)) }

// Attach returns a region of memory that the application owns: a Go slice, or one of
// an mmap. With no shape it has one dimension. The memory must stay valid until
// [Runtime.Detach] or Close, and be writable if anything is copied to it. A copy that
// finds it unmapped, protected or past the end of its file fails with [ErrInvalid].
//
// Other ranks cannot map attached memory, so their copies need this rank to be running,
// and a copy to attached memory is slower than one to a region from Alloc.
func Attach[T any](rt *Runtime, memory []T, shape ...int) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	if len(shape) == 0 {
		shape = []int{len(memory)}
	}
	return hideRegion(rt.engine.Attach(bytesOf(memory), element, shape))
}

// Detach ends a region that Attach or [AttachGPU] returned on this rank, and returns once nothing
// touches its memory. A copy that is using it finishes or fails; later ones fail.
//
// If ctx ends first, or Detach returns a verdict, the memory must stay valid, and Detach may be called again. A verdict
// means that a rank has been removed from the job but may be alive, and its NIC or GPU can still reach the memory.
func (rt *Runtime) Detach(ctx context.Context, r dma.Region) error {
	return rt.engine.Detach(ctx, openRegion(&r))
}

// Field returns one field of each element of a region whose elements are the struct
// T. The result has the same shape and shares r's memory. It works on any rank's
// region.
func Field[T any](r dma.Region, name string) (dma.Region, error) {
	t := reflect.TypeFor[T]()
	if err := checkElement(t); err != nil {
		return dma.Region{}, err
	}
	if t.Kind() != reflect.Struct || int(t.Size()) != r.ElementBytes() {
		return dma.Region{}, fault.New(fault.Invalid, "%v is not a struct of the size of the elements of %v; use the type that it was allocated with", t, r)
	}
	if err := openRegion(&r).CheckType(arith.ElementOf(t)); err != nil {
		return dma.Region{}, err
	}
	field, found := t.FieldByName(name)
	if !found || field.Type.Size() == 0 {
		return dma.Region{}, fault.New(fault.Invalid, "%v has no field %q with a size; name one of its fields", t, name)
	}
	// A promoted field lies within those that embed it.
	offset := uintptr(0)
	for depth := range field.Index {
		offset += t.FieldByIndex(field.Index[:depth+1]).Offset
	}
	return hideRegion(openRegion(&r).Field(int64(offset), arith.ElementOf(field.Type)), nil)
}

// Reinterpret returns a view of r whose elements are the same bytes, taken as the type T,
// which must have their size. Nothing is converted: the float64 1 reads as the uint64
// 0x3ff0000000000000. It works on any rank's region.
func Reinterpret[T any](r dma.Region) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	if err := openRegion(&r).CheckUsable(); err != nil {
		return dma.Region{}, err.In("Reinterpret")
	}
	if int(element.Bytes) != r.ElementBytes() {
		return dma.Region{}, fault.New(fault.Invalid, "cannot reinterpret %v as %v, which has %d B; use a type of the size of its elements",
			r, reflect.TypeFor[T](), element.Bytes)
	}
	return hideRegion(openRegion(&r).Field(0, element), nil)
}

// View returns any array of T that lies between the first and the last byte of r, and starts offsetBytes after the
// first. So it can reshape a region or step through it. Nil strides mean row-major order. Otherwise they are in bytes,
// and each must step over all that the smaller ones reach. It works on any rank's region.
func View[T any](r dma.Region, offsetBytes int, shape, strides []int) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	view, invalid := openRegion(&r).View(int64(offsetBytes), element, shape, strides)
	if invalid != nil {
		return dma.Region{}, invalid.In("View")
	}
	return hideRegion(view, nil)
}

// Slice returns the elements of a contiguous region in this rank's host memory,
// in row-major order. The slice is that memory itself, and must not be used after
// Free or Close. T must be the type of the region's elements, or byte; see [Reinterpret].
func Slice[T any](rt *Runtime, r dma.Region) ([]T, error) {
	element, err := elementOf[T]()
	if err != nil {
		return nil, err
	}
	bytes, err := rt.engine.Bytes(openRegion(&r))
	if err != nil {
		return nil, err
	}
	if t := reflect.TypeFor[T](); t.Kind() != reflect.Uint8 {
		if err := openRegion(&r).CheckType(element); err != nil {
			return nil, err.In("a slice of " + t.String())
		}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(element.Bytes)), nil
}

func elementOf[T any]() (arith.Element, error) {
	t := reflect.TypeFor[T]()
	if err := checkElement(t); err != nil {
		return arith.Element{}, err
	}
	return arith.ElementOf(t), nil
}

func checkElement(t reflect.Type) *fault.Error {
	switch {
	case !codec.Flat(t):
		return fault.New(fault.Invalid, "%v holds pointers, which mean nothing in another memory; use numbers, and arrays and structs of them", t)
	case t.Size() == 0:
		return fault.New(fault.Invalid, "%v has no size; use an element type of at least one byte", t)
	}
	return nil
}
