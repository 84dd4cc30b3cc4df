package runtime_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/runtime"
)

// Rank 1 waits for a fill that rank 0 has yet to submit.
func ExampleRuntime_NewUserEvent() {
	type mailbox struct {
		Slot dma.Region
		Full runtime.UserEvent
	}
	onRanks(2, func(ctx context.Context, rt *runtime.Runtime) (err error) {
		var box mailbox
		mail := make([]int, 1)
		if rt.Rank() == 1 {
			box.Slot, err = runtime.Attach(rt, mail)
			if err != nil {
				return err
			}
			box.Full = rt.NewUserEvent("mail")
		}
		box, err = runtime.Broadcast(ctx, rt.World(), 1, box)
		if err != nil {
			return err
		}

		if rt.Rank() == 0 {
			filled := runtime.Fill(ctx, rt, box.Slot, 42)
			return rt.Wait(ctx, rt.Trigger(ctx, box.Full, runtime.After(filled)))
		}
		err = rt.Wait(ctx, box.Full.Event())
		fmt.Println(mail)
		return err
	})
	// Output: [42]
}

func ExampleRuntime_Cancel() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		cells := make([]int, 3)
		region, err := runtime.Attach(rt, cells)
		if err != nil {
			return err
		}
		start := rt.NewUserEvent("start")
		filled := runtime.Fill(ctx, rt, region, 1, runtime.After(start.Event()))

		safe := rt.Cancel(filled)
		fmt.Println("canceled:", errors.Is(rt.Wait(ctx, filled), runtime.ErrCanceled))
		// The memory is the application's again only once this has fired.
		if err := rt.Wait(ctx, safe); err != nil {
			return err
		}
		cells[0] = 7

		err = rt.Wait(ctx, rt.Trigger(ctx, start))
		fmt.Println(cells)
		return err
	})
	// Output:
	// canceled: true
	// [7 0 0]
}
