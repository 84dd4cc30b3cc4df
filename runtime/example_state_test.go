package runtime_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

// A shard is one rank's part of a table.
type shard struct{ table dma.Region }

func newShard(ctx context.Context, rt *runtime.Runtime) (*shard, error) {
	table, err := runtime.Alloc[int](rt, rt.HostMemory(), 100, 3)
	if err != nil {
		return nil, err
	}
	return &shard{table}, rt.Wait(ctx, runtime.Fill(ctx, rt, table, 7*rt.Rank()))
}

var lookUpTask = runtime.Register("example.lookUp", func(ctx context.Context, row int) ([]int, error) {
	rt := runtime.FromContext(ctx)
	own, err := runtime.State[*shard](rt)
	if err != nil {
		return nil, err
	}
	return runtime.Slice[int](rt, own.table.Rows(row, row+1))
})

// Rank 0 needs no barrier before it spawns, because rank 1 starts no task until it has its shard.
func ExampleSetup() {
	runtimetest.Run(exampleTB{}, 2, func(ctx context.Context, rt *runtime.Runtime) error {
		if rt.Rank() != 0 {
			return nil
		}
		row, err := lookUpTask.Spawn(ctx, rt, 1, 42).Wait(ctx)
		fmt.Println(row)
		return err
	}, runtime.Setup(newShard)) // A program gives this option to Init.
	// Output: [7 7 7]
}
