package runtime

import (
	"math"
	"testing"

	"github.com/sluice/sluice/dma"
)

// readsAs tries every call that reads a region of type Held as type Read. All must succeed if allowed is set, and all
// must be refused otherwise.
func readsAs[Held, Read any](t *testing.T, rt *Runtime, allowed bool) {
	t.Helper()
	held, read := must(Alloc[Held](rt, rt.HostMemory(), 2)), must(Alloc[Read](rt, rt.HostMemory(), 2))
	index := must(Alloc[int](rt, rt.HostMemory(), 2))
	calls := func(src dma.Region) map[string]error {
		_, sliced := Slice[Read](rt, src)
		_, planned := rt.PlanCopy(read, src)
		return map[string]error{
			"Slice": sliced, "PlanCopy": planned,
			"Copy":       rt.Wait(bg, rt.Copy(bg, read, src)),
			"CopyFields": rt.Wait(bg, rt.CopyFields(bg, []dma.Region{read}, []dma.Region{src})),
			"CopyBlocks": rt.Wait(bg, rt.CopyBlocks(bg, read, src, []dma.Block{{Count: 1}})),
			"Gather":     rt.Wait(bg, rt.Gather(bg, read, src, index)),
			"Scatter":    rt.Wait(bg, rt.Scatter(bg, read, src, index)),
		}
	}
	for name, err := range calls(held) {
		if !allowed {
			wantError(t, err, ErrInvalid, "runtime.Reinterpret")
		} else if err != nil {
			t.Errorf("%s of %T as %T: %v", name, *new(Held), *new(Read), err)
		}
	}
	for name, err := range calls(must(Reinterpret[Read](held))) {
		if err != nil {
			t.Errorf("%s of %T, reinterpreted as %T: %v", name, *new(Held), *new(Read), err)
		}
	}
}

func TestNumbersAreNotReadAsAnotherType(t *testing.T) {
	type (
		metres float64
		point  struct{ X, Y, Z float32 }
		massID struct {
			Mass float64
			ID   int64
		}
		renamed struct {
			Weight metres
			Number int
		}
		idMass struct {
			ID   int64
			Mass float64
		}
	)
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	readsAs[float64, int64](t, rt, false)
	readsAs[int64, uint64](t, rt, false)
	readsAs[complex64, float64](t, rt, false)
	readsAs[[2]int32, int64](t, rt, false)
	readsAs[point, [3]int32](t, rt, false)
	readsAs[massID, idMass](t, rt, false)
	readsAs[[2]massID, [2]idMass](t, rt, false)

	readsAs[int, int64](t, rt, true)
	readsAs[metres, float64](t, rt, true)
	readsAs[point, [3]float32](t, rt, true)
	readsAs[complex128, [2]float64](t, rt, true)
	readsAs[massID, renamed](t, rt, true)
	readsAs[[16]byte, massID](t, rt, true)

	floats, counts := must(Alloc[float64](rt, rt.HostMemory(), 2)), must(Alloc[uint64](rt, rt.HostMemory(), 2))
	other := must(Alloc[uint64](rt, rt.HostMemory(), 2))
	wantError(t, rt.Wait(bg, rt.Gather(bg, other, counts, floats)), ErrInvalid, "the index", "holds float64 values")
	wantError(t, rt.Wait(bg, Reduce[int64](bg, rt, other, counts, Max)), ErrInvalid, "holds uint64 values")
	wantError(t, rt.Wait(bg, Fill(bg, rt, counts, -1)), ErrInvalid, "holds uint64 values")
	check(t, rt.Wait(bg, Fill(bg, rt, counts, 7)))
	_, err := Field[idMass](must(Alloc[massID](rt, rt.HostMemory(), 2)), "Mass")
	wantError(t, err, ErrInvalid, "structs with other fields")
	_, err = Reinterpret[float32](floats)
	wantError(t, err, ErrInvalid, "which has 4 B")

	check(t, rt.Wait(bg, Fill(bg, rt, floats, 1.5)))
	check(t, rt.Wait(bg, rt.Copy(bg, counts, must(Reinterpret[uint64](floats)))))
	if got := must(Slice[uint64](rt, counts))[1]; got != math.Float64bits(1.5) {
		t.Errorf("the bits of 1.5 arrived as %#x", got)
	}
}

func TestCheckingAStructTypeAllocatesNothing(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	region := must(Alloc[molecule](rt, rt.HostMemory(), 2))
	if allocations := testing.AllocsPerRun(100, func() { must(Slice[molecule](rt, region)) }); allocations > 0 {
		t.Errorf("Slice allocates %v times", allocations)
	}
}
