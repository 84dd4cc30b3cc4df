package runtime_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

func TestFlagsShareASetWithTheApplications(t *testing.T) {
	set := flag.NewFlagSet("app", flag.ContinueOnError)
	var help strings.Builder
	set.SetOutput(&help)
	steps := set.Int("steps", 1, "")
	option := runtime.Flags(set)
	if err := set.Parse(strings.Fields("-gex:obcount 3 -steps 7 -gex:obsize=8k file")); err != nil {
		t.Fatal(err)
	}
	runtimetest.Run(t, 1, func(_ context.Context, rt *runtime.Runtime) error {
		if pool := rt.Stats().Pool; pool.Count != 3 || pool.BufferBytes != 8<<10 || *steps != 7 || set.Arg(0) != "file" {
			return fmt.Errorf("got the pool %+v, -steps %d and the arguments %q", pool, *steps, set.Args())
		}
		return nil
	}, runtime.BufferCount(9), option)
	set.PrintDefaults()
	if !strings.Contains(help.String(), "-wd:timeout") {
		t.Errorf("the help lacks Sluice's flags:\n%s", &help)
	}
}

func TestLogGoesToTheApplicationsLogger(t *testing.T) {
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	runtimetest.Run(t, 2, func(ctx context.Context, rt *runtime.Runtime) error {
		return rt.World().Barrier(ctx)
	}, runtime.Logger(logger), runtime.LogLevels("info"))
	if !strings.Contains(log.String(), "msg=connected") || !strings.Contains(log.String(), "rank=1") {
		t.Errorf("the logger got:\n%s", &log)
	}
}
