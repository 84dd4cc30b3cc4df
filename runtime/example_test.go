package runtime_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

// onRanks stands in for "sluice run" and for each rank's Init and Close.
func onRanks(ranks int, body func(context.Context, *runtime.Runtime) error) {
	runtimetest.Run(exampleTB{}, ranks, body)
}

// An exampleTB prints what would fail a test, which fails an example.
type exampleTB struct{ testing.TB }

func (exampleTB) Helper()                           {}
func (exampleTB) Context() context.Context          { return context.Background() }
func (exampleTB) Log(args ...any)                   { fmt.Println(args...) }
func (exampleTB) Error(args ...any)                 { fmt.Println(args...) }
func (exampleTB) Errorf(format string, args ...any) { fmt.Println(fmt.Sprintf(format, args...)) }
