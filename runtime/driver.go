package runtime

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/job/flags"
)

var errNoGPUAsked = fault.New(fault.GPU, "-ll:gpu 0 asks for no GPU")

// openDriver returns the CUDA driver, or else why the rank has no GPU. A missing GPU is an
// error only if the settings ask for one.
func openDriver(ctx context.Context, env *environment, s *flags.Settings) (driver *device.Driver, noGPU, err error) {
	if s.GPUs == 0 {
		return nil, errNoGPUAsked, nil
	}
	// The watchdog is not running yet, and a faulty GPU can hang the driver's start-up.
	type outcome struct {
		driver *device.Driver
		noGPU  error
	}
	opened, limit := make(chan outcome, 1), max(minStartTimeout, s.Timeout)
	go func() {
		driver, noGPU := device.Open(env.cuda, env.sensors)
		opened <- outcome{driver, noGPU}
	}()
	select {
	case o := <-opened:
		driver, noGPU = o.driver, o.noGPU
	case <-ctx.Done():
		return nil, nil, fault.New(fault.GPU, "rank %d is still starting the CUDA driver: %w", env.job.Rank, ctx.Err())
	case <-time.After(limit):
		return nil, nil, fault.New(fault.GPU, "rank %d has waited %v for the CUDA driver to start; check nvidia-smi, or run without GPUs by -ll:gpu 0", env.job.Rank, limit)
	}
	switch {
	case noGPU != nil && s.GPUs > 0:
		err = fault.New(fault.GPU, "-ll:gpu asks for %d: %w; leave out -ll:gpu and -ll:gpu_ids to run on host memory", s.GPUs, noGPU)
	case noGPU != nil:
		noGPU = fault.New(fault.GPU, "%w", noGPU)
	case s.GPUs > driver.Count():
		err = fault.New(fault.GPU, "-ll:gpu asks for %d, but the driver shows %d; lower it or check CUDA_VISIBLE_DEVICES", s.GPUs, driver.Count())
	case s.GPUIDs != nil && slices.Max(s.GPUIDs) >= driver.Count():
		err = fault.New(fault.GPU, "-ll:gpu_ids asks for GPU %d, but the driver shows only 0 to %d; change it or check CUDA_VISIBLE_DEVICES",
			slices.Max(s.GPUIDs), driver.Count()-1)
	}
	return driver, noGPU, err
}

// gpuAddresses returns the PCI address of each GPU that the rank sees.
func (rt *Runtime) gpuAddresses() []string {
	if rt.driver == nil {
		return nil
	}
	return rt.driver.Addresses()
}
