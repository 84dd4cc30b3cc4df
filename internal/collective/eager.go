package collective

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
)

// In an eager collective, the data travels in the steps of the exchange that compares the calls. A member copies its
// source at the start, and writes its destination at the end, once it knows that all calls match. Every member gets
// the whole result, except in an all-to-all, and takes what it needs.

const (
	// maxEagerBytes limits the largest region of an eager collective. Beyond it, a transfer's further exchanges cost
	// less than the copies into and out of steps.
	maxEagerBytes = 128 << 10
	// maxMappedEagerBytes is that limit for members that can map each other's regions.
	maxMappedEagerBytes = 8 << 10
	// maxEagerBytesAtOnce limits the sum of those sizes over a rank's exchanges, any number of which can be under way.
	// A call that finds no room becomes a transfer on every member, and transfers take turns.
	maxEagerBytesAtOnce = 32 * maxEagerBytes
)

// fitsEager reports whether a call's data is within a limit. The members of an AllToAllV may get different answers.
func (c *callState) fitsEager(limit int64) bool { return c.shape.TotalBytes() <= limit }

// giveData puts this member's data into the exchange.
func (c *call) giveData() {
	s := &c.shape
	c.merge = merge{kernel: s.Kernel, routes: s.Kind.Routes()}
	tree := plan.NewTree(s.Members)
	halve := s.Kernel != 0 && tree.HalvesLeaf(s.Kernel, tree.Leaf(s.Self))
	switch {
	case c.values != nil:
		c.giveValue()
	case s.Bytes > 0 && (c.own.onGPU() || !c.fitsEager(min(maxEagerBytes, maxEagerBytesAtOnce-c.engine.eagerBytes))):
		c.lacks = notEager
	case s.Kind == plan.Broadcast && s.Self == s.Root:
		c.giveRegion(&c.own.dst, s.Bytes, false)
	case s.Kind.Routes():
		at, n := s.SrcBlock(s.Members - 1)
		c.giveRegion(&c.own.src, at+n, false)
		c.routeOwn(s.SrcBlock)
	default:
		c.giveRegion(&c.own.src, c.own.src.Layout.Bytes(), halve)
	}
	if halve {
		s.Kernel.Scale(c.value, 1, 2)
	}
	c.pinDestination()
	if c.lacks == 0 {
		c.eagerBytes = s.TotalBytes()
		c.engine.eagerBytes += c.eagerBytes
	}
}

// pinDestination fails the call if its destination has been freed, while the other members can still be told. Attached
// memory does not stay pinned, so that Detach does not wait for the other members.
func (c *call) pinDestination() {
	dst := &c.own.dst
	if c.failure != nil || dst.Layout.Run == 0 || !dst.OnHost() {
		return
	}
	c.failure = c.engine.dma.Pin(&c.destination, dst).In("destination")
	switch {
	case c.failure != nil || c.destination.MayFault():
		c.destination.Release()
	case c.shape.Kind == plan.AllReduce && dst.Layout.Dims == 0:
		c.merge.result = c.destination.Host[dst.Layout.Offset:][:dst.Layout.Run]
	}
}

func (b *buffers) onGPU() bool {
	onGPU := func(end *datapath.End) bool { return end.Layout.Run > 0 && !end.OnHost() }
	return onGPU(&b.src) || onGPU(&b.dst)
}

// giveRegion makes the first n bytes of a region the exchange's value. It borrows them if it can, unless mustCopy is set.
func (c *call) giveRegion(end *datapath.End, n int64, mustCopy bool) {
	if n == 0 {
		return
	}
	err := c.engine.dma.Pin(&c.source, end)
	if err == nil && !mustCopy && end.Layout.Dims == 0 && !c.source.MayFault() {
		c.dropValue(&c.engine.buffers)
		c.value, c.borrowed = c.source.Host[end.Layout.Offset:][:n:n], true
		return
	}
	c.value = slices.Grow(c.value, int(n))[:n]
	if err == nil {
		err = c.engine.dma.Host().Pack(c.value, datapath.Cursor{Ref: &c.source, Layout: &end.Layout})
	}
	if intact := c.source.Release(); !intact {
		err = mem.Freed(end.Rank())
	}
	c.failure = err.In("source")
}

