package binding

// #include "thread.h"
import "C"

import (
	"context"
	"errors"
	"unsafe"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/progress"
)

//export goGPUs
func goGPUs(t *C.threadState, rt C.sluice_runtime, gpus *C.int, capacity C.size_t, count *C.size_t) C.sluice_code {
	c := begin(t, rt)
	room := list(&c, gpus, capacity, "gpus")
	need(&c, count, "count")
	if c.err != nil {
		return c.refused()
	}
	memories, err := c.rank.rt.GPUMemories()
	for i := range min(len(room), len(memories)) {
		ordinal, _ := memories[i].GPU()
		room[i] = C.int(ordinal)
	}
	*count = C.size_t(len(memories))
	return c.end(err)
}

//export goAlloc
func goAlloc(t *C.threadState, rt C.sluice_runtime, gpu C.int, kind C.sluice_type, dims C.int, shape *C.int64_t, to *C.sluice_region) C.sluice_code {
	c := begin(t, rt)
	return c.alloc(gpu, kind, dims, shape, to, false)
}

//export goAllocPinned
func goAllocPinned(t *C.threadState, rt C.sluice_runtime, gpu C.int, kind C.sluice_type, dims C.int, shape *C.int64_t, to *C.sluice_region) C.sluice_code {
	c := begin(t, rt)
	return c.alloc(gpu, kind, dims, shape, to, true)
}

func (c *call) alloc(gpu C.int, kind C.sluice_type, dims C.int, shape *C.int64_t, to *C.sluice_region, pinned bool) C.sluice_code {
	place, element := c.place(gpu), c.element(kind)
	extents, _ := c.dimensions(dims, shape, nil)
	need(c, to, "region")
	if c.err != nil {
		return c.refused()
	}
	alloc := c.rank.Engine.Alloc
	if pinned {
		alloc = c.rank.Engine.AllocPinned
	}
	r, err := alloc(place, element, extents)
	c.putRegion(to, &r)
	return c.end(err)
}

//export goFree
func goFree(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_region) C.sluice_code {
	c := begin(t, rt)
	var r region.Region
	c.region(&r, encoded, "region")
	if c.err != nil {
		return c.refused()
	}
	return c.end(c.rank.Engine.Free(&r))
}

// The address is a number, because Go must not take a GPU's address for a pointer.
//
//export goAttach
func goAttach(t *C.threadState, rt C.sluice_runtime, gpu C.int, first C.uintptr_t, kind C.sluice_type, dims C.int, shape, strides *C.int64_t,
	to *C.sluice_region) C.sluice_code {
	c := begin(t, rt)
	place, element := c.place(gpu), c.element(kind)
	extents, steps := c.dimensions(dims, shape, strides)
	need(&c, to, "region")
	if c.err != nil {
		return c.refused()
	}
	r, err := c.rank.Engine.AttachAlias(place, uintptr(first), element, extents, steps)
	if err != nil {
		r = region.Region{}
	}
	c.putRegion(to, &r)
	return c.check(err)
}

//export goDetach
func goDetach(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_region, timeout C.double) C.sluice_code {
	c := begin(t, rt)
	var r region.Region
	c.region(&r, encoded, "region")
	if c.err != nil {
		return c.refused()
	}
	// Usually nothing uses the memory, and then the call needs no timer.
	err := c.rank.Engine.Detach(expired, &r)
	if !errors.Is(err, context.DeadlineExceeded) || timeout == 0 {
		return c.end(err)
	}
	ctx, cancel := c.contextWithin(timeout)
	defer cancel()
	if c.err != nil {
		return c.refused()
	}
	// Detach does not ask for an interrupt, so it runs on another goroutine.
	detaching, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan struct{})
	go func(r region.Region) {
		defer close(ended)
		err = c.rank.Engine.Detach(detaching, &r)
	}(r)
	if !progress.Receive(ctx, ended) && !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		stop()
	}
	<-ended
	return c.end(err)
}

//export goAddress
func goAddress(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_region, first *unsafe.Pointer) C.sluice_code {
	c := begin(t, rt)
	var r region.Region
	c.region(&r, encoded, "region")
	need(&c, first, "first")
	if c.err != nil {
		return c.refused()
	}
	address, err := c.rank.Engine.Address(&r)
	putAddress(first, address)
	return c.check(err)
}

// putAddress stores an address without Go's write barrier, since neither it nor what it replaces is Go's.
func putAddress(to *unsafe.Pointer, address uintptr) { *(*uintptr)(unsafe.Pointer(to)) = address }
