package runtime

import (
	"bytes"
	"errors"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func memoryOf(rt *Runtime, onGPU bool) dma.Memory {
	if onGPU {
		return must(rt.GPUMemories())[0]
	}
	return rt.HostMemory()
}

// hostRegionLike returns a host region of the same shape.
func hostRegionLike(rt *Runtime, r dma.Region) dma.Region {
	return must(hideRegion(rt.engine.Alloc(rt.engine.HostMemory(), arith.Element{Bytes: int64(r.ElementBytes())}, r.Shape())))
}

// touch calls f with a region's bytes, under its owner's lock. The race detector cannot see the order that a link
// imposes, but it sees the lock, which the owner's goroutine would take to communicate before and after such an access.
func touch(rt *Runtime, r dma.Region, f func(memory []byte)) {
	memory := must(Slice[byte](rt, r))
	rt.node.Lock()
	defer rt.node.FlushAndUnlock()
	f(memory)
}

// store sets the contents of a contiguous region, in host or GPU memory.
func (j *job) store(r dma.Region, data []byte) dma.Region {
	j.t.Helper()
	rt := j.ranks[r.Memory().Rank()]
	if _, onGPU := r.Memory().GPU(); !onGPU {
		touch(rt, r, func(memory []byte) { copy(memory, data) })
		return r
	}
	onHost := j.store(hostRegionLike(rt, r), data)
	check(j.t, errors.Join(rt.Wait(bg, rt.Copy(bg, r, onHost)), rt.Free(onHost)))
	return r
}

func (j *job) load(r dma.Region) []byte {
	j.t.Helper()
	rt := j.ranks[r.Memory().Rank()]
	if _, onGPU := r.Memory().GPU(); !onGPU {
		var data []byte
		touch(rt, r, func(memory []byte) { data = bytes.Clone(memory) })
		return data
	}
	onHost := hostRegionLike(rt, r)
	check(j.t, rt.Wait(bg, rt.Copy(bg, onHost, r)))
	defer func() { check(j.t, rt.Free(onHost)) }()
	return j.load(onHost)
}

func (j *job) want(r dma.Region, data []byte) {
	j.t.Helper()
	got := j.load(r)
	if bytes.Equal(got, data) {
		return
	}
	for i := range max(len(got), len(data)) {
		if i >= min(len(got), len(data)) || got[i] != data[i] {
			j.t.Fatalf("%v differs from what it should hold, from byte %d on", r, i)
		}
	}
}

func (j *job) zeros(rank, n int) dma.Region {
	return must(Alloc[byte](j.ranks[rank], j.ranks[rank].HostMemory(), n))
}

// filled returns a host region that holds testenv.Noise(seed, n).
func (j *job) filled(rank int, seed uint64, n int) dma.Region {
	return j.store(j.zeros(rank, n), testenv.Noise(seed, n))
}

func span(r dma.Region, lo, hi int) dma.Region { return must(r.Sub([]int{lo}, []int{hi})) }

// pathOf has a rank make a copy, and returns the path that the copy took.
func (j *job) pathOf(requester int, dst, src dma.Region) string {
	j.t.Helper()
	var path dma.Path
	rt := j.ranks[requester]
	check(j.t, rt.Wait(bg, rt.Copy(bg, dst, src, RecordPath(&path))))
	return path.String()
}

// copyBy has a rank make a copy, and checks that the copy takes the given path.
func (j *job) copyBy(path string, requester int, dst, src dma.Region) {
	j.t.Helper()
	if took := j.pathOf(requester, dst, src); took != path {
		j.t.Errorf("rank %d's copy of %v to %v took %s, want %s", requester, src, dst, took, path)
	}
}

// allToAll has every rank copy to every rank at once, and returns each rank's error. If there is none, it checks the
// data.
func (j *job) allToAll(size int, onGPU bool) []error {
	j.t.Helper()
	n := len(j.ranks)
	srcs, dsts := make([]dma.Region, n), make([]dma.Region, n)
	var want []byte
	for rank, rt := range j.ranks {
		want = append(want, testenv.Noise(uint64(rank), size)...)
		srcs[rank] = j.store(must(Alloc[byte](rt, memoryOf(rt, onGPU), size)), want[rank*size:])
		dsts[rank] = must(Alloc[byte](rt, memoryOf(rt, onGPU), n*size))
	}
	errs := j.each(func(rank int) error {
		var events []Event
		for _, dst := range dsts {
			events = append(events, j.ranks[rank].Copy(bg, span(dst, rank*size, (rank+1)*size), srcs[rank], Label("exchange")))
		}
		return j.ranks[rank].Wait(bg, events...)
	})
	if errors.Join(errs...) == nil {
		for _, dst := range dsts {
			j.want(dst, want)
		}
	}
	return errs
}

// burst has rank 0 make n copies of 100 B to a rank, all in flight at once.
func (j *job) burst(to, n int) {
	rt, dst, src := j.ranks[0], j.zeros(to, 100), j.zeros(0, 100)
	copies := make([]Event, n)
	for i := range copies {
		copies[i] = rt.Copy(bg, dst, src)
	}
	check(j.t, rt.Wait(bg, rt.Merge(bg, copies...)))
}
