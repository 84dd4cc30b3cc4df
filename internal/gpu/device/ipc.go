package device

import (
	"errors"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// An Export is what another process needs to open one of the driver's allocations.
type Export struct {
	// Process tells apart the drivers on a machine, and Serial the allocations of one.
	Process, Serial uint64
	// Base and Bytes are where it lies for its owner.
	Base  gpu.Pointer
	Bytes int64
	// Handle is the driver's.
	Handle [64]byte
}

func (d *Device) process() uint64 { return processSalt ^ uint64(d.cuda.Identity()) }

// export takes the handle at once: a copy that needs it later may make no driver call.
func (d *Device) export(a *allocation, base gpu.Pointer, bytes int64) {
	a.Export = Export{Process: d.process(), Serial: serials.Add(1), Base: base, Bytes: bytes}
	a.Handle, a.unshareable = d.cuda.GetIPCHandle(base)
}

// Export describes the allocation that holds the block, or says why it cannot be shared.
func (b Block) Export() (*Export, error) { return &b.within.Export, b.within.unshareable }

// ExportAgain makes another attempt at the handle of an allocation for which Export gave an
// error. The caller must keep the allocation from being freed meanwhile.
func (d *Device) ExportAgain(e Export) (Export, error) {
	if err := d.call(func() (err error) {
		e.Handle, err = d.cuda.GetIPCHandle(e.Base)
		return err
	}); err != nil {
		return Export{}, err
	}
	return e, nil
}

// Import returns where an allocation of another rank lies for this GPU.
func (d *Device) Import(e Export) (gpu.Pointer, error) {
	// A process cannot open its own handle, and has no need to.
	if e.Process == d.process() {
		return e.Base, nil
	}
	var base gpu.Pointer
	if err := d.call(func() (err error) {
		if base, err = d.cuda.OpenIPCHandle(e.Handle); err == nil {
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
	if e.Process == d.process() || d.admit() != nil {
		return
	}
	defer d.helpers.Done()
	if d.whenUngated(func() error { return d.cuda.CloseIPCHandle(base) }) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.memory.imports[base]--; d.memory.imports[base] == 0 {
			delete(d.memory.imports, base)
		}
	}
}

var errNoPeerAccess = errors.New("the driver offers no peer access between them")

// Reach lets this GPU access another's memory directly. Without that, the driver
// passes copies between them through the host.
func (d *Device) Reach(peer *Device) error {
	return d.call(func() error {
		if err := peer.admit(); err != nil {
			return err
		}
		defer peer.helpers.Done()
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

// ReachAgain is Reach for GPUs that carry copies. The driver may wait for their streams while it
// maps the peer's memory, so this first waits until none of those is waiting for us.
func (d *Device) ReachAgain(peer *Device) error {
	for d.holdsStreams() || peer.holdsStreams() {
		if !d.awaitOpenGates() || !peer.awaitOpenGates() {
			return errClosed
		}
	}
	return d.Reach(peer)
}
