package runtime_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Rank 2 copies a column of rank 0's grid to a row of rank 1's.
func ExampleRuntime_Copy() {
	onRanks(3, func(ctx context.Context, rt *runtime.Runtime) error {
		grid, err := runtime.Alloc[int](rt, rt.HostMemory(), 3, 3)
		if err != nil {
			return err
		}
		cells, err := runtime.Slice[int](rt, grid)
		if err != nil {
			return err
		}
		if rt.Rank() == 0 {
			copy(cells, []int{1, 2, 3, 4, 5, 6, 7, 8, 9})
		}
		grids, err := runtime.AllGather(ctx, rt.World(), grid)
		if err != nil {
			return err
		}

		if rt.Rank() == 2 {
			row, column := grids[1].Rows(0, 1), grids[0].Range(1, 2, 3)
			if err := rt.Wait(ctx, rt.Copy(ctx, row, column, runtime.Label("halo"))); err != nil {
				return err
			}
		}
		err = rt.World().Barrier(ctx)
		if rt.Rank() == 1 {
			fmt.Println(cells)
		}
		return err
	})
	// Output: [3 6 9 0 0 0 0 0 0]
}

func ExampleFill() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		cells := make([]float64, 5)
		line, err := runtime.Attach(rt, cells)
		if err != nil {
			return err
		}
		err = rt.Wait(ctx, runtime.Fill(ctx, rt, line.Rows(1, 4), 0.5))
		fmt.Println(cells)
		return err
	})
	// Output: [0 0.5 0.5 0.5 0]
}

// All ranks add their counts to rank 0's totals at once.
func ExampleReduce() {
	onRanks(4, func(ctx context.Context, rt *runtime.Runtime) error {
		sums := make([]int, 2)
		totals, errTotals := runtime.Attach(rt, sums)
		counts, errCounts := runtime.Attach(rt, []int{1, rt.Rank()})
		if err := errors.Join(errTotals, errCounts); err != nil {
			return err
		}
		totals, err := runtime.Broadcast(ctx, rt.World(), 0, totals)
		if err != nil {
			return err
		}
		if err := rt.Wait(ctx, runtime.Reduce[int](ctx, rt, totals, counts, runtime.Sum)); err != nil {
			return err
		}
		err = rt.World().Barrier(ctx)
		if rt.Rank() == 0 {
			fmt.Println(sums)
		}
		return err
	})
	// Output: [4 6]
}

func ExampleRuntime_CopyBlocks() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		// Six pages of two bytes, and room for four.
		text := []byte("........")
		src, errSrc := runtime.Attach(rt, []byte("aabbccddeeff"), 6, 2)
		dst, errDst := runtime.Attach(rt, text, 4, 2)
		if err := errors.Join(errSrc, errDst); err != nil {
			return err
		}
		err := rt.Wait(ctx, rt.CopyBlocks(ctx, dst, src, []dma.Block{
			{Dst: 0, Src: 4, Count: 2},
			{Dst: 3, Src: 1, Count: 1},
		}))
		fmt.Println(string(text))
		return err
	})
	// Output: eeff..bb
}

func ExampleRuntime_Gather() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		picked := make([]float64, 3)
		dst, errDst := runtime.Attach(rt, picked)
		src, errSrc := runtime.Attach(rt, []float64{0.1, 0.2, 0.3, 0.4})
		index, errIndex := runtime.Attach(rt, []int{3, 0, 3})
		if err := errors.Join(errDst, errSrc, errIndex); err != nil {
			return err
		}
		err := rt.Wait(ctx, rt.Gather(ctx, dst, src, index))
		fmt.Println(picked)
		return err
	})
	// Output: [0.4 0.1 0.4]
}

func ExampleField() {
	type particle struct {
		Position [3]float64
		Mass     float32
	}
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		particles := []particle{{Position: [3]float64{1, 2, 3}}, {Position: [3]float64{4, 5, 6}}}
		structs, err := runtime.Attach(rt, particles)
		if err != nil {
			return err
		}
		masses, err := runtime.Field[particle](structs, "Mass")
		if err != nil {
			return err
		}
		err = rt.Wait(ctx, runtime.Fill(ctx, rt, masses, float32(9.5)))
		fmt.Println(particles)
		return err
	})
	// Output: [{[1 2 3] 9.5} {[4 5 6] 9.5}]
}

// An array of structs becomes a struct of arrays.
func ExampleRuntime_CopyFields() {
	type particle struct {
		ID   int32
		Mass float64
	}
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		ids, masses := make([]int32, 3), make([]float64, 3)
		structs, err := runtime.Attach(rt, []particle{{7, 0.5}, {8, 1.5}, {9, 2.5}})
		if err != nil {
			return err
		}
		idSrc, err1 := runtime.Field[particle](structs, "ID")
		massSrc, err2 := runtime.Field[particle](structs, "Mass")
		idDst, err3 := runtime.Attach(rt, ids)
		massDst, err4 := runtime.Attach(rt, masses)
		if err := errors.Join(err1, err2, err3, err4); err != nil {
			return err
		}
		err = rt.Wait(ctx, rt.CopyFields(ctx, []dma.Region{idDst, massDst}, []dma.Region{idSrc, massSrc}))
		fmt.Println(ids, masses)
		return err
	})
	// Output: [7 8 9] [0.5 1.5 2.5]
}

// A transpose is planned once, and started in each step.
func ExampleRuntime_PlanCopy() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		wide, tall := []int{1, 2, 3, 4, 5, 6}, make([]int, 6)
		src, errSrc := runtime.Attach(rt, wide, 2, 3)
		dst, errDst := runtime.Attach(rt, tall, 3, 2)
		if err := errors.Join(errSrc, errDst); err != nil {
			return err
		}
		transposed, err := src.Transpose()
		if err != nil {
			return err
		}
		plan, err := rt.PlanCopy(dst, transposed)
		if err != nil {
			return err
		}
		for range 2 {
			if err := rt.Wait(ctx, plan.Start(ctx)); err != nil {
				return err
			}
			fmt.Println(tall)
			wide[1] *= 10
		}
		return nil
	})
	// Output:
	// [1 4 2 5 3 6]
	// [1 4 20 5 3 6]
}

// Rank 1 fetches a slice that rank 0 owns.
func ExampleAttach() {
	onRanks(2, func(ctx context.Context, rt *runtime.Runtime) error {
		weights := make([]float32, 3)
		if rt.Rank() == 0 {
			weights = []float32{0.25, 0.5, 0.75}
		}
		own, err := runtime.Attach(rt, weights)
		if err != nil {
			return err
		}
		original, err := runtime.Broadcast(ctx, rt.World(), 0, own)
		if err != nil {
			return err
		}
		if rt.Rank() == 1 {
			if err := rt.Wait(ctx, rt.Copy(ctx, own, original)); err != nil {
				return err
			}
			fmt.Println(weights)
		}
		// Without this, rank 0 might detach first, and the copy would fail.
		if err := rt.World().Barrier(ctx); err != nil {
			return err
		}
		return rt.Detach(ctx, own)
	})
	// Output: [0.25 0.5 0.75]
}
