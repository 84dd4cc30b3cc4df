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
