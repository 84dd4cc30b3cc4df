package runtime

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestRowsIsASubOfTheFirstDimension(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	grid := must(Alloc[int32](rt, rt.HostMemory(), 4, 5, 3))
	for _, r := range []dma.Region{grid, must(grid.Transpose()), must(grid.Sub([]int{1, 1, 1}, []int{4, 3, 2})), grid.Rows(1, 3)} {
		for hi := range r.Shape()[0] + 1 {
			for lo := range hi + 1 {
				if got, want := r.Rows(lo, hi), must(r.Sub([]int{lo, 0, 0}, append([]int{hi}, r.Shape()[1:]...))); got != want {
					t.Errorf("Rows(%d, %d) of %v is %#v, want %#v", lo, hi, r, got, want)
				}
			}
		}
	}
	var good, bad dma.Region
	if n := testing.AllocsPerRun(10, func() { good, bad = grid.Rows(1, 2), grid.Rows(2, 1) }); n != 0 || good == bad {
		t.Errorf("Rows made %v allocations", n)
	}
	wantError(t, rt.Free(dma.Region{}.Rows(0, 1)), ErrHandle, "zero Region")
}

func TestRangeIsASubOfOneDimension(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	grid := must(must(Alloc[int32](rt, rt.HostMemory(), 4, 5, 3)).Transpose())
	if got, want := grid.Range(2, 1, 4).Range(1, 2, 4).Range(0, 0, 2), must(grid.Sub([]int{0, 2, 1}, []int{2, 4, 4})); got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
	wantError(t, rt.Wait(bg, Fill(bg, rt, grid.Range(1, 0, 6).Range(2, 0, 9), int32(1))), ErrInvalid, "[0, 6) in dimension 1", "within [0, 5]")
	for _, dim := range []int{-1, 3, 4} {
		wantError(t, rt.Wait(bg, Fill(bg, rt, grid.Range(dim, 0, 0), int32(1))), ErrInvalid, fmt.Sprint("in dimension ", dim), "from 0 to 2")
	}
}

func TestEveryCallRefusesRowsWithBadBounds(t *testing.T) {
	type pair struct{ A, B int32 }
	j := newJob(t, spec{ranks: 2})
	rt, data := j.ranks[0], testenv.Noise(1, 64)
	whole := j.store(must(Alloc[int64](rt, rt.HostMemory(), 8)), data)
	// An empty region has the shape of a bad view, so only the bounds can be the reason for a refusal.
	empty := must(Alloc[int64](j.ranks[1], j.ranks[1].HostMemory(), 0))
	for _, bounds := range [][2]int{{-1, 2}, {3, 2}, {0, 9}, {9, 9}, {math.MinInt, math.MaxInt}} {
		bad := whole.Rows(bounds[0], bounds[1])
		name := fmt.Sprintf("the invalid range [%d, %d) in dimension 0 of a region on rank 0 host", bounds[0], bounds[1])
		if bad.String() != name || bad.Bytes() != 0 || !slices.Equal(bad.Shape(), []int{0}) || bad.Memory() != whole.Memory() {
			t.Errorf("%s is %v, with %d B and the shape %v", name, bad, bad.Bytes(), bad.Shape())
		}
		_, _, pointerErr := rt.GPUPointer(bad)
		for call, err := range map[string]error{
			"Copy to":      rt.Wait(bg, rt.Copy(bg, bad, empty)),
			"Copy from":    rt.Wait(bg, rt.Copy(bg, empty, bad)),
			"Copy on peer": j.ranks[1].Wait(bg, j.ranks[1].Copy(bg, bad, bad)),
			"CopyBlocks":   rt.Wait(bg, rt.CopyBlocks(bg, bad, empty, nil)),
			"CopyFields":   rt.Wait(bg, rt.CopyFields(bg, []dma.Region{empty}, []dma.Region{bad})),
			"Gather":       rt.Wait(bg, rt.Gather(bg, empty, whole, bad)),
			"Scatter":      rt.Wait(bg, rt.Scatter(bg, bad, empty, empty)),
			"Fill":         rt.Wait(bg, Fill(bg, rt, bad, 1)),
			"Reduce":       rt.Wait(bg, Reduce[int64](bg, rt, bad, empty, Sum)),
			"Send":         rt.Wait(bg, rt.Send(bg, 1, 0, bad)),
			"Receive":      rt.Wait(bg, rt.Receive(bg, 1, 0, bad)),
			"AllReduce":    rt.Wait(bg, rt.World().AllReduce(bg, bad, bad, Sum)),
			"Broadcast":    rt.Wait(bg, rt.World().Broadcast(bg, 0, bad)),
			"PlanCopy":     errorOf(rt.PlanCopy(bad, empty)),
			"Rows":         errorOf(Slice[int64](rt, bad.Rows(0, 0))),
			"Sub":          errorOf(bad.Sub([]int{0}, []int{0})),
			"Transpose":    errorOf(bad.Transpose()),
			"Field":        errorOf(Field[pair](bad, "B")),
			"Reinterpret":  errorOf(Reinterpret[float64](bad)),
			"Slice":        errorOf(Slice[byte](rt, bad)),
			"GPUPointer":   pointerErr,
			"Free":         rt.Free(bad),
			"Detach":       rt.Detach(bg, bad),
		} {
			t.Run(call, func(t *testing.T) { wantError(t, err, ErrInvalid, name, "within [0, 8]") })
		}
	}
	j.want(whole, data)
}
