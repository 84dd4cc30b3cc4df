package engine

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

// Between a GPU and a NIC, a wrong IOMMU or PCIe setting can lose bytes with no error. So
// the network gets none of a GPU's memory until one copy into it and out again is verified.

func deviceMemory(device *device.Device, p gpu.Pointer, bytes int64) transport.Memory {
	return transport.Memory{Device: uintptr(p), DeviceBytes: bytes, InContext: func(f func()) error {
		return device.RunOwn(func(gpu.Stream) { f() })
	}}
}

var errNoRoomForTrial = errors.New("there is no memory for a trial copy")

// trialOf returns a function that waits for the result of a GPU's trial. The result holds
// for good, unless memory was short.
func (e *Engine) trialOf(device *device.Device) func() *fault.Error {
	trials := e.writing.exposures.trials
	if trials[device] == nil {
		trials[device] = sync.OnceValue(func() *fault.Error {
			// The network's library may call the driver too.
			err := device.Relaxed(func() error { return try(e.writing.Registrar, device) })
			if err == nil {
				return nil
			}
			err = fmt.Errorf("gpu%d: %w", device.Ordinal(), err)
			if !errors.Is(err, errNoRoomForTrial) && !errors.Is(err, transport.ErrNotLocked) {
				return e.neverShared(err)
			}
			e.node.Lock()
			defer e.node.FlushAndUnlock()
			delete(trials, device)
			return e.unshared(err)
		})
	}
	return trials[device]
}

func try(network transport.Registrar, device *device.Device) error {
	const size = minWriteBytes
	host, err := memfd.Private(3 * size)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoRoomForTrial, err)
	}
	block, err := device.Alloc(size)
	if err != nil {
		memfd.Unmap(host)
		return fmt.Errorf("%w: %w", errNoRoomForTrial, err)
	}
	defer device.Free(block, nil)
	sent, returned, seen := host[:size], host[size:][:size], host[2*size:]
	_, _ = rand.Read(sent) // It never fails.
	onGPU := deviceMemory(device, block.Pointer, size)
	if err = network.Try(onGPU, transport.Memory{Host: sent}); err == nil {
		err = network.Try(transport.Memory{Host: returned}, onGPU)
	}
	if err == nil {
		if err := device.RawCopy(gpu.HostPointer(seen), block.Pointer, size, 1); err != nil {
			// The driver may yet write it, so it stays mapped.
			return err
		}
		if !bytes.Equal(seen, sent) || !bytes.Equal(returned, sent) {
			err = errors.New("a trial copy by the network delivered wrong bytes; check the IOMMU and PCIe ACS settings")
		}
	}
	memfd.Unmap(host)
	return err
}
