package runtime

import (
	"context"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// AllReduce starts to combine every member's src, element by element, and to store the result in every member's dst.
// The two must have the same shape and element type. They may be the same region, and must not overlap otherwise.
//
// Like the group's other collectives on regions, it returns an event, and takes [After] and [Label]. Each member passes
// its own regions, in host or GPU memory. Until the event has fired, change neither region and do not read dst. Members
// match their collectives by the order of their calls, but only After orders the work. If one member's precondition
// fails, or its call is canceled in time, the collective fails on all members.
//
// The bits of the result depend only on the members' numbers and on their order in the group. An element that is an
// array or a struct of one type of number is combined number by number.
func (g *Group) AllReduce(ctx context.Context, dst, src dma.Region, o Operator, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{
		Kind: plan.AllReduce, Dst: openRegion(&dst), Src: openRegion(&src), Operator: arith.Operator(o), Site: ledger.Caller(),
	}, options)
}

// Reduce is like [Group.AllReduce], but only the root gets the result. Here and in the other collectives, root is a
// member's rank in the job. The other members' dst is ignored, and may be the zero Region.
func (g *Group) Reduce(ctx context.Context, root int, dst, src dma.Region, o Operator, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{
		Kind: plan.Reduce, Root: root, Dst: openRegion(&dst), Src: openRegion(&src), Operator: arith.Operator(o), Site: ledger.Caller(),
	}, options)
}

// ReduceScatter is like [Group.AllReduce], but member i gets only block i of the result. Here and in the other
// collectives, the blocks of a region are equal runs of its elements in row-major order, one for each member in the
// group's order. dst has as many elements as a block. To work in place, pass this member's block of src as dst.
func (g *Group) ReduceScatter(ctx context.Context, dst, src dma.Region, o Operator, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{
		Kind: plan.ReduceScatter, Dst: openRegion(&dst), Src: openRegion(&src), Operator: arith.Operator(o), Site: ledger.Caller(),
	}, options)
}

// Broadcast starts to copy the root's r to every other member's. It is otherwise like [Group.AllReduce].
func (g *Group) Broadcast(ctx context.Context, root int, r dma.Region, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.Broadcast, Root: root, Dst: openRegion(&r), Site: ledger.Caller()}, options)
}

// AllGather starts to copy member i's src to block i of every member's dst. To work in place, pass this member's block
// of dst as src. It is otherwise like [Group.AllReduce].
func (g *Group) AllGather(ctx context.Context, dst, src dma.Region, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.AllGather, Dst: openRegion(&dst), Src: openRegion(&src), Site: ledger.Caller()}, options)
}

// Gather is like [Group.AllGather], but only the root gets the result. The other members' dst is ignored.
func (g *Group) Gather(ctx context.Context, root int, dst, src dma.Region, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.Gather, Root: root, Dst: openRegion(&dst), Src: openRegion(&src), Site: ledger.Caller()}, options)
}

// Scatter starts to copy block i of the root's src to member i's dst. The other members' src is ignored. To work in
// place, the root passes its own block of src as dst. It is otherwise like [Group.AllReduce].
func (g *Group) Scatter(ctx context.Context, root int, dst, src dma.Region, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.Scatter, Root: root, Dst: openRegion(&dst), Src: openRegion(&src), Site: ledger.Caller()}, options)
}

// AllToAll starts to copy block j of member i's src to block i of member j's dst. The two may be the same region. It is
// otherwise like [Group.AllReduce].
func (g *Group) AllToAll(ctx context.Context, dst, src dma.Region, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.AllToAll, Dst: openRegion(&dst), Src: openRegion(&src), Site: ledger.Caller()}, options)
}

// AllToAllV is like [Group.AllToAll], with blocks of different sizes. This member sends srcRows[i] rows to member i, and
// receives dstRows[i] rows from it. A row is as for [dma.Block]. The blocks follow each other from row 0, and any rows
// after them are left alone. One of the regions may be the zero Region if all its counts are 0. To work in place, pass
// the same region and the same counts for both.
func (g *Group) AllToAllV(ctx context.Context, dst dma.Region, dstRows []int, src dma.Region, srcRows []int, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{
		Kind: plan.AllToAllV, Dst: openRegion(&dst), Src: openRegion(&src), DstRows: dstRows, SrcRows: srcRows, Site: ledger.Caller(),
	}, options)
}

// StartBarrier returns an event that fires once every member has called it or [Group.Barrier], and the preconditions
// of all of them have fired.
func (g *Group) StartBarrier(ctx context.Context, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.Barrier, Site: ledger.Caller()}, options)
}

// NamedBarrier is like [Group.StartBarrier], but members that give different names have made different calls. Start
// one before each collective of another library, with a name such as "MPI_Allreduce[8 x double]", and the watchdog
// reports the ranks that skip that collective or make another. The name is one line of at most 200 bytes. To
// cost little, named barriers run in batches, so the event may fire 0.2 s late.
func (g *Group) NamedBarrier(ctx context.Context, name string, options ...OpOption) Event {
	return g.start(ctx, &collective.RegionCall{Kind: plan.Barrier, Name: name, Site: ledger.Caller()}, options)
}

func (g *Group) start(ctx context.Context, call *collective.RegionCall, options []OpOption) Event {
	s, after := g.rt.resolveWithoutSignal(ledger.Collective, options, make([]event.ID, 0, usualPreconditions))
	call.Limit = s.limit
	return Event{g.engine.Start(ctx, g.group, call, after, s.Label)}
}
