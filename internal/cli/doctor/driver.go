package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
)

// driverTimeout limits the driver calls that are made here, because the watchdog does not see them.
const driverTimeout = time.Minute

// A rawDriver calls the CUDA driver directly, without the DMA engine. It shares the runtime's contexts, and can use
// every GPU that the process sees.
type rawDriver struct {
	driver  *device.Driver
	visible []gpu.Info
	devices map[string]*device.Device // By UUID.
	hung    error
}

// withTimeout calls f, and returns an error if f runs for longer than expected plus driverTimeout. In that case f keeps
// running, and every later call fails at once.
func withTimeout[T any](d *rawDriver, expected time.Duration, f func() (T, error)) (value T, err error) {
	if d.hung != nil {
		return value, d.hung
	}
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-time.After(expected + driverTimeout):
		d.hung = fmt.Errorf("the CUDA driver has not answered for %v; check nvidia-smi", driverTimeout)
		return value, d.hung
	}
}

func (d *rawDriver) load() (*device.Driver, error) {
	return withTimeout(d, 0, func() (*device.Driver, error) { return device.Open("", nil) })
}

// CountGPUs returns how many GPUs this process can use.
func CountGPUs() int {
	driver, err := new(rawDriver).load()
	if err != nil {
		return 0
	}
	return driver.Count()
}

// open loads the driver and lists its GPUs. It also returns the errors of the GPUs that cannot be described.
func (d *rawDriver) open() (undescribed []string, err error) {
	d.driver, err = d.load()
	if err != nil {
		return nil, err
	}
	d.devices = map[string]*device.Device{}
	for ordinal := range d.driver.Count() {
		if info, err := withTimeout(d, 0, func() (gpu.Info, error) { return d.driver.Describe(ordinal) }); err != nil {
			undescribed = append(undescribed, err.Error())
		} else {
			d.visible = append(d.visible, info)
		}
	}
	return undescribed, nil
}

func (d *rawDriver) device(uuid string) (*device.Device, error) {
	if d.devices[uuid] == nil {
		at := slices.IndexFunc(d.visible, func(g gpu.Info) bool { return g.UUID == uuid })
		if at < 0 {
			return nil, errors.New("no one process can see both GPUs")
		}
		d.devices[uuid] = d.driver.Start(d.visible[at].Ordinal, device.Options{})
	}
	opened := d.devices[uuid]
	return withTimeout(d, 0, func() (*device.Device, error) { return opened, opened.Ready() })
}

// A rawEnd is one side of a plain CUDA copy: either host memory, or the UUID of the GPU on which to allocate.
type rawEnd struct {
	host []byte
	uuid string
}

// rate times windows of cuMemcpyAsync. They run on the destination's GPU, or on the source's if the destination is host
// memory.
func (d *rawDriver) rate(o Options, window int, dst, src rawEnd) (float64, error) {
	var (
		pointers [2]gpu.Pointer
		devices  []*device.Device
	)
	for i, at := range []rawEnd{dst, src} {
		pointers[i] = gpu.HostPointer(at.host)
		if at.host != nil {
			continue
		}
		opened, err := d.device(at.uuid)
		if err != nil {
			return 0, err
		}
		block, err := withTimeout(d, 0, func() (device.Block, error) { return opened.Alloc(int64(o.CopyBytes)) })
		if err != nil {
			return 0, err
		}
		defer d.free(opened, block)
		pointers[i], devices = block.Pointer, append(devices, opened)
	}
	return withTimeout(d, 2*o.Duration, func() (float64, error) {
		devices = slices.Compact(devices)
		if len(devices) == 2 {
			// Without peer access the driver goes through the host, as it does for Sluice.
			_, _ = devices[0].EnablePeerAccess(devices[1]), devices[1].EnablePeerAccess(devices[0])
		}
		return o.rate(window, func() error { return devices[0].RawCopy(pointers[0], pointers[1], int64(o.CopyBytes), window) })
	})
}

// free frees a block and waits until the driver has done so. Otherwise the driver would delay the next measurement.
func (d *rawDriver) free(opened *device.Device, block device.Block) {
	// If the driver hangs here, close returns the error.
	_, _ = withTimeout(d, 0, func() (struct{}, error) {
		freed := make(chan struct{})
		opened.Free(block, func() { close(freed) })
		return <-freed, nil
	})
}

// close closes the devices. It returns an error if any driver call has timed out.
func (d *rawDriver) close(ctx context.Context) error {
	_, err := withTimeout(d, 0, func() (_ struct{}, err error) {
		for _, opened := range d.devices {
			err = errors.Join(err, opened.Close(ctx))
		}
		return struct{}{}, err
	})
	return err
}
