package device_test

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/gpu/nvml"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	gpuBytes = 8 << 30
	// A block of noSlabBytes is too large for a slab, so the driver knows where it ends.
	noSlabBytes = 1 << 20
)

func noSensors(string) (nvml.Sensor, error) { return nil, errors.New("this test has no NVML") }

// A fixture is GPU 0 of its own copy of the stand-in driver. When the test ends, it closes the device and checks
// that nothing has leaked.
//
// Tests that pause the stand-in run under synctest, where Wait returns once the worker is blocked.
type fixture struct {
	*device.Device
	tb      testing.TB
	driver  *device.Driver
	control *gputest.Control

	// closeError is part of the error that the test expects from Close.
	closeError string
	mappings   [][]byte
}

func newFixture(tb testing.TB) *fixture {
	tb.Helper()
	library := gputest.Library(tb)
	r := &fixture{tb: tb, control: gputest.Attach(tb, library)}
	r.control.Configure(2, gpuBytes)
	var err error
	r.driver, err = device.Open(library, noSensors)
	testenv.Check(tb, err)
	r.Device = r.driver.Start(0, device.Options{})
	testenv.Check(tb, r.Ready())
	tb.Cleanup(func() {
		if err := r.Close(context.Background()); r.closeError == "" {
			testenv.Check(tb, err)
		} else {
			testenv.WantError(tb, err, r.closeError)
		}
		if live := r.control.Counts().Live; live != (gputest.Live{}) {
			tb.Errorf("left after Close: %+v", live)
		}
		for _, m := range r.mappings {
			testenv.Check(tb, unix.Munmap(m))
		}
	})
	return r
}

// open opens another device, which is closed before the fixture's own.
func (r *fixture) open(ordinal int) *device.Device {
	r.tb.Helper()
	d := r.driver.Start(ordinal, device.Options{})
	testenv.Check(r.tb, d.Ready())
	r.tb.Cleanup(func() { testenv.Check(r.tb, d.Close(context.Background())) })
	return d
}

// host returns zeroed, pageable memory outside the Go heap.
func (r *fixture) host(bytes int) []byte {
	r.tb.Helper()
	m, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Check(r.tb, err)
	r.mappings = append(r.mappings, m)
	return m
}

func (r *fixture) alloc(bytes int64) gpu.Pointer {
	r.tb.Helper()
	p, err := r.Alloc(bytes)
	testenv.Check(r.tb, err)
	return p.Pointer
}

// allocAtEnd returns the last bytes of one of the driver's allocations.
func (r *fixture) allocAtEnd(bytes int64) gpu.Pointer {
	r.tb.Helper()
	return r.alloc(noSlabBytes) + gpu.Pointer(noSlabBytes-bytes)
}

// submit returns a channel that gets the batch's result.
func (r *fixture) submit(transfers ...device.Transfer) <-chan error {
	done := make(chan error, 1)
	r.Submit(&device.Batch{Transfers: transfers, Done: func(err error) { done <- err }})
	return done
}

func upload(dst gpu.Pointer, src []byte) device.Transfer {
	return device.Transfer{Kind: device.HostToDevice, Dst: dst, Src: gpu.HostPointer(src), Width: int64(len(src)), Rows: 1}
}

func download(dst []byte, src gpu.Pointer) device.Transfer {
	return device.Transfer{Kind: device.DeviceToHost, Dst: gpu.HostPointer(dst), Src: src, Width: int64(len(dst)), Rows: 1}
}

// pattern fills b with bytes that are never zero, and returns it.
func pattern(b []byte) []byte {
	for i := range b {
		b[i] = byte(1 + i%251)
	}
	return b
}
