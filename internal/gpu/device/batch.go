package device

import (
	"fmt"

	"github.com/sluice/sluice/gpu"
)

// A Kind is the direction of a [Transfer].
type Kind uint8

// The directions of a [Transfer]. DeviceToDevice may be between two GPUs of
// one process.
const (
	HostToDevice Kind = iota
	DeviceToHost
	DeviceToDevice
	// Fill sets device memory to a value, and has no source.
	Fill
)

// A Transfer copies Rows rows of Width bytes each. The source and the destination must not overlap. Host memory
// may be pinned or pageable, but the driver may block the worker while it copies pageable memory.
type Transfer struct {
	Kind Kind
	// A Fill repeats the low Unit bytes of Value. Unit is 1, 2 or 4, and the address, width and pitch must be
	// multiples of it.
	Unit     uint8
	Value    uint32
	Dst, Src gpu.Pointer
	// Rows is at least 1 unless Width is 0. A pitch is the distance in bytes from the start of one row to the
	// start of the next. The pitches are ignored if there is only one row.
	Width, Rows, DstPitch, SrcPitch int64
	// [Transfers.Append] merges transfers of equal shape into the slices of one 3-D transfer. A count of 0 also
	// means one slice.
	slices, dstSlicePitch, srcSlicePitch int64
}

func (t *Transfer) bytes() int64 { return t.Width * t.Rows * max(t.slices, 1) }

// Transfers are a list that runs in order.
type Transfers []Transfer

// Append adds t, which must have one slice, to a list of transfers between the same two allocations. Where it can,
// it makes t another slice of the last transfer, which saves a driver call.
func (list Transfers) Append(t Transfer) Transfers {
	if len(list) == 0 {
		return append(list, t)
	}
	last := &list[len(list)-1]
	slices := max(last.slices, 1)
	dstStep, srcStep := int64(t.Dst-last.Dst)/slices, int64(t.Src-last.Src)/slices
	sameShape := t.Kind == last.Kind && t.Kind != Fill && t.Width == last.Width && t.Rows == last.Rows && t.DstPitch == last.DstPitch && t.SrcPitch == last.SrcPitch
	evenlySpaced := slices == 1 || t.Dst == last.Dst+gpu.Pointer(slices*last.dstSlicePitch) && t.Src == last.Src+gpu.Pointer(slices*last.srcSlicePitch)
	if !sameShape || !evenlySpaced || min(dstStep, srcStep) < t.Width {
		return append(list, t)
	}
	last.slices, last.dstSlicePitch, last.srcSlicePitch = slices+1, dstStep, srcStep
	return list
}

func (t *Transfer) validate() error {
	switch {
	case t.Kind > Fill:
		return fmt.Errorf("invalid transfer: unknown kind %d", t.Kind)
	case t.Kind == Fill && (t.Unit != 1 && t.Unit != 2 && t.Unit != 4 || t.Width%int64(t.Unit) != 0):
		return fmt.Errorf("invalid transfer: a fill of %d bytes in units of %d", t.Width, t.Unit)
	case t.Width < 0 || t.Rows < 0 || t.Rows == 0 && t.Width > 0:
		return fmt.Errorf("invalid transfer: %d rows of %d bytes", t.Rows, t.Width)
	case t.Rows > 1 && (t.DstPitch < t.Width || t.SrcPitch < 0):
		return fmt.Errorf("invalid transfer: rows of %d bytes with destination pitch %d and source pitch %d",
			t.Width, t.DstPitch, t.SrcPitch)
	}
	return nil
}

// A Batch is a list of transfers that run in order and complete together. The kind of its first transfer selects
// its stream. The device owns the batch from [Device.Submit] until it calls Done. The caller may then change it
// and submit it again, even from within Done.
type Batch struct {
	Transfers Transfers

	// Done is called once for each Submit, when the driver can no longer access the memory of the transfers. After
	// an error, any part of them may have run. Done runs on the worker with no lock held. It may call Submit and
	// Free, but no method that waits.
	Done func(error)

	job job // Embedded by value, so that Submit allocates nothing.
	// block is the argument of the last call of Extend.
	block gpu.Pointer
}

// Extend adds transfers between one host buffer and the [Block] of GPU memory that starts at block. Small copies of
// evenly spaced parts of one block, such as tiles or pages, are merged into one driver call.
func (b *Batch) Extend(added Transfers, block gpu.Pointer) {
	if b.block == block && len(added) == 1 && added[0].slices <= 1 {
		b.Transfers = b.Transfers.Append(added[0])
	} else {
		b.Transfers = append(b.Transfers, added...)
	}
	b.block = block
}
