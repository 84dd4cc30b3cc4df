package mem

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A pinned allocation cannot lie in the rank's file, from which Free takes pages
// whoever is using them. It is a mapping of its own, attached on the application's behalf.

// AllocPinned returns zeroed host memory that a GPU has pinned. It waits for the driver.
func (s *Space) AllocPinned(device *device.Device, bytes int64) (region.Handle, *fault.Error) {
	refuse := func(err error) (region.Handle, *fault.Error) {
		return region.Handle{}, fault.New(fault.Memory, "allocate %d B of pinned memory on rank %d: %w", bytes, s.rank, err)
	}
	if err := s.takeHost(bytes); err != nil {
		return refuse(err)
	}
	mapping, err := s.mapPrivate(max(bytes, 1))
	if err != nil {
		s.returnHost(bytes)
		return refuse(err)
	}
	a := &attachment{memory: mapping[:bytes]}
	a.release = func() { device.Unpin(mapping, func() { s.unmapPinned(a) }) }
	err = device.Pin(mapping)
	s.mu.Lock()
	defer s.mu.Unlock()
	// After a failure too it stays mapped until Close, since the driver may be using it.
	s.pinned[a] = struct{}{}
	if err != nil {
		s.hostBytes.used -= bytes
		return refuse(err)
	}
	return s.attach(a, s.onHost.allocated)
}

// mapPrivate keeps within the limits on addresses and on memory.
func (s *Space) mapPrivate(bytes int64) ([]byte, error) {
	if err := s.checkRoomWithPeers(bytes); err != nil {
		s.makeRoom(err)
	}
	mapping, err := memfd.Private(bytes)
	if err != nil {
		return nil, explainAddressLimit(err)
	}
	err = s.caps.admit(roundUp(bytes, pageBytes), func(part extent) error {
		clear(mapping[part.at:min(part.end(), bytes)])
		return nil
	})
	if err != nil {
		s.system.Unmap(mapping)
		return nil, err
	}
	return mapping, nil
}

func (s *Space) freePinned(k key, bytes int64) *fault.Error {
	switch a := s.attachments[k]; {
	case a == nil && s.blocks[k] == nil:
		return Freed(s.rank)
	case a == nil || a.release == nil:
		return fault.New(fault.Invalid, "the region was attached, not allocated; end it with Detach")
	case int64(len(a.memory)) != bytes:
		return errPartial
	default:
		delete(s.attachments, k)
		s.onHost.allocated.remove(addressesOf(a.memory))
		s.keys.retire(k &^ region.AttachedBit)
		s.hostBytes.used -= bytes
		a.unpin()
		return nil
	}
}

func (s *Space) unmapPinned(a *attachment) {
	s.mu.Lock()
	_, mapped := s.pinned[a]
	delete(s.pinned, a)
	s.mu.Unlock()
	if mapped {
		s.system.Unmap(a.memory[:cap(a.memory)])
	}
}

func (s *Space) closePinned() {
	s.mu.Lock()
	pinned := slices.Collect(maps.Keys(s.pinned))
	s.mu.Unlock()
	for _, a := range pinned {
		s.unmapPinned(a)
	}
}
