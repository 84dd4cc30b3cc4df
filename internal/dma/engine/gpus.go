package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/watchdog"
)

// verdictTime is how long a GPU's worker, after a fault, waits for the watchdog's verdict before it fails its batches.
const verdictTime = 3 * time.Second

// gpus holds the rank's GPUs. Each is opened by its first use, so a rank pays for no context that it does not need.
// Nothing in this file needs the rank's lock.
type gpus struct {
	logUnwatched sync.Once
	// started lists the open GPUs and any that is being opened, for readers that must not wait for mu.
	started atomic.Pointer[[]*device.Device]

	// mu guards the rest, and is held while a GPU is being opened.
	mu sync.Mutex
	// open is in the order of opening. The first GPU has page-locked the staging buffers.
	open   []*mem.GPU
	closed bool
}

func (g *gpus) all() []*device.Device {
	if started := g.started.Load(); started != nil {
		return *started
	}
	return nil
}

// withGPU calls f for a memory that must be one of this rank's GPUs. The Space stays open meanwhile.
func (e *Engine) withGPU(m region.Place, verb string, f func(*mem.GPU) *fault.Error) *fault.Error {
	if m.OnHost() {
		return fault.New(fault.Invalid, "%v is not a GPU; use one of the rank's GPUs (GPUMemories in Go)", m)
	}
	return e.withOwn(m, verb, func() *fault.Error {
		g, err := e.useGPU(int(m.GPU))
		if err != nil {
			return err
		}
		return f(g)
	})
}

// useGPU returns one of this rank's GPUs, and opens it if this is its first use.
func (e *Engine) useGPU(ordinal int) (*mem.GPU, *fault.Error) {
	g := &e.gpus
	if !slices.Contains(e.config.GPUs, ordinal) {
		return nil, fault.New(fault.Invalid, "rank %d has no gpu%d; use host memory or one of its GPUs (GPUMemories in Go)", e.Rank, ordinal)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, ops.ErrClosed
	}
	if at := slices.IndexFunc(g.open, func(o *mem.GPU) bool { return o.Ordinal() == ordinal }); at >= 0 {
		return g.open[at], nil
	}
	others := g.all()
	d := e.config.Driver.Start(ordinal, device.Options{Spin: e.Node.Spin(), VerdictTime: verdictTime, Unshare: e.ipc.Unshare, Unwatched: e.noteUnwatched})
	g.started.Store(new(append(slices.Clone(others), d)))
	if halted := e.Core.LocalPairError(e.Rank, e.Rank); halted != nil {
		d.Fail(halted)
	}
	err := d.Ready()
	if err == nil && len(g.open) == 0 {
		err = e.staging.Prepare(d, e.config.Pool.Memory())
	}
	if err != nil {
		g.started.Store(&others)
		// The GPU holds nothing that a copy uses, and its driver may be hanging, so do not wait for it.
		go func() { _ = d.Close(context.Background()) }()
		return nil, e.GPUError(err)
	}
	for _, other := range others {
		e.gpu.EnablePeerAccess(d, other)
		e.gpu.EnablePeerAccess(other, d)
	}
	g.open = append(g.open, mem.NewGPU(d, e.config.GPULimitBytes))
	return g.open[len(g.open)-1], nil
}

func (e *Engine) noteUnwatched(reason error) {
	if e.config.LogsForHost {
		e.gpus.logUnwatched.Do(func() { e.GPULog.Warn("cannot watch all of the GPUs' health", "reason", reason) })
	}
}

// GPUStatus returns the state of the open GPUs. It never blocks.
func (e *Engine) GPUStatus() (all []snapshot.GPU) {
	for _, d := range e.gpus.all() {
		all = append(all, d.Status())
	}
	return all
}

// fail passes a verdict on to the GPUs that it concerns.
func (g *gpus) fail(v *ops.Verdict, self int) {
	culprit := v.Err.Code == fault.Verdict && v.Err.Report().Cause == watchdog.GPUError && slices.Contains(v.Err.Report().Culprits, self)
	for _, d := range g.all() {
		if v.Affects(self, self) || culprit && d.Status().Error != "" {
			d.Fail(v.Err)
		}
	}
}

func (g *gpus) close(timeout time.Duration) error {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	var failed []error
	for _, d := range slices.Backward(g.open) {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		err := d.Close(ctx)
		cancel()
		if err != nil {
			failed = append(failed, fault.New(fault.GPU, "close gpu%d: %w", d.Ordinal(), err))
		}
	}
	return errors.Join(failed...)
}
