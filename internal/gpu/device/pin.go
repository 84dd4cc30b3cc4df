package device

import (
	"fmt"

	"github.com/sluice/sluice/gpu"
)

// Pin page-locks host, so that transfers to and from it overlap with other work. The
// memory must lie outside the Go heap, and stay mapped until Unpin or Close.
//
// The pin holds for every GPU of the process, and the driver refuses a second
// one on the same bytes: pin through one device, and close that device last.
func (d *Device) Pin(host []byte) error {
	if len(host) == 0 {
		return nil
	}
	return d.call(func() error { return d.pin(host, false) })
}

func (d *Device) pin(host []byte, mapped bool) error {
	if err := d.cuda.Pin(gpu.HostPointer(host), int64(len(host)), mapped); err != nil {
		return fmt.Errorf("pinning %d bytes of host memory: %w", len(host), err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.memory.pins[gpu.HostPointer(host)] = struct{}{}
	return nil
}

// Unpin undoes Pin, and then calls done. It never blocks. If Close comes first, that
// unpins the memory instead, and done is not called.
func (d *Device) Unpin(host []byte, done func()) {
	if d.admit() != nil {
		return
	}
	go func() {
		defer d.helpers.Done()
		if p := gpu.HostPointer(host); d.whenUngated(func() error { return d.cuda.Unpin(p) }) {
			d.mu.Lock()
			delete(d.memory.pins, p)
			d.mu.Unlock()
			done()
		}
	}()
}
