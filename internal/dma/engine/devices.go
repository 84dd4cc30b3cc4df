package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/watchdog"
)

// verdictTime is how long what a GPU's fault has failed waits for the verdict on it.
const verdictTime = 3 * time.Second

// devices are the rank's GPUs. Each is opened by its first use, so a rank pays for no
// context that it does not need.
type devices struct {
	driver     *device.Driver
	ordinals   []int
	limitBytes int64
	spokesman  bool
	unwatched  sync.Once

	// started has the open ones and any that is being opened, for those who may not wait.
	started atomic.Pointer[[]*device.Device]

	// mu is held while one is opened.
	mu sync.Mutex
	// open is in the order of opening. The first has pinned the buffers.
	open   []openDevice
	closed bool
}

type openDevice struct {
	*device.Device
	memory *mem.GPU
}

func (d *devices) all() []*device.Device {
	if started := d.started.Load(); started != nil {
		return *started
	}
	return nil
}

// withGPU calls f, within the gate, for a memory that must be one of this rank's GPUs.
func (e *Engine) withGPU(m region.Place, verb string, f func(openDevice) *fault.Error) *fault.Error {
	ordinal, isGPU := int(m.GPU), !m.OnHost()
	if !isGPU {
		return fault.New(fault.Invalid, "%v is not a GPU; use one of GPUMemories", m)
	}
	if err := e.enterOwn(m, verb); err != nil {
		return err
	}
	defer e.gate.leave()
	g, err := e.openGPU(ordinal)
	if err != nil {
		return err
	}
	return f(g)
}

func (e *Engine) openGPU(ordinal int) (openDevice, *fault.Error) {
	d := &e.devices
	if !slices.Contains(d.ordinals, ordinal) {
		return openDevice{}, fault.New(fault.Invalid, "rank %d has no gpu%d; use HostMemory or one of its GPUMemories", e.rank, ordinal)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return openDevice{}, ops.ErrClosed
	}
	if at := slices.IndexFunc(d.open, func(o openDevice) bool { return o.Ordinal() == ordinal }); at >= 0 {
		return d.open[at], nil
	}
	device, before := d.driver.Start(ordinal, device.Options{Spin: e.node.Spin(), VerdictTime: verdictTime, Unshare: e.unshare, Unwatched: e.noteUnwatched}), d.all()
	d.started.Store(new(append(slices.Clone(before), device)))
	if halted := e.core.LocalPairError(e.rank, e.rank); halted != nil {
		device.Fail(halted)
	}
	err := device.Ready()
	if err == nil && len(d.open) == 0 {
		err = e.prepareStaging(device)
	}
	if err != nil {
		d.started.Store(&before)
		// It holds nothing that a copy uses, and may be hanging.
		go func() { _ = device.Close(context.Background()) }()
		return openDevice{}, e.gpuError(err)
	}
	for _, other := range before {
		e.join(device, other)
		e.join(other, device)
	}
	d.open = append(d.open, openDevice{Device: device, memory: mem.NewGPU(device, d.limitBytes)})
	return d.open[len(d.open)-1], nil
}

func (e *Engine) noteUnwatched(lack error) {
	if e.devices.spokesman {
		e.devices.unwatched.Do(func() { e.gpuLog.Warn("cannot watch all of the GPUs' health", "reason", lack) })
	}
}

// GPUStatus returns the state of the open GPUs. It never blocks.
func (e *Engine) GPUStatus() []snapshot.GPU {
	var all []snapshot.GPU
	for _, device := range e.devices.all() {
		all = append(all, device.Status())
	}
	return all
}

// condemn passes a ruling on to the GPUs that it concerns.
func (d *devices) condemn(r *ops.Verdict, self int) {
	faulty := r.Err.Code == fault.Verdict && r.Err.Report().Cause == watchdog.GPUError && slices.Contains(r.Err.Report().Culprits, self)
	for _, device := range d.all() {
		if r.Affects(self, self) || faulty && device.Status().Error != "" {
			device.Fail(r.Err)
		}
	}
}

func (d *devices) close(patience time.Duration) error {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	var failed []error
	for _, device := range slices.Backward(d.open) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := device.Close(ctx)
		cancel()
		if err != nil {
			failed = append(failed, fault.New(fault.GPU, "close gpu%d: %w", device.Ordinal(), err))
		}
	}
	return errors.Join(failed...)
}
