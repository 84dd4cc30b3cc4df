package runtime_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/runtime"
)

// Each sum is rounded once. Above 2,048, a Float16 holds only even numbers, and a tie goes to the even encoding.
func ExampleFloat16() {
	onRanks(1, func(ctx context.Context, rt *runtime.Runtime) error {
		weights := []runtime.Float16{runtime.NewFloat16(0.5), runtime.NewFloat16(2048.0)}
		dst, errDst := runtime.Attach(rt, weights)
		src, errSrc := runtime.Attach(rt, []runtime.Float16{runtime.NewFloat16(0.25), runtime.NewFloat16(3.0)})
		if err := errors.Join(errDst, errSrc); err != nil {
			return err
		}
		err := rt.Wait(ctx, runtime.Reduce[runtime.Float16](ctx, rt, dst, src, runtime.Sum))
		fmt.Println(weights)
		return err
	})
	// Output: [0.75 2052]
}

// A BFloat16 has less precision than a Float16, and more range.
func ExampleBFloat16() {
	for _, x := range []float32{1.001, 1e10} {
		h, b := runtime.NewFloat16(x), runtime.NewBFloat16(x)
		fmt.Printf("%v (%#04x), %v (%#04x)\n", h, h.Bits(), b, b.Bits())
	}
	// Output:
	// 1.001 (0x3c01), 1 (0x3f80)
	// +Inf (0x7c00), 1e+10 (0x5015)
}
