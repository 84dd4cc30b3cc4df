// TestGuideCodeWorks builds this file with the manual's code blocks, which declare the functions that it calls.
package main

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

func TestSnippets(t *testing.T) {
	runtimetest.Run(t, 2, func(ctx context.Context, rt *runtime.Runtime) error {
		want := func(call string, got []float64, want ...float64) {
			if !slices.Equal(got, want) {
				t.Errorf("after %s, rank %d has %v, want %v", call, rt.Rank(), got, want)
			}
		}
		own, other := float64(rt.Rank()), float64(1-rt.Rank())
		cells, sums := []float64{0, 0, own, 4}, []float64{1, 1}
		grid, errGrid := runtime.Attach(rt, cells, 2, 2)
		totals, errTotals := runtime.Attach(rt, sums)

		errShift := shiftRows(ctx, rt, grid)
		want("shiftRows", cells, other, 4, own, 4)
		loss, errTrain := train(ctx, rt, grid, 1.5)
		want("train", append(cells, loss), 0.5, 4, 0.5, 4, 3)
		errColumn := addColumn(ctx, rt, totals, grid, 1)
		want("addColumn", sums, 5, 5)
		errFlush := rt.Wait(ctx, flush(ctx, rt, totals, grid.Rows(1, 2)))
		want("flush", slices.Concat(sums, cells), 5.5, 9, 0.5, 4, 0, 0)
		slopes := []float64{own, 3 * own}
		gradients, errGradients := runtime.Attach(rt, slopes)
		errStep := shardedStep(ctx, rt, totals, gradients)
		want("shardedStep", sums, 6, 10.5)
		row, errLookUp := lookUp.Spawn(ctx, rt, 1-rt.Rank(), 999).Wait(ctx)
		want("lookUp", []float64{float64(len(row))}, 64)
		return errors.Join(errGrid, errTotals, errShift, errTrain, errColumn, errFlush, errGradients, errStep, errLookUp)
	}, runtime.Setup(newShard))
}
