package mem

import (
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A Ref keeps an allocation's addresses valid until Release. It does not keep
// Free from succeeding, so ask Release whether the access counted.
type Ref struct {
	// Bytes is the size of the allocation.
	Bytes int64
	// Host is the memory of a host allocation.
	Host []byte

	key      key
	view     *fileView
	pin      pin
	device   *deviceBlock
	attached *attachment
}

// Held reports whether the Ref has yet to be released.
func (r *Ref) Held() bool { return r.view != nil || r.device != nil || r.attached != nil }

// Device returns the GPU that holds the allocation, or nil.
func (r *Ref) Device() *device.Device {
	if r.device == nil {
		return nil
	}
	return r.device.gpu.device
}

// Pointer returns the address of an allocation that is not empty, as a GPU sees it.
func (r *Ref) Pointer() gpu.Pointer {
	if r.device != nil {
		return r.device.Pointer
	}
	return gpu.HostPointer(r.Host)
}

// Export describes the driver's allocation around a GPU's that is not empty, or says why
// it cannot be shared.
func (r *Ref) Export() (*device.Export, error) { return r.device.Export() }

// Clone returns another Ref to a GPU allocation, to be released on its own.
func (r *Ref) Clone() Ref {
	r.device.users.Add(1)
	return *r
}

// Release ends the Ref, and reports whether the allocation's bytes were there
// throughout. It does nothing to a zero Ref, and leaves slow work to other goroutines.
func (r *Ref) Release() (intact bool) {
	intact = true
	switch {
	case r.view != nil:
		intact = r.view.table.live(r.key)
		r.view.unpin(r.pin)
		if !intact || r.view.restricted(dropped) {
			r.view.wakeSweeper()
		}
	case r.device != nil:
		r.device.unpin()
	case r.attached != nil:
		r.attached.unpin()
	default:
		return true
	}
	r.Host, r.view, r.device, r.attached = nil, nil, nil, nil
	return intact
}
