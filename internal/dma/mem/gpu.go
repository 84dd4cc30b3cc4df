package mem

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A GPU is an open device, with a count of the bytes that are allocated on it.
type GPU struct {
	*device.Device
	bytes budget // guarded by the Space's mutex
}

// NewGPU returns a GPU that may hold limitBytes, or any amount if that is negative.
func NewGPU(device *device.Device, limitBytes int64) *GPU {
	return &GPU{Device: device, bytes: budget{limit: limitBytes}}
}

// newBlock returns a block of the GPU's memory. If bytes is 0, onDevice is the zero Block.
func (g *GPU) newBlock(onDevice device.Block, bytes int64, listedIn extentSet) *block {
	b := &block{device: g.Device, onDevice: onDevice, addresses: extent{int64(onDevice.Pointer), bytes}, listedIn: listedIn}
	freed := func() {
		if b.attached() {
			close(b.unused)
		}
	}
	b.release = freed
	if bytes > 0 {
		b.release = func() { g.Free(onDevice, freed) }
	}
	return b
}

func (s *Space) gpuFailure(what string, g *GPU, bytes int64, err error) *fault.Error {
	what = fmt.Sprintf("%s %d B on rank %d gpu%d", what, bytes, s.rank, g.Ordinal())
	switch ours, isOurs := errors.AsType[*fault.Error](err); {
	case isOurs:
		return ours.In(what)
	case errors.Is(err, device.ErrOutOfMemory):
		return fault.New(fault.Memory, "%s: %w", what, err)
	case errors.Is(err, device.ErrBadPointer):
		return fault.New(fault.Invalid, "%s: %w; give memory that the application has allocated on that GPU", what, err)
	}
	return fault.New(fault.GPU, "%s: %w", what, err)
}

// AllocDevice returns zeroed memory of a GPU. It waits for the driver.
func (s *Space) AllocDevice(g *GPU, bytes int64) (region.Handle, *fault.Error) {
	s.mu.Lock()
	k, err := s.keys.take()
	if err == nil {
		err = g.bytes.take(bytes, "-ll:fsize")
		if err != nil {
			s.keys.retire(k)
		}
	}
	s.mu.Unlock()
	if err != nil {
		return region.Handle{}, s.gpuFailure("allocate", g, bytes, fault.New(fault.Memory, "%w", err))
	}

	var onDevice device.Block
	if bytes > 0 {
		onDevice, err = g.Alloc(bytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.keys.retire(k)
		g.bytes.used -= bytes
		return region.Handle{}, s.gpuFailure("allocate", g, bytes, err)
	}
	b := g.newBlock(onDevice, bytes, s.onDevices.allocated)
	b.budget = &g.bytes
	return s.addBlock(k, b), nil
}

// AttachDevice is like Attach, for memory of a GPU. It waits for the driver.
func (s *Space) AttachDevice(g *GPU, p gpu.Pointer, bytes int64) (region.Handle, *fault.Error) {
	return s.adopt(g, p, bytes, s.onDevices.attached)
}

// AttachDeviceAlias is like AttachDevice, but other handles may refer to the same memory.
func (s *Space) AttachDeviceAlias(g *GPU, p gpu.Pointer, bytes int64) (region.Handle, *fault.Error) {
	wanted := extent{int64(p), bytes}
	s.mu.Lock()
	owner := s.deviceAllocationOf(g, wanted)
	if owner == nil {
		s.mu.Unlock()
		return s.adopt(g, p, bytes, extentSet{})
	}
	defer s.mu.Unlock()
	// The alias pins the allocation, so a Free takes effect only once it has been detached.
	b := &block{device: owner.device, onDevice: owner.onDevice, addresses: wanted, unused: make(chan struct{})}
	b.onDevice.Pointer = p
	b.release = func() {
		owner.unpin()
		close(b.unused)
	}
	h, err := s.addWithAttachedBit(b)
	if err == nil {
		owner.users.Add(1)
	}
	return h, err
}

// deviceAllocationOf returns the block of AllocDevice that holds some addresses, or nil. It needs s.mu.
func (s *Space) deviceAllocationOf(g *GPU, e extent) *block {
	if !s.onDevices.allocated.overlaps(e) {
		return nil
	}
	for _, b := range s.blocks {
		if b.device == g.Device && !b.attached() && b.addresses.at <= e.at && e.end() <= b.addresses.end() {
			return b
		}
	}
	return nil
}

// adopt attaches the application's memory. Unless listedIn is the zero extentSet, it refuses memory that has a handle.
func (s *Space) adopt(g *GPU, p gpu.Pointer, bytes int64, listedIn extentSet) (region.Handle, *fault.Error) {
	var onDevice device.Block
	if bytes > 0 {
		var err error
		onDevice, err = g.Adopt(p, bytes)
		if err != nil {
			return region.Handle{}, s.gpuFailure("attach", g, bytes, err)
		}
	}
	b := g.newBlock(onDevice, bytes, listedIn)
	b.unused = make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	h, err := region.Handle{}, errTaken
	if listedIn == (extentSet{}) || !s.onDevices.overlaps(b.addresses) {
		h, err = s.addWithAttachedBit(b)
	}
	if err != nil {
		b.release()
	}
	return h, err
}

// AllocPinned returns zeroed host memory that is page-locked for a GPU. It waits for the driver. The memory is a
// private mapping, because Free discards pages of the rank's file even while a copy uses them.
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
	b := &block{host: mapping[:bytes], addresses: addressesOf(mapping[:bytes]), listedIn: s.onHost.allocated, budget: &s.hostBytes}
	b.release = func() { device.PageUnlock(mapping, func() { s.unmapPinned(b) }) }
	err = device.PageLock(mapping)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Even after a failure the memory stays mapped until Close, because the driver may be using it.
	s.pinned[b] = struct{}{}
	if err != nil {
		s.hostBytes.used -= bytes
		return refuse(err)
	}
	return s.addWithAttachedBit(b)
}

// mapPrivate returns a private mapping, within the limits on address space and on memory.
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

func (s *Space) unmapPinned(b *block) {
	s.mu.Lock()
	_, mapped := s.pinned[b]
	delete(s.pinned, b)
	s.mu.Unlock()
	if mapped {
		s.system.Unmap(b.host[:cap(b.host)])
	}
}

func (s *Space) closePinned() {
	s.mu.Lock()
	pinned := slices.Collect(maps.Keys(s.pinned))
	s.mu.Unlock()
	for _, b := range pinned {
		s.unmapPinned(b)
	}
}
