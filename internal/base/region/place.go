package region

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/watchdog"
)

// Host is the GPU number of host memory.
const Host = -1

// A Place is one memory of the job: one of a rank's GPUs, or its host memory.
type Place struct{ Rank, GPU int32 }

// OnHost reports whether the place is host memory.
func (p Place) OnHost() bool { return p.GPU == Host }

// String gives "rank 0 host" or "rank 7 gpu0".
func (p Place) String() string { return watchdog.Place{Rank: int(p.Rank), GPU: int(p.GPU)}.String() }

// ErrZero is the error for the zero Handle.
var ErrZero = fault.New(fault.Handle, "the region is the zero Region; use one that Alloc returned, here or on another rank")

// A Handle identifies one allocation of a rank. It is never reused for another.
type Handle struct {
	Incarnation uint32
	Slot        uint32
	// Generation is never 0.
	Generation uint32
}

// AttachedBit is set in Handle.Slot for attached or page-locked memory. Such a Slot is not an index into the rank's
// shared table of allocations.
const AttachedBit = 1 << 31

// Attached reports whether h refers to attached or page-locked memory, which other ranks cannot map.
func (h Handle) Attached() bool { return h.Slot&AttachedBit != 0 }
