package runtime_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Rank 0 sends three values through one slot of rank 1. One counter says that the slot is full, and another that it is
// free again.
func ExampleRuntime_NewCounter() {
	type end struct {
		Slot    dma.Region
		Counter runtime.Counter
	}
	onRanks(2, func(ctx context.Context, rt *runtime.Runtime) (err error) {
		var own end
		slot, other := make([]int, 1), 1-rt.Rank()
		own.Slot, err = runtime.Attach(rt, slot)
		if err != nil {
			return err
		}
		own.Counter, err = rt.NewCounter("slot", other)
		if err != nil {
			return err
		}
		ends, err := runtime.AllGather(ctx, rt.World(), own)
		if err != nil {
			return err
		}

		for i := range uint64(3) {
			if rt.Rank() == 0 {
				free := rt.Reached(ctx, own.Counter, i)
				runtime.Fill(ctx, rt, ends[other].Slot, 10*int(i+1), runtime.After(free), runtime.Signal(ends[other].Counter))
				continue
			}
			if err := rt.Wait(ctx, rt.Reached(ctx, own.Counter, i+1)); err != nil {
				return err
			}
			fmt.Println(slot[0])
			rt.Add(ctx, ends[other].Counter, 1)
		}
		return nil
	})
	// Output:
	// 10
	// 20
	// 30
}