// writeDestination calls write with a cursor at the start of the destination, unless the call has failed here or has
// nothing to write. It then ends the call.
func (c *call) writeDestination(write func(datapath.Cursor) *fault.Error) {
	end := &c.own.dst
	if !c.source.Intact() {
		c.failure = cmp.Or(c.failure, mem.Freed(c.engine.node.Rank()).In("source"))
	}
	if c.failure == nil && end.Layout.Run > 0 && end.OnHost() {
		var err *fault.Error
		if !c.destination.Held() {
			err = c.engine.dma.Pin(&c.destination, end)
		}
		if err == nil {
			err = write(datapath.Cursor{Ref: &c.destination, Layout: &end.Layout})
		}
		if intact := c.destination.Release(); !intact {
			err = mem.Freed(end.Rank())
		}
		c.failure = err.In("destination")
	}
	c.end(c.failure)
}

// takeData ends a call whose exchange has brought the data.
func (c *call) takeData() {
	s := &c.shape
	if c.lacks&sourceFreed != 0 {
		c.endWithoutData()
		return
	}
	if s.Kind.Routes() {
		c.takeBlocks()
		return
	}
	result := c.value
	if c.values == nil && int64(len(result)) != s.TotalBytes() {
		c.end(errOtherValues)
		return
	}
	if s.Kind.SplitsSrc() {
		at, n := s.SrcBlock(s.Self)
		result = result[at:][:n]
	}
	if s.Kernel != 0 {
		if numerator, denominator := plan.NewTree(s.Members).Factor(s.Kernel); numerator != denominator {
			s.Kernel.Scale(result, numerator, denominator)
		}
	}
	if c.values != nil {
		c.values.result = slices.Clone(result)
	}
	c.writeDestination(func(to datapath.Cursor) *fault.Error {
		if isThere := c.merge.result != nil && &result[0] == &c.merge.result[0]; isThere || s.Kind == plan.Broadcast && s.Self == s.Root {
			return nil
		}
		return c.engine.dma.Host().Unpack(to, result)
	})
}

var errSourceFreed = fault.New(fault.Handle, "a member has freed its source during the call; free a region only once the call's event has fired")

// endWithoutData fails a call whose data has not all arrived, because a member has freed its source.
func (c *call) endWithoutData() {
	c.failure = cmp.Or(c.failure, errSourceFreed)
	if c.shape.Kind == plan.AllToAllV {
		c.exchangeThen(nil, func(c *call) { c.end(c.failure) }) // The members that have their data compare counts next.
	} else {
		c.end(c.failure)
	}
}

// takeBlocks is takeData for an all-to-all.
func (c *call) takeBlocks() {
	if complete := c.sortRouted(); !complete {
		c.end(errOtherValues)
		return
	}
	if c.shape.Kind == plan.AllToAll {
		c.unpackBlocks()
		return
	}
	// The next exchange resets the router and releases the source, so take both away from it.
	received := c.router
	own := &received.blocks[c.shape.Self]
	own.data, c.router = slices.Clone(own.data), router{}
	if !c.source.Intact() {
		c.failure = cmp.Or(c.failure, mem.Freed(c.engine.node.Rank()).In("source"))
	}
	c.compareCounts(func(member int) int64 { return int64(len(received.blocks[member].data)) }, func(c *call) {
		c.router = received
		c.unpackBlocks()
	})
}

func (c *call) unpackBlocks() {
	c.writeDestination(func(to datapath.Cursor) *fault.Error {
		for member, b := range c.router.blocks {
			at, n := c.shape.DstBlock(member)
			if int64(len(b.data)) != n {
				return errOtherValues
			}
			to.Position = at
			if err := c.engine.dma.Host().Unpack(to, b.data); err != nil {
				return err
			}
		}
		return nil
	})
}
