package runtime

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// A storage is a sort of memory that a region can lie in.
type storage string

const (
	allocated storage = "allocated"
	attached  storage = "attached"
	onDevice  storage = "gpu"
)

// A site is a storage of one rank.
type site struct {
	rank    int
	storage storage
}

// regionAt returns a region of zeros.
func regionAt[T any](j *job, at site, shape ...int) dma.Region {
	rt := j.ranks[at.rank]
	if at.storage != attached {
		return must(Alloc[T](rt, memoryOf(rt, at.storage == onDevice), shape...))
	}
	elements := 1
	for _, extent := range shape {
		elements *= extent
	}
	return must(Attach(rt, make([]T, elements), shape...))
}

// end frees or detaches a region.
func (j *job) end(r dma.Region, s storage) error {
	rt := j.ranks[r.Memory().Rank()]
	if s == attached {
		return rt.Detach(bg, r)
	}
	return rt.Free(r)
}

// A route is where an operation reads and writes, and who asks for it.
type route struct {
	// network is how ranks 0 to 2 of the job reach each other.
	network   string
	src, dst  site
	requester int
}

func (r route) String() string {
	return fmt.Sprintf("%s%d_to_%s%d_by%d", r.src.storage, r.src.rank, r.dst.storage, r.dst.rank, r.requester)
}

// local reports whether the bytes stay within a rank.
func (r route) local() bool { return r.src.rank == r.dst.rank }

func (r route) usesGPU() bool { return r.src.storage == onDevice || r.dst.storage == onDevice }

// routesOver returns every route between the storages: within the requester, within
// another rank, from the requester, to it, and past it.
func routesOver(network string, storages ...storage) (routes []route) {
	for _, from := range storages {
		for _, to := range storages {
			for _, ranks := range [][3]int{{0, 0, 0}, {0, 0, 2}, {0, 1, 0}, {0, 1, 1}, {0, 1, 2}} {
				routes = append(routes, route{network, site{ranks[0], from}, site{ranks[1], to}, ranks[2]})
			}
		}
	}
	return routes
}

// onEachNetwork runs a test on real jobs of three ranks: on one machine, on three, and
// in containers that share only their rings. Each comes without GPUs and with them.
func onEachNetwork(t *testing.T, args string, test func(t *testing.T, j *job, routes []route)) {
	for network, s := range map[string]spec{
		"mapped": {nodes: 1}, "tcp": {nodes: 3}, "shm": {nodes: 1, args: "-level net=error", adjust: unmappable},
	} {
		s.ranks, s.args = 3, s.args+" "+args
		t.Run(network, func(t *testing.T) { test(t, newJob(t, s), routesOver(network, allocated, attached)) })
		if network == "shm" {
			// GPU memory is never mapped, so it has been over the rings already.
			continue
		}
		t.Run(network+"+gpu", func(t *testing.T) {
			var routes []route
			for _, r := range routesOver(network, allocated, attached, onDevice) {
				// To a GPU, attached memory differs only within its rank.
				if r.usesGPU() && (r.local() || r.src.storage != attached && r.dst.storage != attached) {
					routes = append(routes, r)
				}
			}
			s.cuda = gputest.Library(t)
			test(t, newJob(t, s), routes)
		})
	}
}

// onEachRoute runs a test on every route of every network. rt is its requester.
func onEachRoute(t *testing.T, args string, test func(t *testing.T, j *job, rt *Runtime, r route)) {
	onEachNetwork(t, args, func(t *testing.T, j *job, routes []route) {
		for _, r := range routes {
			t.Run(r.String(), func(t *testing.T) { test(t, j.under(t), j.ranks[r.requester], r) })
		}
	})
}

// under returns the job as a subtest may use it.
func (j *job) under(t tester) *job {
	return &job{t: t, ranks: j.ranks, data: j.data, control: j.control}
}

// A chore is one of the kinds of operation, set up so that it leaves a destination
// of zeros with the bytes of its source. Both have one dimension.
type chore struct {
	name string
	// pieces is how many copies it is made of.
	pieces int
	submit func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event
}

// choreBlocks is more than may be under way at once.
const choreBlocks = 600

var chores = []chore{
	{"copy", 1, func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event {
		return rt.Copy(bg, dst, src, options...)
	}},
	{"reduction", 1, func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event {
		return Reduce[uint8](bg, rt, dst, src, Max, options...)
	}},
	{"fields", 2, func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event {
		n := int(src.Bytes())
		return rt.CopyFields(bg, []dma.Region{span(dst, 9, n), span(dst, 0, 9)}, []dma.Region{span(src, 9, n), span(src, 0, 9)}, options...)
	}},
	{"blocks", choreBlocks, func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event {
		// They go from the end, so that they do not join.
		n, blocks := int(src.Bytes()), make([]dma.Block, choreBlocks)
		for i := range blocks {
			lo, hi := n*(choreBlocks-i-1)/choreBlocks, n*(choreBlocks-i)/choreBlocks
			blocks[i] = dma.Block{Dst: lo, Src: lo, Count: hi - lo}
		}
		return rt.CopyBlocks(bg, dst, src, blocks, options...)
	}},
}

// eachChore runs a subtest for each chore on each route.
func eachChore(t *testing.T, routes []route, test func(t *testing.T, c chore, r route)) {
	for _, c := range chores {
		for _, r := range routes {
			t.Run(c.name+"/"+r.String(), func(t *testing.T) { test(t, c, r) })
		}
	}
}

// streamedRoutes returns the routes between two ranks.
func streamedRoutes(storages ...storage) (routes []route) {
	for _, r := range routesOver("tcp", storages...) {
		if !r.local() {
			routes = append(routes, r)
		}
	}
	return routes
}

// lastingBytes is a size that is not done with before its submit returns.
func (r route) lastingBytes() int {
	if !r.usesGPU() && (r.local() || r.network == "mapped") {
		return 270_000
	}
	return 40_000
}

// ends returns a destination of zeros, and a source that holds noise(1, n).
func (j *job) ends(r route, n int) (dst, src dma.Region) {
	return regionAt[byte](j, r.dst, n), j.store(regionAt[byte](j, r.src, n), noise(1, n))
}

// drain returns once whatever was sent along a route before has arrived.
func (j *job) drain(r route) {
	j.t.Helper()
	rt := j.ranks[r.requester]
	dst, src := j.ends(r, 1)
	check(j.t, rt.Wait(bg, Reduce[uint8](bg, rt, dst, src, Sum)))
}
