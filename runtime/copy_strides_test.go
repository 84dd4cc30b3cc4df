package runtime

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A stridedArray is a view of uint32 elements in a region of bytes, with strides that divide nothing.
type stridedArray struct {
	whole, view dma.Region
	// bytes is what whole should hold, and offsets has the place of each element, in row-major order.
	bytes   []byte
	offsets []int
}

func (j *job) stridedArray(random *rand.Rand, at location, shape []int) *stridedArray {
	first, span, strides := random.IntN(9), 4, make([]int, len(shape))
	for _, d := range random.Perm(len(shape)) {
		strides[d] = span + random.IntN(2)*random.IntN(14)
		span += (shape[d] - 1) * strides[d]
	}
	a := &stridedArray{bytes: testenv.Noise(random.Uint64(), first+span+5), offsets: []int{first}}
	for d, extent := range shape {
		var longer []int
		for _, offset := range a.offsets {
			for i := range extent {
				longer = append(longer, offset+i*strides[d])
			}
		}
		a.offsets = longer
	}
	a.whole = j.store(regionAt[byte](j, at, len(a.bytes)), a.bytes)
	a.view = must(View[uint32](a.whole, first, shape, strides))
	return a
}

func (a *stridedArray) get(i int) uint32    { return binary.NativeEndian.Uint32(a.bytes[a.offsets[i]:]) }
func (a *stridedArray) set(i int, v uint32) { binary.NativeEndian.PutUint32(a.bytes[a.offsets[i]:], v) }

func TestViewsWithAnyStridesMoveTheirElementsAndNothingElse(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		random := rand.New(rand.NewPCG(uint64(p.requester), uint64(len(t.Name()))))
		for _, shape := range [][]int{{7}, {5, 3}, {2, 4, 3}, {3, 2, 1, 4}} {
			dst, src := j.stridedArray(random, p.dst, shape), j.stridedArray(random, p.src, shape)
			for name, op := range map[string]struct {
				submit func() Event
				result func(i int) uint32
			}{
				"copy": {func() Event { return rt.Copy(bg, dst.view, src.view) }, src.get},
				"sum":  {func() Event { return Reduce[uint32](bg, rt, dst.view, src.view, Sum) }, func(i int) uint32 { return dst.get(i) + src.get(i) }},
				"fill": {func() Event { return Fill(bg, rt, dst.view, uint32(0x01020304)) }, func(int) uint32 { return 0x01020304 }},
			} {
				check(t, rt.Wait(bg, op.submit()))
				for i := range dst.offsets {
					dst.set(i, op.result(i))
				}
				if !bytes.Equal(j.load(dst.whole), dst.bytes) {
					t.Fatalf("the %s from the offsets %v to %v went wrong", name, src.offsets, dst.offsets)
				}
			}
		}
	})
}

func TestBadViewsAreRefused(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	r := must(Alloc[float64](rt, rt.HostMemory(), 6))
	view := func(r dma.Region, offset int, shape, strides []int) error {
		_, err := View[float64](r, offset, shape, strides)
		return err
	}
	check(t, view(r, 0, []int{2, 3}, nil))
	wantError(t, view(r, 8, []int{2, 3}, nil), ErrInvalid, "reaches over 48 B from offset 8")
	wantError(t, view(r.Rows(1, 3), -8, []int{1}, nil), ErrInvalid, "from offset -8")
	wantError(t, view(r, 0, []int{2, 3}, []int{16, 8}), ErrInvalid, "cannot have the strides [16 8]")
	wantError(t, view(r, 40, []int{2}, []int{-8}), ErrInvalid, "must be positive")
	wantError(t, view(r, 0, []int{2, 3}, []int{8}), ErrInvalid, "one for each dimension")
	wantError(t, view(dma.Region{}, 0, []int{0}, nil), ErrHandle, "zero Region")
	even, odd := must(View[float64](r, 0, []int{3}, []int{16})), must(View[float64](r, 8, []int{3}, []int{16}))
	check(t, rt.Wait(bg, rt.Copy(bg, even, odd)))
	wantError(t, rt.Wait(bg, rt.Copy(bg, even, r.Rows(3, 6))), ErrInvalid, "overlap")
	wantError(t, rt.Free(even), ErrInvalid, "only part")
}

// C and Python attach arrays that overlap each other, or a region that Sluice has allocated.
func TestAliasesAreComparedByTheirAddresses(t *testing.T) {
	j := newJob(t, spec{ranks: 1, cuda: gputest.Library(t)})
	rt := j.ranks[0]
	for _, s := range []storage{allocated, attached, onDevice} {
		whole := j.store(regionAt[byte](j, location{0, s}, 8), []byte{0, 1, 2, 3, 4, 5, 6, 7})
		base, _ := rt.engine.Address(openRegion(&whole))
		var aliases []region.Region
		alias := func(first, count, stride int) region.Region {
			r, err := rt.engine.AttachAlias(openRegion(&whole).Place, base+uintptr(first), arith.Element{Bytes: 1}, []int{count}, []int{stride})
			if err != nil {
				t.Fatal(err)
			}
			aliases = append(aliases, r)
			return r
		}
		copyOver := func(dst, src region.Region) error {
			if err := rt.engine.Unalias(&dst, &src); err != nil {
				return err
			}
			return rt.core.WaitFor(bg, rt.engine.Copy(bg, &dst, &src, nil, engine.Tag{}))
		}
		part := whole.Rows(2, 5)
		wantError(t, copyOver(alias(0, 4, 1), alias(3, 4, 1)), ErrInvalid, "overlap")
		wantError(t, copyOver(alias(0, 3, 1), *openRegion(&part)), ErrInvalid, "overlap")
		wantError(t, copyOver(*openRegion(&part), alias(4, 3, 1)), ErrInvalid, "overlap")
		wantError(t, rt.engine.UnaliasFields([]region.Region{alias(0, 2, 1), alias(1, 2, 1)}, []region.Region{alias(6, 2, 1), alias(6, 2, 1)}), ErrInvalid, "overlap")
		if err := rt.engine.UnaliasFields([]region.Region{alias(0, 2, 2), alias(1, 2, 2)}, []region.Region{alias(6, 2, 1), alias(6, 2, 1)}); err != nil {
			t.Error(err)
		}
		check(t, copyOver(alias(0, 4, 2), alias(1, 4, 2)))
		if got, want := j.load(whole), []byte{1, 1, 3, 3, 5, 5, 7, 7}; !slices.Equal(got, want) {
			t.Errorf("%s memory holds %v, want %v", s, got, want)
		}
		for i := range aliases {
			check(t, rt.engine.Detach(bg, &aliases[i]))
		}
		check(t, j.end(whole, s))
	}
}
