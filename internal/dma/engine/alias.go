package engine

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
)

// In C and Python, any number of arrays may show the same memory, and an operation may get any of them. Such memory has
// several handles, called aliases. The engine compares handles to find overlap, so callers must Unalias first.

// AttachAlias returns a strided region of memory that the application owns, and that other regions may show too. On a
// GPU, first is a device address. Nil strides mean row-major order.
func (e *Engine) AttachAlias(m region.Place, first uintptr, element arith.Element, shape, strides []int) (region.Region, *fault.Error) {
	r, span, err := region.Strided(m, element, shape, strides)
	switch {
	case err != nil:
	case span > 0 && first == 0:
		err = fault.New(fault.Invalid, "the address is null, but the shape %v is not empty", shape)
	case span > maxAddress || uint64(first) > uint64(maxAddress-span):
		err = fault.New(fault.Invalid, "%d B from %#x reach beyond all addresses; check the shape and the strides", span, first)
	case m.OnHost():
		err = e.withOwn(m, "attach", func() (err *fault.Error) {
			r.Handle, err = e.Space.AttachAlias(unsafe.Slice(*(**byte)(unsafe.Pointer(&first)), span))
			return err
		})
	default:
		err = e.withGPU(m, "attach", func(g *mem.GPU) (err *fault.Error) {
			r.Handle, err = e.Space.AttachDeviceAlias(g, gpu.Pointer(first), span)
			return err
		})
	}
	return r, err
}

// maxAddress is above every address of a process, and leaves room to subtract two of them.
const maxAddress = 1 << 62

// A location is where the allocation of one of this rank's regions lies, in host or device addresses.
type location struct{ base, bytes int64 }

func (e *Engine) locationOf(r *region.Region) (location, *fault.Error) {
	var at location
	if err := e.CheckHandle(r); err != nil {
		return at, err
	}
	var end datapath.End
	end.Fold(r)
	err := e.withOwn(r.Place, "address", func() *fault.Error {
		var ref mem.Ref
		if err := e.Pin(&ref, &end); err != nil {
			return err
		}
		at = location{base: int64(uintptr(unsafe.Pointer(unsafe.SliceData(ref.Host)))), bytes: ref.Bytes}
		if !r.Place.OnHost() {
			at.base = int64(ref.Pointer())
		}
		ref.Release()
		return nil
	})
	return at, err
}

// Address returns the host or device address of the first element of one of this rank's regions, or 0 if it is empty.
func (e *Engine) Address(r *region.Region) (uintptr, *fault.Error) {
	at, err := e.locationOf(r)
	if err != nil || r.Span() == 0 {
		return 0, err
	}
	return uintptr(at.base + r.Offset), nil
}

// Unalias gives two regions of one operation the same handle if they share a byte, so that the operation's own checks
// see that. It fails if neither's allocation holds both. It leaves a bad region for those checks to refuse.
func (e *Engine) Unalias(a, b *region.Region) *fault.Error {
	if a.Place != b.Place || a.Rank() != e.Rank || a.Handle == b.Handle || !a.Handle.Attached() && !b.Handle.Attached() {
		return nil
	}
	atA, errA := e.locationOf(a)
	atB, errB := e.locationOf(b)
	distance := atB.base + b.Offset - (atA.base + a.Offset)
	switch {
	case errA != nil || errB != nil || !a.OverlapsAt(b, distance):
	case atA.holds(a.Offset+distance, b.Span()):
		b.Handle, b.Offset = a.Handle, a.Offset+distance
	case atB.holds(b.Offset-distance, a.Span()):
		a.Handle, a.Offset = b.Handle, b.Offset-distance
	default:
		return errAliased(a.Place)
	}
	return nil
}

// UnaliasFields fails if one field's destination shares a byte with any other region of a copy that has another handle.
// The copy's own checks cover those with the same handle.
func (e *Engine) UnaliasFields(dsts, srcs []region.Region) *fault.Error {
	all := slices.Concat(dsts, srcs)
	if !slices.ContainsFunc(all, func(r region.Region) bool { return r.Rank() == e.Rank && r.Handle.Attached() }) {
		return nil
	}
	// An address stays 0 for a region of another rank, and for one that those checks will refuse.
	addresses := make([]uintptr, len(all))
	for i := range all {
		if all[i].Rank() == e.Rank {
			addresses[i], _ = e.Address(&all[i])
		}
	}
	for i := range dsts {
		for j := i + 1; j < len(all); j++ {
			a, b := &all[i], &all[j]
			if addresses[i] != 0 && addresses[j] != 0 && a.Place == b.Place && a.Handle != b.Handle && a.OverlapsAt(b, int64(addresses[j]-addresses[i])) {
				return errAliased(a.Place)
			}
		}
	}
	return nil
}

func errAliased(m region.Place) *fault.Error {
	return fault.New(fault.Invalid, "two of its regions overlap in the memory of %v, and one of them is written; copy through a third region", m)
}

func (l location) holds(offset, bytes int64) bool { return offset >= 0 && bytes <= l.bytes-offset }
