package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/rdma"
)

// askSource is the planner's answer if only the rank that owns the source can do a copy. That rank plans it again.
const askSource = region.PathNone

// A pathSet has a bit for each path.
type pathSet uint32

// memcpyPaths are those on which this rank's own threads move the bytes.
const memcpyPaths pathSet = 1<<region.PathMemcpy | 1<<region.PathMapped

func (s pathSet) has(path region.Path) bool { return s&(1<<path) != 0 }

// A planner has the facts about a rank that decide the paths of its copies. They never change, so it needs no lock.
type planner struct {
	rank           int
	mayShareMemory func(a, b int) bool
	network        rdma.Network
}

// choose returns the best path for a copy, apart from the paths that have refused it. It has no side effects.
//
// A path refuses a copy if it finds that it cannot carry it, as when memory cannot be mapped or registered, and the
// engine then asks again. The last choice for each kind of copy never refuses. For a stream, choose returns
// PathStreamed or PathStaged, to which the stream adds its network once the link is connected.
func (p *planner) choose(s *datapath.Spec, refused pathSet) region.Path {
	ownSrc, ownDst, onGPU := s.Src.Rank() == p.rank, s.Dst.Rank() == p.rank, s.InvolvesGPU()
	// Only the owner of its destination applies a reduction, and no rank can map another's attached memory.
	mayWrite := ownDst || s.Kernel == 0 && !s.Dst.Handle.Attached()
	mayRead := ownSrc || !s.Src.Handle.Attached()
	switch {
	case !onGPU && mayWrite && mayRead && (ownSrc && ownDst || refused&memcpyPaths == 0):
		return memcpyPath(s.Dst.Place.Rank, s.Src.Place.Rank)
	case !ownSrc:
		return askSource

	// The destination is another rank's.
	case !ownDst && p.suitsIPC(s) && !refused.has(region.PathIPC):
		return region.PathIPC
	case !ownDst && onGPU && p.suitsRDMA(s) && p.network.BindCUDA && !refused.has(region.PathGPUDirect):
		return region.PathGPUDirect
	case !ownDst && onGPU:
		return region.PathStaged
	case !ownDst && p.suitsRDMA(s) && !refused.has(region.PathPut):
		return region.PathPut
	case !ownDst:
		return region.PathStreamed

	// Both ends are this rank's, and at least one is on a GPU.
	case s.Kernel != 0 || s.Pattern != nil && refused.has(region.PathGPU):
		return region.PathStagedHost
	case s.Src.OnHost() || s.Dst.OnHost():
		return region.PathHostGPU
	case s.Src.Place != s.Dst.Place && !refused.has(region.PathPeer):
		return region.PathPeer
	}
	return region.PathGPU
}

func (p *planner) suitsIPC(s *datapath.Spec) bool {
	return !s.Src.OnHost() && !s.Dst.OnHost() && s.Kernel == 0 && s.Bytes > 0 && p.mayShareMemory(p.rank, s.Dst.Rank())
}

func (p *planner) suitsRDMA(s *datapath.Spec) bool {
	return s.Bytes >= rdma.MinBytes && min(s.Src.Layout.Run, s.Dst.Layout.Run) >= rdma.MinRunBytes && s.Kernel == 0 &&
		p.network.Registrar != nil && p.network.Reaches(s.Dst.Rank())
}

func memcpyPath(dstRank, srcRank int32) region.Path {
	if dstRank == srcRank {
		return region.PathMemcpy
	}
	return region.PathMapped
}

// canMemcpy reports whether the planner prefers a memcpy, and this rank has mapped the allocation tables of both ends'
// ranks. Pinning an end may still fail for lack of address space (see isUnmapped). It needs no lock.
func (e *Engine) canMemcpy(s *datapath.Spec) bool {
	return memcpyPaths.has(e.planner.choose(s, 0)) && e.Space.CanMap(s.Dst.Rank()) && e.Space.CanMap(s.Src.Rank())
}

// isUnmapped reports whether pinning has failed because there is no room to map another rank's memory.
func isUnmapped(err *fault.Error) bool { return err != nil && err.Code == fault.Unshared }
