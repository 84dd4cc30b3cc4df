package mem

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A block is memory outside the rank's file: a GPU's memory, page-locked host memory, or memory that the application
// has attached. Only its own rank can address it. It is reference-counted, because its bytes are reused once it is
// released.
type block struct {
	// host is set for host memory. A Ref keeps it alive, and Go's heap does not move, so a driver may keep its address.
	host []byte
	// device and onDevice are set for a GPU's memory.
	device   *device.Device
	onDevice device.Block

	addresses extent
	listedIn  extentSet
	// users counts the pins, plus one until Free or Detach. The last user calls release, which must not block.
	users   atomic.Int64
	release func()

	// An allocated block has the budget that it counts against. An attached one has unused, which release closes.
	budget   *budget
	unused   chan struct{}
	detached bool
}

func (b *block) attached() bool { return b.unused != nil }

func (b *block) unpin() {
	if b.users.Add(-1) == 0 {
		b.release()
	}
}

// addressSets records the addresses of blocks. The two kinds are kept apart because they can overlap: an application
// may unmap memory that it has not detached, and an allocation may then get the same addresses.
type addressSets struct{ allocated, attached extentSet }

func newAddressSets() addressSets { return addressSets{newExtentSet(), newExtentSet()} }

func (a addressSets) overlaps(e extent) bool {
	return a.allocated.overlaps(e) || a.attached.overlaps(e)
}

var (
	errTaken          = fault.New(fault.Invalid, "part of the memory belongs to a region already; take a Sub of that region, or Detach it first")
	errPartial        = fault.New(fault.Invalid, "the region is only part of an allocation; free the region that Alloc returned")
	errPartlyAttached = fault.New(fault.Invalid, "the region is only part of what was attached; detach the region that Attach returned")
)

// Detached returns the error for a handle to memory that has been detached.
func Detached(rank int) *fault.Error {
	return fault.New(fault.Handle, "rank %d has detached the region, or freed it if it was pinned; do so only after the copies that use it have completed", rank)
}

// Attach returns a handle to host memory that the application owns. It refuses memory that has a handle already,
// because a copy between two handles is not checked for overlap.
func (s *Space) Attach(memory []byte) (region.Handle, *fault.Error) {
	b := attachedBlock(memory)
	b.listedIn = s.onHost.attached
	inFile := s.host.overlaps(b.addresses)
	s.mu.Lock()
	defer s.mu.Unlock()
	if inFile || s.onHost.overlaps(b.addresses) {
		return region.Handle{}, errTaken
	}
	return s.addWithAttachedBit(b)
}

// AttachAlias is like Attach, but other handles may refer to the same memory.
func (s *Space) AttachAlias(memory []byte) (region.Handle, *fault.Error) {
	b := attachedBlock(memory)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addWithAttachedBit(b)
}

func attachedBlock(memory []byte) *block {
	b := &block{host: memory, addresses: addressesOf(memory), unused: make(chan struct{})}
	b.release = func() { close(b.unused) }
	return b
}

// addWithAttachedBit adds a block under a new handle, marked so that peers do not map it. The caller must hold s.mu.
func (s *Space) addWithAttachedBit(b *block) (region.Handle, *fault.Error) {
	k, err := s.keys.take()
	if err != nil {
		return region.Handle{}, fault.New(fault.Memory, "attach memory on rank %d: %w", s.rank, err)
	}
	return s.addBlock(k|region.AttachedBit, b), nil
}

// addBlock, removeBlock and freeBlock need s.mu.
func (s *Space) addBlock(k key, b *block) region.Handle {
	b.users.Store(1)
	b.listedIn.add(b.addresses)
	s.blocks[k] = b
	return s.handle(k)
}

func (s *Space) removeBlock(k key, b *block) {
	delete(s.blocks, k)
	b.listedIn.remove(b.addresses)
	s.keys.retire(k &^ region.AttachedBit)
}

func (s *Space) freeBlock(k key, bytes int64) *fault.Error {
	b := s.blocks[k]
	switch {
	case b == nil:
		return Freed(s.rank)
	case b.attached():
		return fault.New(fault.Invalid, "the region was attached, not allocated; end it with Detach")
	case b.addresses.bytes != bytes:
		return errPartial
	}
	s.removeBlock(k, b)
	b.budget.used -= bytes
	b.unpin()
	return nil
}

// Detach refuses new pins of attached memory, which must have the given size. It returns a channel that is closed when
// the last pin has been released. The caller must then call FinishDetach. Until then, Detach may be called again.
func (s *Space) Detach(h region.Handle, bytes int64) (<-chan struct{}, *fault.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.blocks[keyOf(h)]
	switch {
	case !h.Attached() || b != nil && !b.attached():
		return nil, fault.New(fault.Invalid, "the region was allocated, not attached; end it with Free")
	case b == nil:
		return nil, Detached(s.rank)
	case b.addresses.bytes != bytes:
		return nil, errPartlyAttached
	case !b.detached:
		b.detached = true
		b.unpin()
	}
	return b.unused, nil
}

// FinishDetach removes a detached block that has no more pins.
func (s *Space) FinishDetach(h region.Handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.blocks[keyOf(h)]; b != nil {
		s.removeBlock(keyOf(h), b)
	}
}

func (s *Space) pinBlock(ref *Ref, k key, onGPU bool) *fault.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch b := s.blocks[k]; {
	case b != nil && !b.detached && onGPU == (b.device != nil):
		b.users.Add(1)
		ref.Bytes, ref.Host, ref.block = b.addresses.bytes, b.host, b
		return nil
	case k&region.AttachedBit != 0:
		return Detached(s.rank)
	}
	return Freed(s.rank)
}
