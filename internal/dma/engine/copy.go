package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// maxLockedBytes is the largest memcpy that is done while holding the rank's lock.
const maxLockedBytes = 32 << 10

// An activeCopy takes a copy from the choice of its path until its memory is released. It implements datapath.Owner.
type activeCopy struct {
	datapath.Copy
	engine *Engine
	// origin is the *requestedCopy, *servedCopy, *piece or *Part that contains this copy and gets its result.
	origin   any
	inActive fifo.Link[*activeCopy]
	refused  pathSet
	// unconfirmed is set while it has failed, and only waits for a confirmation (verdict.go).
	unconfirmed bool
	// verdict is set if one of its ranks is lost and it could not be stopped, so that it may never end.
	verdict *fault.Error

	// Small copies between ranks use a stream or a request. Their state is embedded here, so it needs no free list.
	stream  stream
	request request
	// delivery is for a signal that follows the bytes.
	delivery counter.Delivery
}

// start plans the copy and starts its path. The caller must have set Spec, Serial and Signal.
func (c *activeCopy) start(e *Engine, origin any, entry *ledger.Entry) {
	c.engine, c.origin, c.Entry, c.Owner = e, origin, entry, c
	c.Err, c.Stopper, c.verdict, c.SignalFollows = nil, nil, nil, false
	c.request.path = region.PathNone
	e.active.Push(&c.inActive, c)
	err := e.Core.PairError(c.Src.Rank(), c.Dst.Rank())
	if err == nil && c.Signal.IsSet() && c.Dst.Rank() == e.Rank {
		err = e.Counters.Accepts(&c.Signal)
	}
	if err == nil {
		err = c.planAndPin()
		if e.verbose {
			c.logPlan()
		}
	}
	if err != nil {
		c.Path = region.PathNone
		c.Finish(err)
		return
	}
	c.startPath()
}

// planAndPin chooses the first path, and pins the ends that it accesses. Any fallback path needs the same pins.
func (c *activeCopy) planAndPin() *fault.Error {
	e := c.engine
	// Serial is set for a revocable request, whose bytes must go over the link so that the requester can reject them.
	if c.Serial == 0 && e.canMemcpy(&c.Spec) {
		c.Path = memcpyPath(c.Dst.Place.Rank, c.Src.Place.Rank)
		if err := e.PinBoth(&c.Pins, &c.Spec); !isUnmapped(err) {
			return err
		}
	}
	c.refused = memcpyPaths
	c.Path = e.planner.choose(&c.Spec, c.refused)
	switch {
	case c.Path == askSource:
		return nil
	case c.Dst.Rank() != e.Rank:
		return e.Pin(&c.From, &c.Src).In("source")
	}
	return e.PinBoth(&c.Pins, &c.Spec)
}

func (c *activeCopy) startPath() {
	switch e := c.engine; c.Path {
	case region.PathMemcpy, region.PathMapped:
		if c.Bytes <= maxLockedBytes {
			c.Finish(e.host.Move(&c.Spec, &c.Pins, 0, c.Bytes))
		} else {
			e.host.Start(&c.Copy)
		}
	case askSource:
		c.request.start(c)
	case region.PathStreamed, region.PathStaged:
		c.stream.start(c)
	case region.PathPut, region.PathGPUDirect:
		e.rdma.Start(&c.Copy)
	case region.PathIPC:
		e.ipc.Start(&c.Copy)
	case region.PathGPU, region.PathPeer, region.PathHostGPU:
		e.gpu.Start(&c.Copy)
	case region.PathStagedHost:
		e.staging.Start(&c.Copy)
	}
}

// Replan implements datapath.Owner.
func (c *activeCopy) Replan() {
	c.refused |= 1 << c.Path
	c.Path = c.engine.planner.choose(&c.Spec, c.refused)
	c.Stopper = nil
	c.startPath()
}

// stop ends the copy with err as soon as its path can.
func (c *activeCopy) stop(err *fault.Error) {
	if c.unconfirmed {
		return
	}
	c.Err = err
	if c.Stopper != nil {
		c.Stopper.Stop(err)
	}
}

// Finish implements datapath.Owner.
func (c *activeCopy) Finish(err *fault.Error) {
	freed := c.Release(c.Memories())
	if err == nil {
		err = freed
	}
	if err == nil && c.Signal.IsSet() && !c.carriesSignal() {
		c.sendSignal()
	} else {
		c.end(err)
	}
}

// end gives the result of a copy whose memory has been released to its origin.
func (c *activeCopy) end(err *fault.Error) {
	e, path := c.engine, c.Path
	if path == askSource {
		path = c.request.path
	} else if err == nil && c.Pattern == nil {
		e.Ledger.Traffic.Add(c.Src.Rank(), c.Dst.Rank(), c.Bytes)
	}
	c.Entry.Outcome.Path = path
	if err != nil {
		c.Entry.Outcome.Err = err
	}
	c.Pattern = nil
	e.active.Remove(&c.inActive)

	switch origin := c.origin.(type) {
	case *requestedCopy:
		origin.finish(path, err)
	case *servedCopy:
		origin.finish(path, err)
	case *piece:
		origin.finish(path, err)
	case *Part:
		origin.finish(path, err)
	}
}

func (c *activeCopy) logPlan() {
	if requested, ok := c.origin.(*requestedCopy); ok {
		requested.logStart()
	}
	method := "device"
	switch {
	case memcpyPaths.has(c.Path):
		method = "memcpy"
	case c.Path == askSource:
		method = "request"
	case c.Dst.Rank() != c.engine.Rank:
		method = "stream"
	case c.Path == region.PathStagedHost:
		method = "staging"
	}
	c.engine.config.PlanLog.Info("plan for "+logName(&c.Entry.Info), "method", method, "src", c.Src.Layout.String(), "dst", c.Dst.Layout.String())
}

func logName(info *ledger.Info) string {
	return fmt.Sprintf("dma request %d:%d", info.Requester, info.Number)
}
