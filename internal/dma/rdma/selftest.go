package rdma

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/transport"
)

// Between a GPU and a NIC, a wrong IOMMU or PCIe setting can lose bytes with no error. None of a GPU's memory is
// therefore registered until a self-test has verified one copy into the GPU and out again.

var errNoRoomForSelfTest = errors.New("there is no memory for a test copy")

func deviceMemory(d *device.Device, p gpu.Pointer, bytes int64) transport.Memory {
	return transport.Memory{Device: uintptr(p), DeviceBytes: bytes, InContext: func(f func()) error {
		return d.RunOwn(func(gpu.Stream) { f() })
	}}
}

// selfTestOf returns a function that runs a GPU's self-test once, and must be called without the lock. The result holds
// for the rest of the job, unless memory was short.
func (k *Copier) selfTestOf(d *device.Device) func() *fault.Error {
	if k.selfTests[d] == nil {
		k.selfTests[d] = sync.OnceValue(func() *fault.Error {
			// The network's library may call the driver too.
			err := d.Relaxed(func() error { return selfTest(k.network.Registrar, d) })
			if err == nil {
				return nil
			}
			err = fmt.Errorf("gpu%d: %w", d.Ordinal(), err)
			if !errors.Is(err, errNoRoomForSelfTest) && !errors.Is(err, transport.ErrNotLocked) {
				return k.env.LastingRefusal(err)
			}
			k.env.Node.Lock()
			defer k.env.Node.FlushAndUnlock()
			delete(k.selfTests, d)
			return k.env.Refusal(err)
		})
	}
	return k.selfTests[d]
}

func selfTest(network transport.Registrar, d *device.Device) error {
	const size = MinBytes
	host, err := memfd.Private(3 * size)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoRoomForSelfTest, err)
	}
	block, err := d.Alloc(size)
	if err != nil {
		memfd.Unmap(host)
		return fmt.Errorf("%w: %w", errNoRoomForSelfTest, err)
	}
	defer d.Free(block, nil)
	sent, returned, seen := host[:size], host[size:][:size], host[2*size:]
	_, _ = rand.Read(sent) // It never fails.
	onGPU := deviceMemory(d, block.Pointer, size)
	err = network.TestWrite(onGPU, transport.Memory{Host: sent})
	if err == nil {
		err = network.TestWrite(transport.Memory{Host: returned}, onGPU)
	}
	if err == nil {
		if err := d.RawCopy(gpu.HostPointer(seen), block.Pointer, size, 1); err != nil {
			return err // The driver may yet write the host memory, so that stays mapped.
		}
		if !bytes.Equal(seen, sent) || !bytes.Equal(returned, sent) {
			err = errors.New("a test copy by the network delivered wrong bytes; check the IOMMU and PCIe ACS settings")
		}
	}
	memfd.Unmap(host)
	return err
}
