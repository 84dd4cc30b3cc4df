package runtime

import (
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/arith"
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

func Test16BitFloatsAreTypesOfTheirOwn(t *testing.T) {
	type (
		weight Float16
		pair   struct{ Re, Im Float16 }
		scored struct {
			Score Float16
			Token int16
		}
		counted struct {
			Count uint16
			Token int16
		}
	)
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	readsAs[Float16, uint16](t, rt, false)
	readsAs[Float16, BFloat16](t, rt, false)
	readsAs[weight, uint16](t, rt, false)
	readsAs[[2]BFloat16, pair](t, rt, false)
	readsAs[scored, counted](t, rt, false)
	readsAs[weight, Float16](t, rt, true)
	readsAs[[2]Float16, pair](t, rt, true)

	halves := must(Alloc[Float16](rt, rt.HostMemory(), 2))
	wantError(t, rt.Wait(bg, Fill(bg, rt, halves, uint16(1))), ErrInvalid, "holds float16 values", "with uint16 values")
	wantError(t, rt.Wait(bg, Fill(bg, rt, halves, NewBFloat16(1.0))), ErrInvalid, "with bfloat16 values")
	check(t, rt.Wait(bg, Fill(bg, rt, halves, Float16FromBits(0x3e00))))
	if got := must(Slice[Float16](rt, halves))[1]; got.Float32() != 1.5 || BFloat16FromBits(0x3fc0).Float32() != 1.5 {
		t.Errorf("the bits of 1.5 read as %v and %v", got, BFloat16FromBits(0x3fc0))
	}

	names := []string{must(typeFor[weight]("")).Name, must(typeFor[[]BFloat16]("")).Name, must(typeFor[scored]("")).Name}
	if want := []string{"float16", "[]bfloat16", "{float16,int16}"}; !slices.Equal(names, want) {
		t.Errorf("the signatures are %q, want %q", names, want)
	}
}

func TestARegionRemembersThatItsNumbersAreComplex(t *testing.T) {
	type wave struct {
		Amplitude complex64
		Position  [2]float32
	}
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	waves := must(Alloc[wave](rt, rt.HostMemory(), 2))
	amplitudes, positions := must(Field[wave](waves, "Amplitude")), must(Field[wave](waves, "Position"))
	for r, want := range map[dma.Region]string{
		must(AllGather(bg, rt.World(), amplitudes))[0]: "Product of complex64", must(Reinterpret[complex64](positions)): "Product of complex64",
		positions: "Product of float32", must(Reinterpret[[2]float32](amplitudes)): "Product of float32",
	} {
		if got := must(arith.KernelFor(arith.Product, openRegion(&r).Element())); got.String() != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestCheckingAStructTypeAllocatesNothing(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	region := must(Alloc[molecule](rt, rt.HostMemory(), 2))
	if allocations := testing.AllocsPerRun(100, func() { must(Slice[molecule](rt, region)) }); allocations > 0 {
		t.Errorf("Slice allocates %v times", allocations)
	}
}
