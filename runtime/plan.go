package runtime

import (
	"context"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
)

// A Plan is a copy that has been checked and laid out once, to be started many
// times. It keeps no region alive, and needs no freeing.
type Plan struct {
	cached   mem.CachedMove
	rt       *Runtime
	transfer *engine.Transfer
}

// PlanCopy returns the plan of a [Runtime.Copy].
func (rt *Runtime) PlanCopy(dst, src dma.Region) (*Plan, error) {
	return rt.PlanFields([]dma.Region{dst}, []dma.Region{src})
}

// PlanFields returns the plan of a [Runtime.CopyFields].
func (rt *Runtime) PlanFields(dsts, srcs []dma.Region) (*Plan, error) {
	return rt.newPlan(rt.engine.PlanFields(openRegions(dsts), openRegions(srcs)))
}

// PlanBlocks returns the plan of a [Runtime.CopyBlocks].
func (rt *Runtime) PlanBlocks(dst, src dma.Region, blocks []dma.Block) (*Plan, error) {
	return rt.newPlan(rt.engine.PlanBlocks(openRegion(&dst), openRegion(&src), blocks))
}

func (rt *Runtime) newPlan(t *engine.Transfer, err *fault.Error) (*Plan, error) {
	if err != nil {
		return nil, err.In("plan")
	}
	p := &Plan{rt: rt, transfer: t}
	rt.engine.CacheMove(&p.cached, t)
	return p, nil
}

// Start submits the copy, as Copy does. Earlier starts need not have completed.
func (p *Plan) Start(ctx context.Context, options ...OpOption) Event {
	if len(options) == 0 && ctx.Err() == nil && p.cached.Move() {
		return Event{}
	}
	return p.rt.start(ctx, p.transfer, nil, options)
}
