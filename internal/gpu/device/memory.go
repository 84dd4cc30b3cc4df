package device

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// retireTime is how long an allocation that finds no room waits for memory that is on
// its way back to the driver.
const retireTime = 2 * time.Second

// serials numbers the allocations of the process. Addresses are reused, so they cannot.
var serials atomic.Uint64

// An allocation is one of the driver's.
type allocation struct {
	Export
	// unshareable says why it has no IPC handle.
	unshareable error
	// adopted is set if it is the application's, and slab if it holds small blocks.
	adopted bool
	slab    *slab
	blocks  int
}

// A Block is device memory that one region uses.
type Block struct {
	Pointer gpu.Pointer
	within  *allocation
}

// memory is what a device holds. Its mutex guards it.
type memory struct {
	owned map[*allocation]struct{}
	// adopted holds, by address, the allocations that an attached block keeps alive.
	adopted map[gpu.Pointer]*allocation
	slabs   slabs
	pins    map[gpu.Pointer]struct{}
	// imports counts the times that each is open.
	imports map[gpu.Pointer]int

	// retiring counts the allocations on their way back. retired is closed, and
	// replaced, when one has arrived.
	retiring int
	retired  chan struct{}
	// freeing lets one goroutine at a time wait in the driver.
	freeing chan struct{}
}

func newMemory() memory {
	return memory{
		owned: map[*allocation]struct{}{}, adopted: map[gpu.Pointer]*allocation{}, pins: map[gpu.Pointer]struct{}{}, imports: map[gpu.Pointer]int{},
		retired: make(chan struct{}), freeing: make(chan struct{}, 1),
	}
}

// Alloc returns device memory that is filled with zeros. If the GPU has no room, the
// error wraps [wiring.ErrOutOfMemory].
func (d *Device) Alloc(bytes int64) (Block, error) {
	if bytes <= 0 {
		return Block{}, fmt.Errorf("gpu%d: cannot allocate %d bytes: the size must be positive", d.ordinal, bytes)
	}
	b, err := d.take(bytes)
	for deadline := time.Now().Add(retireTime); errors.Is(err, ErrOutOfMemory); {
		// What was given back since the attempt may be enough, so there is one more.
		more := d.makeRoom(deadline)
		if b, err = d.take(bytes); !more {
			break
		}
	}
	if err != nil {
		return Block{}, err
	}
	cleared := make(chan error, 1)
	d.Submit(&Batch{
		Transfers: []Transfer{{Kind: Fill, Unit: 1, Dst: b.Pointer, Width: bytes, Rows: 1}},
		Done: func(err error) {
			if err != nil {
				d.Free(b, nil)
			}
			cleared <- err
		},
	})
	if err := d.await(cleared); err != nil {
		return Block{}, err
	}
	return b, nil
}

