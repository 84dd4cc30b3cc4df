package runtime_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/runtime"
)

// Each rank ends with the average of all ranks' gradients, in place.
func ExampleGroup_AllReduce() {
	onRanks(4, func(ctx context.Context, rt *runtime.Runtime) error {
		gradients := []float32{float32(rt.Rank()), 1, -2 * float32(rt.Rank())}
		region, err := runtime.Attach(rt, gradients)
		if err != nil {
			return err
		}
		averaged := rt.World().AllReduce(ctx, region, region, runtime.Average, runtime.Label("gradients"))
		// The rank is free to compute something else here.
		err = rt.Wait(ctx, averaged)
		if rt.Rank() == 0 {
			fmt.Println(gradients)
		}
		return errors.Join(err, rt.Detach(ctx, region))
	})
	// Output: [1.5 1 -3]
}

// In this step of a sort, rank i gets the keys from 10i to 10i+9. The ranks first tell each other how many they send.
func ExampleGroup_AllToAllV() {
	onRanks(3, func(ctx context.Context, rt *runtime.Runtime) error {
		keys := [][]int{{3, 14, 15, 26}, {5, 8, 9}, {12, 23, 27}}[rt.Rank()]
		sent, received := make([]int, rt.Size()), make([]int, rt.Size())
		for _, key := range keys {
			sent[key/10]++
		}
		sentCounts, err1 := runtime.Attach(rt, sent)
		receivedCounts, err2 := runtime.Attach(rt, received)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		if err := rt.Wait(ctx, rt.World().AllToAll(ctx, receivedCounts, sentCounts)); err != nil {
			return err
		}

		own := make([]int, received[0]+received[1]+received[2])
		src, err1 := runtime.Attach(rt, keys)
		dst, err2 := runtime.Attach(rt, own)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		err := rt.Wait(ctx, rt.World().AllToAllV(ctx, dst, received, src, sent))
		fmt.Println("rank", rt.Rank(), "has", own)
		return err
	})
	// Unordered output:
	// rank 0 has [3 5 8 9]
	// rank 1 has [14 15 12]
	// rank 2 has [26 23 27]
}
