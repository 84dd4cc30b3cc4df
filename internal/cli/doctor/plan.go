package doctor

import (
	"errors"
	"fmt"
	"slices"
)

// A kind is a sort of memory.
type kind uint8

const (
	// pageable is what Alloc gives in host memory, and attached is the application's own.
	pageable kind = iota
	attached
	pinned
	onGPU
)

// An end is where a copy starts or ends. gpu is the ordinal of a device, or of the one
// that memory is pinned for.
type end struct {
	rank int
	kind kind
	gpu  int
}

func (e end) String() string {
	if e.kind == onGPU {
		return fmt.Sprintf("rank %d gpu%d", e.rank, e.gpu)
	}
	return fmt.Sprintf("rank %d host", e.rank)
}

type route struct{ src, dst end }

func (r route) usesGPU() bool { return r.src.kind == onGPU || r.dst.kind == onGPU }

// A span is how far apart the ends of a copy are.
type span uint8

const (
	withinRank span = iota
	// betweenGPUs is within a rank too.
	betweenGPUs
	// sharingMemory is between two ranks of a node that may map each other's memory.
	sharingMemory
	withinNode
	acrossNodes
)

// A probe is a kind of copy that a job may allow.
type probe struct {
	name     string
	src, dst kind
	span     span
	// path is the one that it should take, if there is a slower one to fall back on.
	path string
}

var probes = []probe{
	{name: "host, within a rank"},
	{name: "host, within a node", span: sharingMemory, path: "mapped"},
	{name: "attached, within a node", src: attached, dst: attached, span: withinNode},
	{name: "host, across nodes", span: acrossNodes},
	{name: "pageable host to GPU", dst: onGPU},
	{name: "GPU to pageable host", src: onGPU},
	{name: "pinned host to GPU", src: pinned, dst: onGPU},
	{name: "GPU to pinned host", src: onGPU, dst: pinned},
	{name: "GPU, in-device", src: onGPU, dst: onGPU},
	{name: "GPU to GPU, within a rank", src: onGPU, dst: onGPU, span: betweenGPUs, path: "gpu-peer"},
	{name: "GPU to GPU, within a node", src: onGPU, dst: onGPU, span: sharingMemory, path: "gpu-ipc"},
	{name: "GPU to host, within a node", src: onGPU, span: withinNode},
	{name: "GPU to GPU, across nodes", src: onGPU, dst: onGPU, span: acrossNodes},
}

func (k kind) needsGPU() bool { return k == pinned || k == onGPU }

// choose returns the first route that the job has for the probe, or why it has none.
func (p probe) choose(j job) (route, error) {
	for src := range j {
		for _, from := range j.ends(src, p.src) {
			if r, found := p.chooseFrom(j, from); found {
				return r, nil
			}
		}
	}
	return route{}, p.absence(j)
}

// chooseFrom prefers another GPU to the source's, since that is how jobs are usually laid out.
func (p probe) chooseFrom(j job, from end) (first route, found bool) {
	for dst := range j {
		for _, to := range j.ends(dst, p.dst) {
			switch r := (route{from, to}); {
			case !j.spans(r, p.span):
			case p.span == withinRank || j.uuid(from) == "" || j.uuid(from) != j.uuid(to):
				return r, true
			case !found:
				first, found = r, true
			}
		}
	}
	return first, found
}

// ends returns a rank's memories of a kind.
func (j job) ends(rank int, k kind) (ends []end) {
	if !k.needsGPU() {
		return []end{{rank: rank, kind: k}}
	}
	for _, ordinal := range j[rank].GPUs {
		ends = append(ends, end{rank, k, ordinal})
	}
	return ends
}

func (j job) spans(r route, s span) bool {
	src, dst := &j[r.src.rank], &j[r.dst.rank]
	switch s {
	case withinRank:
		return src == dst && (!r.src.kind.needsGPU() || !r.dst.kind.needsGPU() || r.src.gpu == r.dst.gpu)
	case betweenGPUs:
		return src == dst && r.src.gpu != r.dst.gpu
	case sharingMemory:
		return j.spans(r, withinNode) && src.Mappable && dst.Mappable
	case withinNode:
		return src != dst && src.Node == dst.Node
	}
	return src.Node != dst.Node
}

// absence names the first thing that the job lacks for the probe.
func (p probe) absence(j job) error {
	lacks := func(s span) bool {
		return !slices.ContainsFunc(j, func(a Rank) bool {
			return slices.ContainsFunc(j, func(b Rank) bool { return j.spans(route{end{rank: a.Rank}, end{rank: b.Rank}}, s) })
		})
	}
	switch {
	case (p.src.needsGPU() || p.dst.needsGPU()) && !slices.ContainsFunc(j, func(r Rank) bool { return len(r.GPUs) > 0 }):
		return errors.New("no rank has a GPU")
	case p.span == betweenGPUs && slices.ContainsFunc(j, func(r Rank) bool { return len(r.VisibleGPUs) > 1 }):
		return errors.New("no rank has two GPUs; give each two with -ll:gpu 2")
	case p.span == betweenGPUs:
		return errors.New("no rank can see two GPUs")
	case p.span == acrossNodes && lacks(acrossNodes):
		return errors.New("the job has one node")
	case p.span != acrossNodes && lacks(withinNode):
		return errors.New("no node has two ranks")
	case lacks(p.span):
		return errors.New("-ll:networks leaves out shm, so ranks do not share memory")
	}
	return errors.New("too few of those ranks have a GPU")
}