func (d *Device) take(bytes int64) (Block, error) {
	class, small := classOf(bytes)
	size := bytes
	if small {
		d.mu.Lock()
		b, found := d.memory.slabs.take(class)
		d.mu.Unlock()
		if found {
			return b, nil
		}
		size = slabBytes
	}
	a := new(allocation)
	if err := d.call(func() error { return d.allocate(a, size, bytes) }); err != nil {
		return Block{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !small {
		a.blocks = 1
		return Block{Pointer: a.Base, within: a}, nil
	}
	d.memory.slabs.add(a, class)
	b, _ := d.memory.slabs.take(class)
	return b, nil
}

func (d *Device) allocate(a *allocation, size, asked int64) error {
	base, err := d.cuda.Alloc(size)
	if cuda.CodeOf(err) == cuda.CodeOutOfMemory {
		free, total, infoErr := d.cuda.MemoryInfo()
		if infoErr != nil {
			return fmt.Errorf("%w: asked for %d bytes: %w; %w", ErrOutOfMemory, asked, err, infoErr)
		}
		return fmt.Errorf("%w: asked for %d bytes with %d of %d free: %w", ErrOutOfMemory, asked, free, total, err)
	}
	if err != nil {
		return fmt.Errorf("allocating %d bytes: %w", asked, err)
	}
	d.export(a, base, size)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.memory.owned[a] = struct{}{}
	return nil
}

// makeRoom gives back the empty slabs, and reports whether any memory has gone back to
// the driver in time.
func (d *Device) makeRoom(deadline time.Time) bool {
	d.mu.Lock()
	for _, a := range d.memory.slabs.dropEmpty() {
		d.retire(a, nil)
	}
	retiring, retired := d.memory.retiring, d.memory.retired
	d.mu.Unlock()
	if retiring == 0 {
		return false
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-retired:
		return true
	case <-timer.C:
		return false
	}
}

// Adopt returns a block of the application's own memory on this GPU.
func (d *Device) Adopt(p gpu.Pointer, bytes int64) (Block, error) {
	a := &allocation{adopted: true}
	err := d.call(func() error {
		ordinal, base, size, err := d.cuda.Locate(p)
		switch {
		case cuda.IsSticky(err):
			return err
		case err != nil:
			return fmt.Errorf("%w: CUDA knows no allocation at %#x: %w", ErrBadPointer, uint64(p), err)
		case ordinal < 0:
			return fmt.Errorf("%w: %#x is host memory", ErrBadPointer, uint64(p))
		case ordinal != d.ordinal:
			return fmt.Errorf("%w: %#x is memory of gpu%d", ErrBadPointer, uint64(p), ordinal)
		case bytes > size-int64(p-base):
			return fmt.Errorf("%w: its allocation has %d bytes from %#x on, not %d", ErrBadPointer, size-int64(p-base), uint64(p), bytes)
		}
		d.export(a, base, size)
		return nil
	})
	if err != nil {
		return Block{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for owned := range d.memory.owned {
		if owned.Base == a.Base {
			return Block{}, onDevice(d.ordinal, fmt.Errorf("%w: %#x is memory that Sluice has allocated", ErrBadPointer, uint64(p)))
		}
	}
	if known := d.memory.adopted[a.Base]; known != nil {
		a = known
	}
	d.memory.adopted[a.Base] = a
	a.blocks++
	return Block{Pointer: p, within: a}, nil
}

// Free ends a block that no batch uses any more. It never blocks, and leaves a failure
// for Close to return. It calls done, unless that is nil, once no other process has the
// memory open on this block's account.
func (d *Device) Free(b Block, done func()) {
	d.mu.Lock()
	a := b.within
	a.blocks--
	last := a.blocks == 0
	if a.slab != nil {
		last = d.memory.slabs.give(b)
	}
	if last && d.retire(a, done) {
		done = nil
	}
	d.mu.Unlock()
	if done != nil {
		done()
	}
}

// retire starts to give an allocation back, unless Close will. It needs the mutex.
func (d *Device) retire(a *allocation, done func()) bool {
	m := &d.memory
	if a.adopted {
		delete(m.adopted, a.Base)
	}
	if isClosed(d.closing) {
		return false
	}
	m.retiring++
	d.helpers.Go(func() {
		if d.options.Unshare != nil {
			d.options.Unshare(a.Serial, d.closing)
		}
		freed := !a.adopted && d.whenUngated(func() error { return d.cuda.Free(a.Base) })
		d.mu.Lock()
		if m.retiring--; freed {
			delete(m.owned, a)
		}
		close(m.retired)
		m.retired = make(chan struct{})
		d.mu.Unlock()
		if done != nil {
			done()
		}
	})
	return true
}

// whenUngated makes a call in which the driver waits for every stream, and may hold up
// other calls meanwhile. So it first waits until no stream is waiting for us. It
// reports false if Close came first.
func (d *Device) whenUngated(f func() error) bool {
	d.memory.freeing <- struct{}{}
	defer func() { <-d.memory.freeing }()
	if !d.awaitOpenGates() {
		return false
	}
	d.keep(d.inContext(f))
	return true
}

// releaseMemory runs last, on the device's goroutine.
func (d *Device) releaseMemory() {
	for base, times := range d.memory.imports {
		for range times {
			d.keep(d.cuda.CloseIPCHandle(base))
		}
	}
	for a := range d.memory.owned {
		d.keep(d.cuda.Free(a.Base))
	}
	for p := range d.memory.pins {
		d.keep(d.cuda.Unpin(p))
	}
}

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
