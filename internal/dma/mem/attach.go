package mem

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
)

// An attachment is memory of the application. Unlike an allocation it can be
// reused, so Detach must wait for every access to end.
type attachment struct {
	// memory is kept alive by whoever pins it, and Go's heap does not move, so a GPU's
	// driver may keep its address.
	memory []byte
	// users counts the pins, plus one until Detach. The last one out closes unused.
	users    atomic.Int64
	unused   chan struct{}
	detached bool
	// release is set if the memory is ours after all: see pinned.go.
	release func()
}

func (a *attachment) unpin() {
	if a.users.Add(-1) == 0 {
		close(a.unused)
		if a.release != nil {
			a.release()
		}
	}
}

// An addressSets has the addresses that regions lie at. The two kinds are kept apart because they
// can overlap: an application may give up memory that it has not detached.
type addressSets struct{ allocated, attached extentSet }

func newAddressSets() addressSets { return addressSets{newExtentSet(), newExtentSet()} }

func (b addressSets) overlaps(e extent) bool {
	return b.allocated.overlaps(e) || b.attached.overlaps(e)
}

// Attach returns a handle to memory of the application. Two handles never share a
// byte, or copies between them could not be checked for overlap.
func (s *Space) Attach(memory []byte) (region.Handle, *fault.Error) {
	addresses := addressesOf(memory)
	inFile := s.host.overlaps(addresses)
	s.mu.Lock()
	defer s.mu.Unlock()
	if inFile || s.onHost.overlaps(addresses) {
		return region.Handle{}, errTaken
	}
	return s.attach(&attachment{memory: memory}, s.onHost.attached)
}

func (s *Space) attach(a *attachment, kind extentSet) (region.Handle, *fault.Error) {
	h, err := s.attachedHandle()
	if err == nil {
		a.unused, s.attachments[keyOf(h)] = make(chan struct{}), a
		a.users.Store(1)
		kind.add(addressesOf(a.memory))
	}
	return h, err
}

func (s *Space) attachedHandle() (region.Handle, *fault.Error) {
	k, err := s.keys.take()
	if err != nil {
		return region.Handle{}, fault.New(fault.Memory, "attach memory on rank %d: %w", s.rank, err)
	}
	return s.handle(k | region.AttachedBit), nil
}

var (
	errTaken          = fault.New(fault.Invalid, "part of the memory belongs to a region already; take a Sub of that region, or Detach it first")
	errPartlyAttached = fault.New(fault.Invalid, "the region is only part of what was attached; detach the region that Attach returned")
)

// Detach refuses new pins of an attachment of the given size. The channel is closed
// once the last has been released; call Forget then. Until that, Detach may be
// called again.
func (s *Space) Detach(h region.Handle, bytes int64) (<-chan struct{}, *fault.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch a := s.attachments[keyOf(h)]; {
	case !h.Attached() || a != nil && a.release != nil:
		return nil, fault.New(fault.Invalid, "the region was allocated, not attached; end it with Free")
	case a == nil:
		return s.detachDevice(keyOf(h), bytes)
	case int64(len(a.memory)) != bytes:
		return nil, errPartlyAttached
	default:
		if !a.detached {
			a.detached = true
			a.unpin()
		}
		return a.unused, nil
	}
}

// FinishDetach ends a detached attachment that is unused.
func (s *Space) FinishDetach(h region.Handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	k := keyOf(h)
	switch a, block := s.attachments[k], s.blocks[k]; {
	case a != nil:
		delete(s.attachments, k)
		s.onHost.attached.remove(addressesOf(a.memory))
	case block != nil:
		delete(s.blocks, k)
		s.onDevices.attached.remove(block.addresses())
	default:
		return
	}
	s.keys.retire(k &^ region.AttachedBit)
}

// Detached returns the error for a handle whose attachment has ended.
func Detached(rank int) *fault.Error {
	return fault.New(fault.Handle, "rank %d has detached the region, or freed it if it was pinned; do so only after the copies that use it have completed", rank)
}

func (s *Space) pinAttached(ref *Ref, k key) *fault.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.attachments[k]
	if a == nil || a.detached {
		return Detached(s.rank)
	}
	a.users.Add(1)
	ref.Bytes, ref.Host, ref.attached = int64(len(a.memory)), a.memory, a
	return nil
}
