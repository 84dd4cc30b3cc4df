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
)

// fitsEager reports whether a call's data is within a limit. The members of an AllToAllV may get different answers.
func (c *callState) fitsEager(limit int64) bool { return c.shape.TotalBytes() <= limit }

// giveData puts this member's data into the exchange.
func (c *call) giveData() {
	s := &c.shape
	c.merge = merge{kernel: s.Kernel, routes: s.Kind.Routes()}
	switch {
	case c.values != nil:
		c.giveValue()
	case s.Bytes > 0 && (c.own.onGPU() || !c.fitsEager(maxEagerBytes)):
		c.lacks = notEager
	case s.Kind.Routes():
		c.withMemory(&c.own.src, "source", c.packBlocks)
	case s.Kind == plan.Broadcast && s.Self == s.Root:
		c.withMemory(&c.own.dst, "source", c.packWhole)
	default:
		c.withMemory(&c.own.src, "source", c.packWhole)
	}
	if tree := plan.NewTree(s.Members); s.Kernel != 0 && tree.HalvesLeaf(s.Kernel, tree.Leaf(s.Self)) {
		s.Kernel.Scale(c.value, 1, 2)
	}
}

func (b *buffers) onGPU() bool {
	onGPU := func(end *datapath.End) bool { return end.Layout.Run > 0 && !end.OnHost() }
	return onGPU(&b.src) || onGPU(&b.dst)
}

// withMemory calls f with a cursor at the start of one of the call's regions, and records any failure. The cursor has
// no memory if the call has no bytes to copy.
func (c *call) withMemory(end *datapath.End, role string, f func(datapath.Cursor) *fault.Error) {
	var err *fault.Error
	if end.Layout.Run > 0 && end.OnHost() {
		err = c.engine.dma.Pin(&c.ref, end)
	}
	if err == nil {
		err = f(datapath.Cursor{Ref: &c.ref, Layout: &end.Layout})
	}
	if intact := c.ref.Release(); !intact {
		err = mem.Freed(end.Rank())
	}
	c.failure = cmp.Or(c.failure, err.In(role))
}

// pack appends n bytes from a position of a region to the exchange's value.
func (c *call) pack(from datapath.Cursor, at, n int64) *fault.Error {
	if n == 0 {
		return nil
	}
	start := len(c.value)
	c.value = slices.Grow(c.value, int(n))[:start+int(n)]
	from.Position = at
	return c.engine.dma.Host().Pack(c.value[start:], from)
}

func (c *call) packWhole(from datapath.Cursor) *fault.Error {
	return c.pack(from, 0, from.Layout.Bytes())
}

func (c *call) packBlocks(from datapath.Cursor) *fault.Error {
	for member := range c.shape.Members {
		at, n := c.shape.SrcBlock(member)
		c.value = appendBlockHeader(c.value, c.shape.Self, member, int(n))
		if err := c.pack(from, at, n); err != nil {
			return err
		}
	}
	c.routeOwn()
	return nil
}

// routeOwn gives the blocks in the exchange's value to its router.
func (c *call) routeOwn() {
	c.router.add(c.value, c.shape.Members)
	c.value = nil
}

// takeData ends a call whose exchange has brought the data.
func (c *call) takeData() {
	s := &c.shape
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
	switch {
	case c.values != nil:
		c.values.result = slices.Clone(result)
	case c.failure == nil && c.own.dst.Layout.Run > 0 && (s.Kind != plan.Broadcast || s.Self != s.Root):
		c.withMemory(&c.own.dst, "destination", func(to datapath.Cursor) *fault.Error { return c.engine.dma.Host().Unpack(to, result) })
	}
	c.end(c.failure)
}

// takeBlocks is takeData for an all-to-all.
func (c *call) takeBlocks() {
	if complete := c.sortRouted(); !complete {
		c.end(errOtherValues)
		return
	}
	if c.shape.Kind == plan.AllToAll {
		c.unpackBlocks(c.router.blocks)
		return
	}
	// The next exchange resets the router, so take the blocks and their buffers away from it.
	received := c.router
	c.router = router{}
	c.compareCounts(func(member int) int64 { return int64(len(received.blocks[member].data())) }, func(c *call) {
		c.router = received
		c.unpackBlocks(received.blocks)
	})
}

func (c *call) unpackBlocks(blocks []block) {
	if c.failure != nil {
		c.end(c.failure)
		return
	}
	c.withMemory(&c.own.dst, "destination", func(to datapath.Cursor) (err *fault.Error) {
		for member := 0; member < len(blocks) && err == nil; member++ {
			at, n := c.shape.DstBlock(member)
			to.Position = at
			if data := blocks[member].data(); int64(len(data)) != n {
				err = errOtherValues
			} else if n > 0 {
				err = c.engine.dma.Host().Unpack(to, data)
			}
		}
		return err
	})
	c.end(c.failure)
}
