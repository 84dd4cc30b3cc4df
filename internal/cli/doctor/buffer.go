package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// A buffer is the source or the destination of a copy, on the rank that owns it.
type buffer struct {
	rt     *runtime.Runtime
	kind   kind
	region dma.Region
	// bytes is the region's memory. For a region on a GPU, it is the memory of hostCopy.
	bytes    []byte
	hostCopy dma.Region
}

// alloc allocates the buffer, filled with zeros. The buffer must be freed even if alloc fails.
func (b *buffer) alloc(rt *runtime.Runtime, at endpoint, size int) (err error) {
	b.rt, b.kind = rt, at.kind
	memory := rt.HostMemory()
	if at.kind.needsGPU() {
		gpus, _ := rt.GPUMemories()
		memory = gpus[slices.IndexFunc(gpus, func(m dma.Memory) bool {
			ordinal, _ := m.GPU()
			return ordinal == at.gpu
		})]
	}
	switch at.kind {
	case attached:
		b.region, err = runtime.Attach(rt, make([]byte, size))
	case pinned:
		b.region, err = runtime.AllocPinned[byte](rt, memory, size)
	default:
		b.region, err = runtime.Alloc[byte](rt, memory, size)
	}
	onHost := b.region
	if err == nil && at.kind == onGPU {
		b.hostCopy, err = runtime.Alloc[byte](rt, rt.HostMemory(), size)
		onHost = b.hostCopy
	}
	if err == nil {
		b.bytes, err = runtime.Slice[byte](rt, onHost)
	}
	return err
}

// fillRandom fills the buffer with random bytes, and returns their checksum.
func (b *buffer) fillRandom(ctx context.Context) (sum uint32, err error) {
	_, _ = rand.Read(b.bytes) // It never fails.
	if b.kind == onGPU {
		err = b.rt.Wait(ctx, b.rt.Copy(ctx, b.region, b.hostCopy))
	}
	return crc32.ChecksumIEEE(b.bytes), err
}

func (b *buffer) checksum(ctx context.Context) (sum uint32, err error) {
	if b.kind == onGPU {
		err = b.rt.Wait(ctx, b.rt.Copy(ctx, b.hostCopy, b.region))
	}
	return crc32.ChecksumIEEE(b.bytes), err
}

func (b *buffer) free(ctx context.Context) (err error) {
	for _, r := range []dma.Region{b.region, b.hostCopy} {
		switch {
		case r == dma.Region{}:
		case b.kind == attached:
			err = errors.Join(err, b.rt.Detach(ctx, r))
		default:
			err = errors.Join(err, b.rt.Free(r))
		}
	}
	return err
}
