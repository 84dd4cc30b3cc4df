package runtime

import (
	"context"
	"fmt"
	goruntime "runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestAverageOfTheLargestFloat16IsFinite(t *testing.T) {
	for ranks := 1; ranks <= 9; ranks++ {
		simulate(t, spec{ranks: ranks, nodes: []int{1, ranks}[ranks%2], simBytes: 1 << 20}, func(_ *testing.T, j *job) {
			for _, n := range []int{3, 70_002} {
				j.all(func(rt *Runtime) error {
					values := slices.Repeat([]Float16{NewFloat16(65504.0), NewFloat16(-65504.0), NewFloat16(60000.0 - 2000*float64(rt.Rank()))}, n/3)
					r := must(Attach(rt, values))
					err := rt.Wait(bg, rt.World().AllReduce(bg, r, r, Average))
					for i, exact := range []float32{65504, -65504, 61000 - 1000*float32(ranks)} {
						// Each level of the tree may round by half of 32, the last place of these numbers.
						if got := values[n-3+i].Float32(); err == nil && !(got >= exact-64 && got <= exact+64) {
							err = fmt.Errorf("the average of %d members is %v, want %v", ranks, got, exact)
						}
					}
					return err
				})
			}
		})
	}
}

func TestAllReduceSliceGivesTheBitsOfTheModel(t *testing.T) {
	shareCores(t)
	for _, ranks := range []int{1, 3, 6} {
		onEveryNetwork(t, spec{ranks: ranks}, func(_ *testing.T, j *job) {
			for _, n := range []int{0, 7, 32 << 10, 70_001} {
				for _, o := range []Operator{Sum, Average} {
					sliceMatchesModel[float32](j, float32Elements, o, n)
				}
				sliceMatchesModel[Float16](j, float16Elements, Average, n)
				sliceMatchesModel[int32](j, int32Elements, Average, n)
			}
		})
	}
}

// sliceMatchesModel checks AllReduceSlice, Group.AllReduce and, for the first element, AllReduce against the model.
func sliceMatchesModel[T Reducible](j *job, e *elementType, o Operator, n int) {
	c := j.plainCallOf(&collectiveCall{kind: "AllReduce", element: e, operator: o}, allocated, n)
	c.run(j)
	j.all(func(rt *Runtime) error {
		m, values, first := c.members[rt.Rank()], make([]T, n), make([]T, 1)
		copy(bytesOf(values), m.src.cells)
		copy(first, values)
		err := AllReduceSlice(bg, rt.World(), values, o)
		if err == nil {
			first[0], err = AllReduce(bg, rt.World(), first[0], o)
		}
		if err == nil && (!slices.Equal(bytesOf(values), m.dst.cells) || n > 0 && !slices.Equal(bytesOf(first), bytesOf(values[:1]))) {
			err = fmt.Errorf("the %v of %d x %s differs from that on regions", o, n, e.name)
		}
		return err
	})
	c.free(j)
}

func TestAllReduceSliceTakesMoreThan64MiB(t *testing.T) {
	testenv.SkipUnderRace(t)
	const n, stride = 64<<20/8 + 3, 1009
	newJob(t, spec{ranks: 2}).all(func(rt *Runtime) error {
		values := make([]int64, n)
		for i := n - 1; i >= 0; i -= stride {
			values[i] = int64(i << rt.Rank())
		}
		err := AllReduceSlice(bg, rt.World(), values, Sum)
		for i := n - 1; i >= 0 && err == nil; i -= stride {
			if values[i] != int64(3*i) {
				err = fmt.Errorf("element %d is %d", i, values[i])
			}
		}
		return err
	})
}

func TestAllReduceSliceWhoseContextEndsStillCountsAndLeavesItsValues(t *testing.T) {
	for _, n := range []int{eagerElements, 3 * largeElements} {
		for _, bytes := range []int{0, 50_000} {
			simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
				j.limitReads(min(bytes, n-eagerElements))
				time.AfterFunc(2*time.Second, func() { j.limitReads(-1) })
				left := slices.Repeat([]int32{1}, n)
				j.all(func(rt *Runtime) error {
					if rt.Rank() == 0 {
						ctx, cancel := context.WithTimeout(bg, time.Second)
						defer cancel()
						wantError(t, AllReduceSlice(ctx, rt.World(), left, Sum), context.DeadlineExceeded)
						// The others still get the values that the call was made with.
						left[n-1] = 100
						return nil
					}
					values := slices.Repeat([]int32{1}, n)
					err := AllReduceSlice(bg, rt.World(), values, Sum)
					if slices.Min(values) != 3 || slices.Max(values) != 3 {
						t.Errorf("rank %d has sums from %d to %d", rt.Rank(), slices.Min(values), slices.Max(values))
					}
					return err
				})
				synctest.Wait()
				if slices.Max(left[:n-1]) != 1 || left[n-1] != 100 {
					t.Error("the call changed its values after it had returned")
				}
				j.plainCall("AllReduce", allocated, n).run(j)
			})
		}
	}
}

func TestAllReduceSliceReusesItsCopy(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	const n, calls = 1 << 19, 8
	j := newJob(t, spec{ranks: 2})
	values := [][]int64{slices.Repeat([]int64{1}, n), slices.Repeat([]int64{1}, n)}
	var before, after goruntime.MemStats
	goruntime.ReadMemStats(&before)
	for call := range calls {
		j.all(func(rt *Runtime) error { return AllReduceSlice(bg, rt.World(), values[rt.Rank()][:n-call], Sum) })
	}
	goruntime.ReadMemStats(&after)
	if copies := (after.TotalAlloc - before.TotalAlloc) / (8 * n); copies >= calls {
		t.Errorf("%d calls on each of 2 ranks allocated as much as %d copies of the slice", calls, copies)
	}
	for rank, got := range values {
		if got[0] != 1<<calls || got[n-2] != 4 || got[n-1] != 2 {
			t.Errorf("rank %d has %d ... %d, %d", rank, got[0], got[n-2], got[n-1])
		}
	}
}
