package runtime_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/runtime"
)

// Each rank passes a region to the next one in a ring. It calls Receive before it waits for its send.
func ExampleRuntime_Send() {
	const haloTag = 1
	onRanks(3, func(ctx context.Context, rt *runtime.Runtime) error {
		mine, theirs := []float64{float64(rt.Rank()), 0.5}, make([]float64, 2)
		src, err := runtime.Attach(rt, mine, len(mine))
		if err != nil {
			return err
		}
		dst, err := runtime.Attach(rt, theirs, len(theirs))
		if err != nil {
			return err
		}
		next, previous := (rt.Rank()+1)%rt.Size(), (rt.Rank()+rt.Size()-1)%rt.Size()
		err = rt.Wait(ctx, rt.Receive(ctx, previous, haloTag, dst), rt.Send(ctx, next, haloTag, src))
		if rt.Rank() == 0 {
			fmt.Println(theirs)
		}
		return err
	})
	// Output: [2 0.5]
}

// Rank 0 is a service that takes requests from any rank, and answers whoever asked.
func ExampleReceiveValue() {
	const requestTag, replyTag = 1, 2
	onRanks(2, func(ctx context.Context, rt *runtime.Runtime) error {
		if rt.Rank() == 1 {
			var length int
			err := rt.Wait(ctx, runtime.ReceiveValue(ctx, rt, 0, replyTag, &length), runtime.SendValue(ctx, rt, 0, requestTag, "sluice"))
			fmt.Println(length)
			return err
		}
		var request string
		var m runtime.Message
		if err := rt.Wait(ctx, runtime.ReceiveValue(ctx, rt, runtime.AnySource, requestTag, &request, runtime.RecordMessage(&m))); err != nil {
			return err
		}
		return rt.Wait(ctx, runtime.SendValue(ctx, rt, m.Source, replyTag, len(request)))
	})
	// Output: 6
}
