package datapath

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/dma/layout"
)

func TestAPeerCannotAskForAnAverage(t *testing.T) {
	end := End{Layout: layout.Dense(8)}
	for o, want := range map[arith.Operator]bool{arith.Sum: true, arith.Xor: true, arith.Average: false} {
		k, err := arith.KernelFor(o, arith.ElementOf(reflect.TypeFor[int32]()))
		if err != nil || end.Accepts(k) != want {
			t.Errorf("%v: accepted is %t, and the error %v", o, end.Accepts(k), err)
		}
	}
}
