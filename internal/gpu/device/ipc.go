package device

import (
	"errors"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// An Export is what another process needs to open one of the driver's allocations.
type Export struct {
	// Process identifies a driver on the host, and Serial identifies an allocation of that driver.
	Process, Serial uint64
	// Base and Bytes are the allocation's address and size in the process that owns it.
	Base  gpu.Pointer
	Bytes int64
	// Handle is the CUDA IPC handle.
	Handle [64]byte
}

func (d *Device) process() uint64 { return processSalt ^ uint64(d.cuda.Identity()) }

// export gets the IPC handle of a new allocation at once, because a copy that needs the handle later starts under the
// rank's lock, where it must not call the driver.
func (d *Device) export(a *allocation, base gpu.Pointer, bytes int64) {
	a.Export = Export{Process: d.process(), Serial: serials.Add(1), Base: base, Bytes: bytes}
	a.Handle, a.exportErr = d.cuda.GetIPCHandle(base)
}

// Export describes the allocation that holds the block, or says why it cannot be shared.
func (b Block) Export() (*Export, error) { return &b.allocation.Export, b.allocation.exportErr }

// ExportAgain tries again to get the IPC handle of an allocation for which Export gave an error. The caller must
// keep the allocation from being freed meanwhile.
func (d *Device) ExportAgain(e Export) (Export, error) {
	if err := d.call(func() (err error) {
		e.Handle, err = d.cuda.GetIPCHandle(e.Base)
		return err
	}); err != nil {
		return Export{}, err
	}
	return e, nil
}

// Import opens another rank's allocation, and returns its address for this GPU.
func (d *Device) Import(e Export) (gpu.Pointer, error) {
	// A process cannot open its own handle, and has no need to.
	if e.Process == d.process() {
		return e.Base, nil
	}
	var base gpu.Pointer
	if err := d.call(func() (err error) {
		base, err = d.cuda.OpenIPCHandle(e.Handle)
		if err == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.memory.imports[base]++
		}
		return err
	}); err != nil {
		return 0, err
	}
	return base, nil
}

// Unimport undoes an Import that no batch uses any more.
func (d *Device) Unimport(e Export, base gpu.Pointer) {
	if e.Process == d.process() || d.retain() != nil {
		return
	}
	defer d.contextUsers.Done()
	if d.whenNoStreamIsHeld(func() error { return d.cuda.CloseIPCHandle(base) }) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.memory.imports[base]--
		if d.memory.imports[base] == 0 {
			delete(d.memory.imports, base)
		}
	}
}

var errNoPeerAccess = errors.New("the driver offers no peer access between them")

// EnablePeerAccess enables peer access, so that this GPU can access the peer's memory directly. Without that, the driver
// stages copies between the two through the host.
func (d *Device) EnablePeerAccess(peer *Device) error {
	return d.call(func() error {
		if err := peer.retain(); err != nil {
			return err
		}
		defer peer.contextUsers.Done()
		can, err := d.cuda.CanAccessPeer(d.info.ID, peer.info.ID)
		switch {
		case err != nil:
			return err
		case !can:
			return errNoPeerAccess
		}
		if err := d.cuda.EnablePeerAccess(peer.context); cuda.CodeOf(err) != cuda.CodePeerEnabled {
			return err
		}
		return nil
	})
}

// RetryPeerAccess is like EnablePeerAccess, for GPUs that are already in use. The driver may wait for their streams
// while it maps the peer's memory, so this first waits until neither GPU has a held stream.
func (d *Device) RetryPeerAccess(peer *Device) error {
	for d.holdsStreams() || peer.holdsStreams() {
		if !d.awaitOpenGates() || !peer.awaitOpenGates() {
			return errClosed
		}
	}
	return d.EnablePeerAccess(peer)
}
