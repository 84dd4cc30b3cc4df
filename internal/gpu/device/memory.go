package device

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// freeWaitTime is how long an allocation waits for pending frees when the GPU is out of memory.
const freeWaitTime = 2 * time.Second

// serials numbers the allocations of the process. An address cannot identify one, because addresses are reused.
var serials atomic.Uint64

// An allocation is one range of device memory from the driver.
type allocation struct {
	Export
	// exportErr is why the allocation has no IPC handle.
	exportErr error
	// adopted is set if the application owns the allocation. slab is set if it is divided into small blocks.
	adopted bool
	slab    *slab
	blocks  int
}

// A Block is device memory that one region uses.
type Block struct {
	Pointer    gpu.Pointer
	allocation *allocation
}

// memory is the memory that a device holds. The device's mutex guards it.
type memory struct {
	owned map[*allocation]struct{}
	// adopted holds, by address, the application's allocations in which a block is attached.
	adopted map[gpu.Pointer]*allocation
	slabs   slabs
	pins    map[gpu.Pointer]struct{}
	// imports counts how many times each imported allocation is open.
	imports map[gpu.Pointer]int

	// pendingFrees counts the allocations that are being freed. freed is closed and replaced whenever such a free
	// ends.
	pendingFrees int
	freed        chan struct{}
	// freeSlot is a semaphore that lets one goroutine at a time block in the driver's free.
	freeSlot chan struct{}
}

func newMemory() memory {
	return memory{
		owned: map[*allocation]struct{}{}, adopted: map[gpu.Pointer]*allocation{}, pins: map[gpu.Pointer]struct{}{}, imports: map[gpu.Pointer]int{},
		freed: make(chan struct{}), freeSlot: make(chan struct{}, 1),
	}
}

// Alloc returns device memory that is filled with zeros. If the GPU has no room, the
// error wraps [ErrOutOfMemory].
func (d *Device) Alloc(bytes int64) (Block, error) {
	if bytes <= 0 {
		return Block{}, fmt.Errorf("gpu%d: cannot allocate %d bytes: the size must be positive", d.ordinal, bytes)
	}
	b, err := d.allocBlock(bytes)
	for deadline := time.Now().Add(freeWaitTime); errors.Is(err, ErrOutOfMemory); {
		// Try once more even if makeRoom fails, because a free may have ended since the last attempt.
		more := d.makeRoom(deadline)
		b, err = d.allocBlock(bytes)
		if !more {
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

func (d *Device) allocBlock(bytes int64) (Block, error) {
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
	if err := d.call(func() error { return d.allocFromDriver(a, size, bytes) }); err != nil {
		return Block{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !small {
		a.blocks = 1
		return Block{Pointer: a.Base, allocation: a}, nil
	}
	d.memory.slabs.add(a, class)
	b, _ := d.memory.slabs.take(class)
	return b, nil
}

func (d *Device) allocFromDriver(a *allocation, size, asked int64) error {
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

// makeRoom starts to free the empty slabs, and reports whether any pending free has ended before the deadline.
func (d *Device) makeRoom(deadline time.Time) bool {
	d.mu.Lock()
	for _, a := range d.memory.slabs.dropEmpty() {
		d.startFree(a, nil)
	}
	pending, freed := d.memory.pendingFrees, d.memory.freed
	d.mu.Unlock()
	if pending == 0 {
		return false
	}
	select {
	case <-freed:
		return true
	case <-time.After(time.Until(deadline)):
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
			return Block{}, withOrdinal(d.ordinal, fmt.Errorf("%w: %#x is memory that Sluice has allocated", ErrBadPointer, uint64(p)))
		}
	}
	if known := d.memory.adopted[a.Base]; known != nil {
		a = known
	}
	d.memory.adopted[a.Base] = a
	a.blocks++
	return Block{Pointer: p, allocation: a}, nil
}

// Free releases a block that no batch uses any more. It never blocks, and Close returns any failure. It calls done (if
// not nil) at once, or, if the whole allocation is released, once no other process has that open.
func (d *Device) Free(b Block, done func()) {
	d.mu.Lock()
	a := b.allocation
	a.blocks--
	last := a.blocks == 0
	if a.slab != nil {
		last = d.memory.slabs.put(b)
	}
	started := last && d.startFree(a, done)
	d.mu.Unlock()
	if !started && done != nil {
		done()
	}
}

// startFree starts to release an allocation, and then calls done. If the device is closing, it reports false and
// leaves the allocation to Close. The caller must hold d.mu.
func (d *Device) startFree(a *allocation, done func()) bool {
	m := &d.memory
	if a.adopted {
		delete(m.adopted, a.Base)
	}
	if isClosed(d.closing) {
		return false
	}
	m.pendingFrees++
	d.contextUsers.Go(func() {
		if d.options.Unshare != nil {
			d.options.Unshare(a.Serial, d.closing)
		}
		freed := !a.adopted && d.whenNoStreamIsHeld(func() error { return d.cuda.Free(a.Base) })
		d.mu.Lock()
		m.pendingFrees--
		if freed {
			delete(m.owned, a)
		}
		close(m.freed)
		m.freed = make(chan struct{})
		d.mu.Unlock()
		if done != nil {
			done()
		}
	})
	return true
}

// whenNoStreamIsHeld runs f, a driver call that waits for every stream and may block other calls meanwhile. To
// avoid a deadlock, it first waits until no stream is held. It reports false, without running f, if the device is
// closing.
func (d *Device) whenNoStreamIsHeld(f func() error) bool {
	d.memory.freeSlot <- struct{}{}
	defer func() { <-d.memory.freeSlot }()
	if !d.awaitOpenGates() {
		return false
	}
	d.deferError(d.inContext(f))
	return true
}

// releaseMemory releases all remaining memory. The worker calls it when nothing else uses the context.
func (d *Device) releaseMemory() {
	for base, times := range d.memory.imports {
		for range times {
			d.deferError(d.cuda.CloseIPCHandle(base))
		}
	}
	for a := range d.memory.owned {
		d.deferError(d.cuda.Free(a.Base))
	}
	for p := range d.memory.pins {
		d.deferError(d.cuda.PageUnlock(p))
	}
}

// PageLock page-locks host, so that transfers to and from it overlap with other work. The memory must be outside the Go
// heap, and must stay mapped until PageUnlock or Close.
//
// A pin applies to every GPU of the process, and the driver refuses to pin the same bytes twice. So pin through
// one device, and close that device last.
func (d *Device) PageLock(host []byte) error {
	if len(host) == 0 {
		return nil
	}
	return d.call(func() error { return d.pin(host, false) })
}

func (d *Device) pin(host []byte, mapped bool) error {
	if err := d.cuda.PageLock(gpu.HostPointer(host), int64(len(host)), mapped); err != nil {
		return fmt.Errorf("pinning %d bytes of host memory: %w", len(host), err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.memory.pins[gpu.HostPointer(host)] = struct{}{}
	return nil
}

// PageUnlock undoes PageLock, and then calls done. It never blocks. If the device closes first, Close unpins the memory
// instead, and done is not called.
func (d *Device) PageUnlock(host []byte, done func()) {
	if d.retain() != nil {
		return
	}
	go func() {
		defer d.contextUsers.Done()
		p := gpu.HostPointer(host)
		if d.whenNoStreamIsHeld(func() error { return d.cuda.PageUnlock(p) }) {
			d.mu.Lock()
			delete(d.memory.pins, p)
			d.mu.Unlock()
			done()
		}
	}()
}
