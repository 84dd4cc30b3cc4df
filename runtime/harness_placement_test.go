package runtime

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A storage is a kind of memory that can hold a region.
type storage string

const (
	allocated storage = "allocated"
	attached  storage = "attached"
	onDevice  storage = "gpu"
)

// A location is one rank's memory of one kind.
type location struct {
	rank    int
	storage storage
}

// regionAt returns a region of zeros.
func regionAt[T any](j *job, at location, shape ...int) dma.Region {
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

// A placement says where a copy's source and destination are, and which rank requests it.
type placement struct {
	// network is how ranks 0 to 2 of the job reach each other.
	network   string
	src, dst  location
	requester int
}

func (p placement) String() string {
	return fmt.Sprintf("%s%d_to_%s%d_by%d", p.src.storage, p.src.rank, p.dst.storage, p.dst.rank, p.requester)
}

// local reports whether the bytes stay within a rank.
func (p placement) local() bool { return p.src.rank == p.dst.rank }

func (p placement) usesGPU() bool { return p.src.storage == onDevice || p.dst.storage == onDevice }

// placementsOver returns every placement between the given kinds of memory. For each pair of kinds it has a copy within
// the requester, a copy within another rank, a put, a get and a third-party copy.
func placementsOver(network string, storages ...storage) (placements []placement) {
	for _, from := range storages {
		for _, to := range storages {
			for _, ranks := range [][3]int{{0, 0, 0}, {0, 0, 2}, {0, 1, 0}, {0, 1, 1}, {0, 1, 2}} {
				placements = append(placements, placement{network, location{ranks[0], from}, location{ranks[1], to}, ranks[2]})
			}
		}
	}
	return placements
}

// onEachNetwork runs a test on three jobs of three ranks: on one host, on three hosts, and in containers that share
// their links' rings but no other memory. It runs the first two again with GPUs.
func onEachNetwork(t *testing.T, args string, test func(t *testing.T, j *job, placements []placement)) {
	for network, s := range map[string]spec{
		"mapped": {nodes: 1}, "tcp": {nodes: 3}, "shm": {nodes: 1, args: "-level net=error", adjust: unmappable},
	} {
		s.ranks, s.args = 3, s.args+" "+args
		t.Run(network, func(t *testing.T) { test(t, newJob(t, s), placementsOver(network, allocated, attached)) })
		if network == "shm" {
			// GPU memory is never mapped, so the job on one host has already sent it over the rings.
			continue
		}
		t.Run(network+"+gpu", func(t *testing.T) {
			var placements []placement
			for _, p := range placementsOver(network, allocated, attached, onDevice) {
				// For a GPU copy, attached memory differs from allocated memory only if it is on the GPU's own rank.
				if p.usesGPU() && (p.local() || p.src.storage != attached && p.dst.storage != attached) {
					placements = append(placements, p)
				}
			}
			s.cuda = gputest.Library(t)
			test(t, newJob(t, s), placements)
		})
	}
}

// onEachPlacement runs a test for every placement on every network. rt is the requester.
func onEachPlacement(t *testing.T, args string, test func(t *testing.T, j *job, rt *Runtime, p placement)) {
	onEachNetwork(t, args, func(t *testing.T, j *job, placements []placement) {
		for _, p := range placements {
			t.Run(p.String(), func(t *testing.T) { test(t, j.under(t), j.ranks[p.requester], p) })
		}
	})
}

// under returns a view of the job that reports its failures to a subtest.
func (j *job) under(t tester) *job {
	return &job{t: t, ranks: j.ranks, data: j.data, control: j.control}
}

// A copyKind is one kind of data operation. Each is set up to turn a destination of zeros into a copy of its source.
// Both regions have one dimension.
type copyKind struct {
	name string
	// pieces is how many separate transfers the operation consists of.
	pieces int
	submit func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event
}

// blocksPerCopy is more blocks than may be in flight at once.
const blocksPerCopy = 600

var copyKinds = []copyKind{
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
	{"blocks", blocksPerCopy, func(rt *Runtime, dst, src dma.Region, options ...OpOption) Event {
		// The blocks are listed in reverse order, so that they are not merged into one.
		n, blocks := int(src.Bytes()), make([]dma.Block, blocksPerCopy)
		for i := range blocks {
			lo, hi := n*(blocksPerCopy-i-1)/blocksPerCopy, n*(blocksPerCopy-i)/blocksPerCopy
			blocks[i] = dma.Block{Dst: lo, Src: lo, Count: hi - lo}
		}
		return rt.CopyBlocks(bg, dst, src, blocks, options...)
	}},
}

// eachCopyKind runs a subtest for each kind of copy with each placement.
func eachCopyKind(t *testing.T, placements []placement, test func(t *testing.T, c copyKind, p placement)) {
	for _, c := range copyKinds {
		for _, p := range placements {
			t.Run(c.name+"/"+p.String(), func(t *testing.T) { test(t, c, p) })
		}
	}
}

// streamedPlacements returns the placements whose bytes go over TCP from one rank to another.
func streamedPlacements(storages ...storage) (placements []placement) {
	for _, p := range placementsOver("tcp", storages...) {
		if !p.local() {
			placements = append(placements, p)
		}
	}
	return placements
}

// asyncBytes returns a size that is too large for the copy to finish within its submit.
func (p placement) asyncBytes() int {
	if !p.usesGPU() && (p.local() || p.network == "mapped") {
		return 270_000
	}
	return 40_000
}

// ends returns a destination of zeros, and a source that holds testenv.Noise(1, n).
func (j *job) ends(p placement, n int) (dst, src dma.Region) {
	return regionAt[byte](j, p.dst, n), j.store(regionAt[byte](j, p.src, n), testenv.Noise(1, n))
}

// drain returns once everything that was sent earlier with the same placement has arrived.
func (j *job) drain(p placement) {
	j.t.Helper()
	rt := j.ranks[p.requester]
	for _, size := range []int{1, link.LargeBytes} { // They take the main lane and the bulk lane.
		dst, src := j.ends(p, size)
		check(j.t, rt.Wait(bg, Reduce[uint8](bg, rt, dst, src, Sum)))
	}
}
