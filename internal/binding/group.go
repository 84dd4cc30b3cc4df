package binding

// #include "thread.h"
import "C"

import (
	"unsafe"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A group is what a sluice_group names.
type group struct {
	rank  *rank
	group *collective.Group
}

func (g *group) owner() *rank { return g.rank }

//export goWorld
func goWorld(t *C.threadState, rt C.sluice_runtime, handle *C.sluice_group) C.sluice_code {
	c := begin(t, rt)
	need(&c, handle, "world")
	if c.err == nil {
		*handle = c.rank.world
	}
	return c.check(c.err)
}

//export goGroupNew
func goGroupNew(t *C.threadState, rt C.sluice_runtime, name *C.char, members *C.int, count C.size_t, handle *C.sluice_group) C.sluice_code {
	c := begin(t, rt)
	need(&c, name, "name")
	ranks := integers(&c, members, count, "ranks")
	if need(&c, handle, "group") {
		handle.id = 0
	}
	if c.err != nil {
		return c.refused()
	}
	g, err := c.rank.NewGroup(C.GoString(name), ranks)
	if err == nil {
		handle.id = newHandle(&group{rank: c.rank, group: g})
	}
	return c.check(err)
}

//export goGroupFree
func goGroupFree(t *C.threadState, handle C.sluice_group) C.sluice_code {
	if c := beginCollective(t, handle); c.err == nil && handle == c.rank.world {
		return C.SLUICE_OK // Every caller of sluice_world shares this handle, so it lasts as long as the runtime.
	}
	return freeHandle[*group](t, handle.id, "sluice_group")
}

// A collectiveCall is a call on a group.
type collectiveCall struct {
	call
	group *collective.Group
	from  ledger.Site
}

func beginCollective(t *C.threadState, handle C.sluice_group) collectiveCall {
	c := collectiveCall{call: newCall(t)}
	c.from = c.site()
	if g := lookUp[*group](&c.call, handle.id, "sluice_group"); g != nil {
		c.group = g.group
	}
	return c
}

// start submits a collective on two regions, either of which may be null if this member does not need it.
func (c *collectiveCall) start(r collective.RegionCall, to, from *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	var o options
	var dst, src region.Region
	c.optionsWithoutSignal(&o, given, ledger.Collective)
	isRoot := c.err == nil && r.Root == c.rank.Engine.Rank
	switch r.Kind {
	case plan.Barrier:
	case plan.Broadcast:
		r.Dst = &dst
		c.region(&dst, to, "region")
	case plan.AllToAllV:
		r.Dst, r.Src = &dst, &src
		c.regionOfRows(&dst, to, r.DstRows, "dst")
		c.regionOfRows(&src, from, r.SrcRows, "src")
	default:
		r.Dst, r.Src = &dst, &src
		if isRoot || !r.Kind.Rooted() || r.Kind == plan.Scatter {
			c.region(&dst, to, "dst")
		}
		if isRoot || r.Kind != plan.Scatter {
			c.region(&src, from, "src")
		}
	}
	c.unalias(&dst, &src)
	if c.err != nil {
		return c.refusedOperation(ledger.Collective, &o, done)
	}
	r.Site, r.Limit = c.from, o.limit
	return c.submitted(c.rank.Collectives.Start(o.ctx, c.group, &r, o.after, o.Label), done)
}

//export goGroupBarrier
func goGroupBarrier(t *C.threadState, g C.sluice_group, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.Barrier}, nil, nil, given, done)
}

//export goGroupNamedBarrier
func goGroupNamedBarrier(t *C.threadState, g C.sluice_group, name *C.char, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	need(&c.call, name, "name")
	return c.start(collective.RegionCall{Kind: plan.Barrier, Name: C.GoString(name)}, nil, nil, given, done)
}

//export goGroupBroadcast
func goGroupBroadcast(t *C.threadState, g C.sluice_group, root C.int, r *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.Broadcast, Root: int(root)}, r, nil, given, done)
}

