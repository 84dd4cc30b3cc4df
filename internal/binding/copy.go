package binding

// #include "thread.h"
import "C"

import (
	"sync"
	"unsafe"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/untyped"
)

// ends reads the two regions of an operation.
func (c *call) ends(dst, src *region.Region, encodedDst, encodedSrc *C.sluice_region) {
	c.region(dst, encodedDst, "dst")
	c.region(src, encodedSrc, "src")
	c.unalias(dst, src)
}

//export goCopy
func goCopy(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var dst, src region.Region
	var o options
	c.options(&o, given)
	c.ends(&dst, &src, to, from)
	if c.err != nil {
		return c.refusedOperation(ledger.Copy, &o, done)
	}
	return c.submitted(c.rank.Engine.Copy(o.ctx, &dst, &src, o.after, o.Tag), done)
}

//export goFill
func goFill(t *C.threadState, rt C.sluice_runtime, to *C.sluice_region, value unsafe.Pointer, size C.size_t, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var dst region.Region
	var o options
	c.options(&o, given)
	c.usableRegion(&dst, to)
	if c.err == nil && uint64(size) != uint64(dst.ElementBytes) {
		c.invalid("the value has %d B, but the region is %v; give one element", uint64(size), dst)
	}
	element := list(&c, (*byte)(value), size, "value")
	if c.err != nil {
		return c.refusedOperation(ledger.Fill, &o, done)
	}
	return c.submitted(c.rank.Engine.Fill(o.ctx, &dst, element, dst.Class, o.after, o.Tag), done)
}

//export goReduce
func goReduce(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, op C.sluice_operator, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var dst, src region.Region
	var o options
	c.options(&o, given)
	c.ends(&dst, &src, to, from)
	c.fail(dst.CheckUsable().In("destination"))
	kernel, err := untyped.KernelFor(c.operator(op), dst.Element())
	c.fail(err)
	if c.err != nil {
		return c.refusedOperation(ledger.Reduction, &o, done)
	}
	return c.submitted(c.rank.Engine.Reduce(o.ctx, &dst, &src, kernel, o.after, o.Tag), done)
}

//export goCopyFields
func goCopyFields(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, count C.size_t, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	return c.start(c.planFields(to, from, count), given, done)
}

//export goCopyBlocks
func goCopyBlocks(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, blocks *C.sluice_block, count C.size_t,
	given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	return c.start(c.planBlocks(to, from, blocks, count), given, done)
}

//export goGather
func goGather(t *C.threadState, rt C.sluice_runtime, to, from, index *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	return c.start(c.planIndexed(to, from, index, false), given, done)
}

//export goScatter
func goScatter(t *C.threadState, rt C.sluice_runtime, to, from, index *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	return c.start(c.planIndexed(to, from, index, true), given, done)
}

func (c *call) planFields(to, from *C.sluice_region, count C.size_t) (t *engine.Transfer) {
	if count > engine.MaxFields {
		c.invalid("got %d fields; give 1 to %d", uint64(count), engine.MaxFields)
		return nil
	}
	dsts, srcs := c.regions(to, count, "dsts"), c.regions(from, count, "srcs")
	if c.err == nil {
		c.err = c.rank.Engine.UnaliasFields(dsts, srcs)
	}
	if c.err == nil {
		t, c.err = c.rank.Engine.PlanFields(dsts, srcs)
	}
	return t
}

func (c *call) planBlocks(to, from *C.sluice_region, blocks *C.sluice_block, count C.size_t) (t *engine.Transfer) {
	var dst, src region.Region
	c.ends(&dst, &src, to, from)
	// A sluice_block has the layout of a dma.Block.
	runs := list(c, (*dma.Block)(unsafe.Pointer(blocks)), count, "blocks")
	if c.err == nil {
		t, c.err = c.rank.Engine.PlanBlocks(&dst, &src, runs)
	}
	return t
}

func (c *call) planIndexed(to, from, encodedIndex *C.sluice_region, scatter bool) (t *engine.Transfer) {
	var dst, src, index region.Region
	c.ends(&dst, &src, to, from)
	c.region(&index, encodedIndex, "index")
	if c.err == nil && !dst.Overlaps(&src) {
		c.unalias(&dst, &index)
	}
	if c.err == nil {
		t, c.err = c.rank.Engine.PlanIndexed(dst, src, index, scatter)
	}
	return t
}

func (c *call) start(t *engine.Transfer, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	// The options are read even after a bad argument, so that a refused copy fails its counter.
	var planErr *fault.Error
	if c.rank != nil {
		planErr, c.err = c.err, nil
	}
	var o options
	c.options(&o, given)
	c.fail(planErr)
	if c.err != nil {
		return c.refusedOperation(ledger.Copy, &o, done)
	}
	return c.submitted(c.rank.Engine.Start(o.ctx, t, o.after, o.Tag), done)
}

// A copyPlan is what a sluice_plan names.
type copyPlan struct {
	cached   mem.CachedMove
	rank     *rank
	transfer *engine.Transfer
}

func (p *copyPlan) owner() *rank { return p.rank }

//export goPlanFields
func goPlanFields(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, count C.size_t, handle *C.sluice_plan) C.sluice_code {
	c := begin(t, rt)
	return c.putPlan(handle, c.planFields(to, from, count))
}

//export goPlanBlocks
func goPlanBlocks(t *C.threadState, rt C.sluice_runtime, to, from *C.sluice_region, blocks *C.sluice_block, count C.size_t,
	handle *C.sluice_plan) C.sluice_code {
	c := begin(t, rt)
	return c.putPlan(handle, c.planBlocks(to, from, blocks, count))
}

func (c *call) putPlan(handle *C.sluice_plan, t *engine.Transfer) C.sluice_code {
	if need(c, handle, "plan") {
		handle.id = 0
	}
	if c.err != nil {
		return c.check(c.err.In("plan"))
	}
	p := &copyPlan{rank: c.rank, transfer: t}
	c.rank.Engine.CacheMove(&p.cached, t)
	handle.id = newHandle(p)
	return C.SLUICE_OK
}

//export goPlanStart
func goPlanStart(t *C.threadState, handle C.sluice_plan, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := newCall(t)
	p := lookUp[*copyPlan](&c, handle.id, "sluice_plan")
	switch {
	case c.err != nil:
		return c.start(nil, given, done)
	case given == nil && t.task == 0 && p.cached.Move():
		putEvent(done, event.ID{})
		return C.SLUICE_OK
	}
	return c.start(p.transfer, given, done)
}

//export goPlanFree
func goPlanFree(t *C.threadState, handle C.sluice_plan) C.sluice_code {
	return freeHandle[*copyPlan](t, handle.id, "sluice_plan")
}

// pathNames is a package variable for the same reason as version.
var pathNames [region.Paths]*C.char

var namePaths = sync.OnceFunc(func() {
	for path := range pathNames {
		pathNames[path] = C.CString(region.Path(path).String())
	}
})

//export goPathName
func goPathName(path C.sluice_path) *C.char {
	if path >= region.Paths {
		path = C.sluice_path(region.PathNone)
	}
	namePaths()
	return pathNames[path]
}
