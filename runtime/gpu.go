package runtime

import (
	"context"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/fault"
)

// GPUs describes this rank's GPUs, in the order of [Runtime.GPUMemories]. If it has
// none, the error says why.
func (rt *Runtime) GPUs() ([]gpu.Info, error) {
	var infos []gpu.Info
	for _, memory := range rt.engine.GPUMemories() {
		info, err := rt.driver.Describe(int(memory.GPU))
		if err != nil {
			return nil, fault.FromGPU(rt.Rank(), err)
		}
		infos = append(infos, info)
	}
	return infos, rt.noGPU
}

// AllocPinned is [Alloc] in host memory that is page-locked, so that copies between it and
// this rank's GPUs run at full speed and overlap with other work. memory is any of those GPUs.
//
// Page-locking is slow, so use it for a few large regions. Like attached memory, they cannot be mapped by other ranks.
func AllocPinned[T any](rt *Runtime, memory dma.Memory, shape ...int) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	return hideRegion(rt.engine.AllocPinned(openMemory(memory), element, shape))
}

// AttachGPU is [Attach] for memory that the application has allocated on one of this
// rank's GPUs, in its primary context, as cudaMalloc does. The region may be any part of
// such an allocation. Free the allocation only after [Runtime.Detach] of all its regions,
// or after Close.
func AttachGPU[T any](rt *Runtime, memory dma.Memory, pointer gpu.Pointer, shape ...int) (dma.Region, error) {
	element, err := elementOf[T]()
	if err != nil {
		return dma.Region{}, err
	}
	return hideRegion(rt.engine.AttachGPU(openMemory(memory), pointer, element, shape))
}

// GPUPointer returns the address of the first element of a region on one of this
// rank's GPUs, and each dimension's stride in bytes. The address is valid until Free or
// Close, and is 0 for an empty allocation.
func (rt *Runtime) GPUPointer(r dma.Region) (first gpu.Pointer, strides []int, err error) {
	return rt.engine.GPUPointer(openRegion(&r))
}

// RecordStream returns an event that fires once the work now on one of the application's
// streams has finished. With [After] it makes a copy wait for a kernel. memory is the
// stream's GPU, and ctx is as for Copy. A stream that is capturing a CUDA graph gives
// [ErrInvalid], and its capture is left as it was.
func (rt *Runtime) RecordStream(ctx context.Context, memory dma.Memory, stream gpu.Stream) Event {
	return Event{rt.engine.RecordStream(ctx, openMemory(memory), stream)}
}

// HoldStream makes the later work on one of the application's streams wait for events,
// as a kernel must for the copies that bring its input. The events must not depend on anything
// that the caller does afterwards.
//
// HoldStream returns at once only if CUDA cannot queue those copies behind the held stream. That is so with
// CUDA_MODULE_LOADING=EAGER, and for up to two holds on a GPU at a time. Otherwise it blocks as [Runtime.Wait] does. It
// also blocks on a GPU that can neither order nor flush RDMA writes.
//
// A held stream goes on when the events have fired, even if they failed, so wait for them
// too before trusting its results. Until then, make no CUDA call that waits for the
// whole GPU, such as cudaFree or loading a module.
//
// A stream that is capturing a CUDA graph gives [ErrInvalid]: a replay would not wait.
func (rt *Runtime) HoldStream(ctx context.Context, memory dma.Memory, stream gpu.Stream, events ...Event) error {
	return rt.engine.HoldStream(ctx, openMemory(memory), stream, appendIDs(nil, events))
}

type streamKey struct{}

// TaskStream returns the stream of the GPU task whose context is ctx. It reports false if ctx
// does not belong to a task that was spawned with [OnGPU].
func TaskStream(ctx context.Context) (gpu.Stream, bool) {
	stream, ok := ctx.Value(streamKey{}).(gpu.Stream)
	return stream, ok
}

func (rt *Runtime) runOnGPU(ctx context.Context, ordinal int, f func(context.Context)) error {
	return rt.engine.RunOnGPU(ctx, ordinal, func(stream gpu.Stream) { f(context.WithValue(ctx, streamKey{}, stream)) })
}