//export goGroupAllReduce
func goGroupAllReduce(t *C.threadState, g C.sluice_group, dst, src *C.sluice_region, op C.sluice_operator, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.AllReduce, Operator: c.operator(op)}, dst, src, given, done)
}

//export goGroupReduce
func goGroupReduce(t *C.threadState, g C.sluice_group, root C.int, dst, src *C.sluice_region, op C.sluice_operator, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.Reduce, Root: int(root), Operator: c.operator(op)}, dst, src, given, done)
}

//export goGroupReduceScatter
func goGroupReduceScatter(t *C.threadState, g C.sluice_group, dst, src *C.sluice_region, op C.sluice_operator, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.ReduceScatter, Operator: c.operator(op)}, dst, src, given, done)
}

//export goGroupAllGather
func goGroupAllGather(t *C.threadState, g C.sluice_group, dst, src *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.AllGather}, dst, src, given, done)
}

//export goGroupGather
func goGroupGather(t *C.threadState, g C.sluice_group, root C.int, dst, src *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.Gather, Root: int(root)}, dst, src, given, done)
}

//export goGroupScatter
func goGroupScatter(t *C.threadState, g C.sluice_group, root C.int, dst, src *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.Scatter, Root: int(root)}, dst, src, given, done)
}

//export goGroupAllToAll
func goGroupAllToAll(t *C.threadState, g C.sluice_group, dst, src *C.sluice_region, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{Kind: plan.AllToAll}, dst, src, given, done)
}

//export goGroupAllToAllV
func goGroupAllToAllV(t *C.threadState, g C.sluice_group, dst *C.sluice_region, dstRows *C.int64_t, src *C.sluice_region, srcRows *C.int64_t,
	count C.size_t, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := beginCollective(t, g)
	return c.start(collective.RegionCall{
		Kind: plan.AllToAllV, DstRows: integers(&c.call, dstRows, count, "dst_rows"), SrcRows: integers(&c.call, srcRows, count, "src_rows"),
	}, dst, src, given, done)
}

//export goGroupAllGatherValue
func goGroupAllGatherValue(t *C.threadState, g C.sluice_group, signature *C.char, value unsafe.Pointer, size C.size_t, all *C.sluice_value) C.sluice_code {
	c := beginCollective(t, g)
	valueType := c.valueType(signature)
	encoded := c.value(valueType, value, size, "value")
	c.clearValue(all, "all")
	if c.err != nil {
		return c.refused()
	}
	joined, err := c.rank.AllGather(c.context(), c.group, valueType, encoded, c.from)
	if err == nil {
		putValue(all, joined)
	}
	return c.end(err)
}

//export goGroupBroadcastValue
func goGroupBroadcastValue(t *C.threadState, g C.sluice_group, root C.int, signature *C.char, value unsafe.Pointer, size C.size_t,
	result *C.sluice_value) C.sluice_code {
	c := beginCollective(t, g)
	valueType := c.valueType(signature)
	var encoded []byte
	if c.err == nil && int(root) == c.rank.Engine.Rank {
		encoded = c.value(valueType, value, size, "value")
	}
	c.clearValue(result, "result")
	if c.err != nil {
		return c.refused()
	}
	encoded, err := c.rank.Broadcast(c.context(), c.group, int(root), valueType, encoded, c.from)
	if err == nil {
		putValue(result, encoded)
	}
	return c.end(err)
}

//export goGroupAllReduceValue
func goGroupAllReduceValue(t *C.threadState, g C.sluice_group, kind C.sluice_type, numbers unsafe.Pointer, count C.size_t, op C.sluice_operator) C.sluice_code {
	c := beginCollective(t, g)
	number, operator := c.element(kind), c.operator(op)
	if c.err == nil && count > C.size_t(maxListBytes/number.Bytes) {
		c.invalid("the argument numbers cannot have %d entries", uint64(count))
	}
	memory := list(&c.call, (*byte)(numbers), count*C.size_t(number.Bytes), "numbers")
	if c.err != nil {
		return c.refused()
	}
	return c.end(c.rank.AllReduce(c.context(), c.group, number, memory, operator, c.from))
}
