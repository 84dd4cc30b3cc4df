// Command hangs gets stuck in the way that its argument names, so that you can see what the watchdog reports for that
// kind of hang. docs/hangs.md explains each report.
//
//	go build ./examples/hangs && sluice run -n 3 -- ./hangs deadlock
//
// Run it without an argument to list the scenarios.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice/sluice/runtime"
)

// A scenario is a program that every rank runs.
type scenario struct {
	name, about string
	run         func(context.Context, *runtime.Runtime) error
}

var scenarios = []scenario{
	{"deadlock", "two tasks each wait for the other's result", deadlock},
	{"collective-mismatch", "the last rank skips an AllReduce", mismatch},
	{"abort", "rank 1 cannot open its input, and calls Abort", abort},
	{"early-return", "rank 1 cannot open its input, and returns without calling Abort; try -wd:timeout 3", earlyReturn},
	{"group-order", "the ranks enter their groups' barriers in different orders; try -wd:timeout 3", groupOrder},
	{"user-event", "no rank triggers a user event; try -wd:timeout 3", forgottenEvent},
	{"task", "a task never returns; try -wd:idle 2", endlessTask},
	{"absent-rank", "the last rank never reaches a barrier; try -wd:idle 2", absentRank},
	{"wrong-tag", "rank 1 receives with another tag than rank 0 sends with; try -wd:timeout 3", wrongTag},
	{"counter", "the last rank leaves out one of its signals to rank 0; try -wd:timeout 3", missingSignal},
	{"unknown", "tasks wait, with a deadline of an hour, for their own completion; try -wd:idle 2", patientCycle},
	{"obcount", "every rank copies to every rank; try -nodes 3 and -gex:reclaim 0 -gex:obcount 1", allToAll},
	{"busy", "the ranks copy in a ring until input ends; kill or stop a rank, or cut a link", busy},
	{"gpu", "rank 0 copies from rank 1's GPU to rank 2's until input ends; make a GPU fail", betweenGPUs},
	{"service", "the ranks idle until one is lost, and the rest continue; it needs -wd:action error", service},
}

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "hangs:", err)
		os.Exit(runtime.ExitStatus(err))
	}
}

func run(ctx context.Context) (err error) {
	rt, err := runtime.Init(ctx, os.Args[1:], runtime.OnReport(noteReport))
	if err != nil {
		return err
	}
	defer func() {
		if closed := rt.Close(); err == nil {
			err = closed
		}
	}()
	at := slices.IndexFunc(scenarios, func(s scenario) bool { return slices.Equal(rt.Args(), []string{s.name}) })
	switch {
	case at >= 0 && rt.Size() >= 3:
		return scenarios[at].run(ctx, rt)
	case rt.Rank() == 0:
		return usage()
	}
	return nil
}

func usage() error {
	var list strings.Builder
	for _, s := range scenarios {
		fmt.Fprintf(&list, "\n  %-20s %s", s.name, s.about)
	}
	return fmt.Errorf("%w: name a scenario and start 3 ranks or more, as in: sluice run -n 3 -- ./hangs deadlock%s", runtime.ErrUsage, &list)
}
