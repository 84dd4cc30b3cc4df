package doctor

import (
	"errors"
	"fmt"
	"slices"
)

// A kind says how a memory was allocated.
type kind uint8

const (
	// pageable is host memory from Alloc, and attached is host memory that the application allocated itself.
	pageable kind = iota
	attached
	pinned
	onGPU
)

// An endpoint is the source or the destination of a copy. gpu is the ordinal of the GPU that has the memory, or of the
// GPU for which the memory is pinned.
type endpoint struct {
	rank int
	kind kind
	gpu  int
}

func (e endpoint) String() string {
	if e.kind == onGPU {
		return fmt.Sprintf("rank %d gpu%d", e.rank, e.gpu)
	}
	return fmt.Sprintf("rank %d host", e.rank)
}

type route struct{ src, dst endpoint }

func (r route) usesGPU() bool { return r.src.kind == onGPU || r.dst.kind == onGPU }

// A distance says how far apart the endpoints of a copy are.
type distance uint8

const (
	withinRank distance = iota
	// betweenGPUs is between two GPUs of one rank.
	betweenGPUs
	// sharingMemory is between two ranks of a host that may map each other's memory.
	sharingMemory
	withinNode
	acrossNodes
)

// A checkSpec describes a kind of copy to check. A given job may not be able to make it.
type checkSpec struct {
	name     string
	src, dst kind
	distance distance
	// path is the path that the copy should take. It is set only if Sluice can fall back to a slower one.
	path string
}

var checkSpecs = []checkSpec{
	{name: "host, within a rank"},
	{name: "host, within a node", distance: sharingMemory, path: "mapped"},
	{name: "attached, within a node", src: attached, dst: attached, distance: withinNode},
	{name: "host, across nodes", distance: acrossNodes},
	{name: "pageable host to GPU", dst: onGPU},
	{name: "GPU to pageable host", src: onGPU},
	{name: "pinned host to GPU", src: pinned, dst: onGPU},
	{name: "GPU to pinned host", src: onGPU, dst: pinned},
	{name: "GPU, in-device", src: onGPU, dst: onGPU},
	{name: "GPU to GPU, within a rank", src: onGPU, dst: onGPU, distance: betweenGPUs, path: "gpu-peer"},
	{name: "GPU to GPU, within a node", src: onGPU, dst: onGPU, distance: sharingMemory, path: "gpu-ipc"},
	{name: "GPU to host, within a node", src: onGPU, distance: withinNode},
	{name: "GPU to GPU, across nodes", src: onGPU, dst: onGPU, distance: acrossNodes},
}

func (k kind) needsGPU() bool { return k == pinned || k == onGPU }

// choose returns the job's first route that fits the check, or an error that says why there is none.
func (p checkSpec) choose(j job) (route, error) {
	for src := range j {
		for _, from := range j.endpoints(src, p.src) {
			if r, found := p.chooseFrom(j, from); found {
				return r, nil
			}
		}
	}
	return route{}, p.whySkipped(j)
}

// chooseFrom returns a route that starts at from. It prefers a destination on a different GPU, because ranks usually
// have different GPUs.
func (p checkSpec) chooseFrom(j job, from endpoint) (first route, found bool) {
	for dst := range j {
		for _, to := range j.endpoints(dst, p.dst) {
			switch r := (route{from, to}); {
			case !j.hasDistance(r, p.distance):
			case p.distance == withinRank || j.uuid(from) == "" || j.uuid(from) != j.uuid(to):
				return r, true
			case !found:
				first, found = r, true
			}
		}
	}
	return first, found
}

// endpoints returns a rank's memories of one kind.
func (j job) endpoints(rank int, k kind) (all []endpoint) {
	if !k.needsGPU() {
		return []endpoint{{rank: rank, kind: k}}
	}
	for _, ordinal := range j[rank].GPUs {
		all = append(all, endpoint{rank, k, ordinal})
	}
	return all
}

func (j job) hasDistance(r route, s distance) bool {
	src, dst := &j[r.src.rank], &j[r.dst.rank]
	switch s {
	case withinRank:
		return src == dst && (!r.src.kind.needsGPU() || !r.dst.kind.needsGPU() || r.src.gpu == r.dst.gpu)
	case betweenGPUs:
		return src == dst && r.src.gpu != r.dst.gpu
	case sharingMemory:
		return j.hasDistance(r, withinNode) && src.Mappable && dst.Mappable
	case withinNode:
		return src != dst && src.Node == dst.Node
	}
	return src.Node != dst.Node
}

func (p checkSpec) whySkipped(j job) error {
	lacks := func(s distance) bool {
		return !slices.ContainsFunc(j, func(a Rank) bool {
			return slices.ContainsFunc(j, func(b Rank) bool { return j.hasDistance(route{endpoint{rank: a.Rank}, endpoint{rank: b.Rank}}, s) })
		})
	}
	switch {
	case (p.src.needsGPU() || p.dst.needsGPU()) && !slices.ContainsFunc(j, func(r Rank) bool { return len(r.GPUs) > 0 }):
		return errors.New("no rank has a GPU")
	case p.distance == betweenGPUs && slices.ContainsFunc(j, func(r Rank) bool { return len(r.VisibleGPUs) > 1 }):
		return errors.New("no rank has two GPUs; give each two with -ll:gpu 2")
	case p.distance == betweenGPUs:
		return errors.New("no rank can see two GPUs")
	case p.distance == acrossNodes && lacks(acrossNodes):
		return errors.New("the job has one node")
	case p.distance != acrossNodes && lacks(withinNode):
		return errors.New("no node has two ranks")
	case lacks(p.distance):
		return errors.New("-ll:networks leaves out shm, so ranks do not share memory")
	}
	return errors.New("too few of those ranks have a GPU")
}
