package mem

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A GPU is an open device and the account of its memory.
type GPU struct {
	device *device.Device
	bytes  budget // guarded by the Space's mutex
}

// NewGPU returns a GPU that may hold limitBytes, or any amount if that is negative.
func NewGPU(device *device.Device, limitBytes int64) *GPU {
	return &GPU{device: device, bytes: budget{limit: limitBytes}}
}

// A deviceBlock is memory of a GPU. That is reused, so the device gets it back only
// when the last user has gone.
type deviceBlock struct {
	device.Block
	gpu   *GPU
	bytes int64
	// users counts the pins, plus one until Free or Detach.
	users atomic.Int64
	// unused is set if it is attached, and is as for an attachment.
	unused   chan struct{}
	detached bool
}

func (b *deviceBlock) addresses() extent { return extent{int64(b.Pointer), b.bytes} }

func (b *deviceBlock) unpin() {
	if b.users.Add(-1) > 0 {
		return
	}
	done := func() {
		if b.unused != nil {
			close(b.unused)
		}
	}
	if b.bytes == 0 {
		done()
	} else {
		b.gpu.device.Free(b.Block, done)
	}
}

func (s *Space) gpuFailure(what string, g *GPU, bytes int64, err error) *fault.Error {
	what = fmt.Sprintf("%s %d B on rank %d gpu%d", what, bytes, s.rank, g.device.Ordinal())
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
		if err = g.bytes.take(bytes, "-ll:fsize"); err != nil {
			s.keys.retire(k)
		}
	}
	s.mu.Unlock()
	if err != nil {
		return region.Handle{}, s.gpuFailure("allocate", g, bytes, fault.New(fault.Memory, "%w", err))
	}

	block := &deviceBlock{gpu: g, bytes: bytes}
	block.users.Store(1)
	if bytes > 0 {
		block.Block, err = g.device.Alloc(bytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.blocks[k] = block
		s.onDevices.allocated.add(block.addresses())
		return s.handle(k), nil
	}
	s.keys.retire(k)
	g.bytes.used -= bytes
	return region.Handle{}, s.gpuFailure("allocate", g, bytes, err)
}

// AttachDevice is Attach for memory of a GPU. It waits for the driver.
func (s *Space) AttachDevice(g *GPU, p gpu.Pointer, bytes int64) (h region.Handle, refusal *fault.Error) {
	block := &deviceBlock{gpu: g, bytes: bytes, unused: make(chan struct{})}
	if block.users.Store(1); bytes > 0 {
		var err error
		if block.Block, err = g.device.Adopt(p, bytes); err != nil {
			return region.Handle{}, s.gpuFailure("attach", g, bytes, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.onDevices.overlaps(block.addresses()) {
		refusal = errTaken
	} else {
		h, refusal = s.attachedHandle()
	}
	if refusal != nil {
		block.unpin()
		return region.Handle{}, refusal
	}
	s.blocks[keyOf(h)] = block
	s.onDevices.attached.add(block.addresses())
	return h, nil
}

func (s *Space) detachDevice(k key, bytes int64) (<-chan struct{}, *fault.Error) {
	block := s.blocks[k]
	switch {
	case block == nil:
		return nil, Detached(s.rank)
	case block.bytes != bytes:
		return nil, errPartlyAttached
	case !block.detached:
		block.detached = true
		block.unpin()
	}
	return block.unused, nil
}

func (s *Space) pinDevice(ref *Ref, k key) *fault.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch block := s.blocks[k]; {
	case block != nil && !block.detached:
		block.users.Add(1)
		ref.Bytes, ref.device = block.bytes, block
		return nil
	case k&region.AttachedBit != 0:
		return Detached(s.rank)
	}
	return Freed(s.rank)
}
