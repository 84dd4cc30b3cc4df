package datapath

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/dma/layout"
)

func TestAReductionNeedsAValidKernelAndWholeElements(t *testing.T) {
	average, err := arith.KernelFor(arith.Average, arith.ElementOf(reflect.TypeFor[int32]()))
	if err != nil {
		t.Fatal(err)
	}
	var rows layout.Layout
	rows.Fold(0, 4, []int64{3, 2}, []int64{16, 4})
	for name, c := range map[string]struct {
		kernel arith.Kernel
		layout layout.Layout
		want   bool
	}{
		"a collective's average":         {average, rows.Window(4, 12), true},
		"no such kernel":                 {0xff, layout.Dense(8), false},
		"a run ends within an element":   {average, layout.Dense(6), false},
		"a window starts within one":     {average, rows.Window(2, 12), false},
		"a window ends within one":       {average, rows.Window(4, 10), false},
		"a copy, which may end anywhere": {0, rows.Window(1, 10), true},
	} {
		if end := (End{Layout: c.layout}); end.Accepts(c.kernel) != c.want {
			t.Errorf("%s: accepted is %t", name, !c.want)
		}
	}
}
