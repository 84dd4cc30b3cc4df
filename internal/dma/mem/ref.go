package mem

import (
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A Ref pins an allocation: its addresses stay valid until Release. (This is not CUDA's page-locking.) Free still
// succeeds meanwhile, so Release reports whether the allocation was freed while it was pinned.
type Ref struct {
	// Bytes is the size of the allocation.
	Bytes int64
	// Host is the memory of a host allocation.
	Host []byte

	// An allocation in a rank's file has key, view and pin. Any other has block.
	key   key
	view  *fileView
	pin   pin
	block *block
}

// Held reports whether the Ref has yet to be released.
func (r *Ref) Held() bool { return r.view != nil || r.block != nil }

// MayFault reports whether the Ref is to host memory that the application owns, and may have unmapped or protected.
func (r *Ref) MayFault() bool { return r.block != nil && r.block.device == nil && r.block.attached() }

// Device returns the GPU that holds the allocation, or nil.
func (r *Ref) Device() *device.Device {
	if r.block == nil {
		return nil
	}
	return r.block.device
}

// Pointer returns the address at which a GPU sees the allocation, which must not be empty.
func (r *Ref) Pointer() gpu.Pointer {
	if r.Device() != nil {
		return r.block.onDevice.Pointer
	}
	return gpu.HostPointer(r.Host)
}

// Export describes, for CUDA IPC, the driver's allocation that contains this one, which must not be empty.
func (r *Ref) Export() (*device.Export, error) { return r.block.onDevice.Export() }

// Clone returns another Ref to a GPU allocation. The two are released separately.
func (r *Ref) Clone() Ref {
	r.block.users.Add(1)
	return *r
}

// Intact reports what Release would, without ending the Ref.
func (r *Ref) Intact() bool { return r.view == nil || r.view.table.live(r.key) }

// Release ends the Ref, and reports whether the allocation's bytes stayed intact while it was held. It does nothing to
// a Ref that is not held, and it leaves slow work to other goroutines.
func (r *Ref) Release() (intact bool) {
	intact = true
	switch {
	case r.view != nil:
		intact = r.view.table.live(r.key)
		r.view.unpin(r.pin)
		if !intact || r.view.restricted(dropped) {
			r.view.wakeSweeper()
		}
	case r.block != nil:
		r.block.unpin()
	default:
		return true
	}
	r.Host, r.view, r.block = nil, nil, nil
	return intact
}
