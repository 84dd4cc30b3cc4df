package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

// firstReport holds the verdict that the service waits for.
var firstReport = make(chan *watchdog.Report, 1)

func noteReport(report *watchdog.Report) {
	select {
	case firstReport <- report:
	default:
	}
}

// service has no operation in flight when a rank is lost, so it learns of the loss from the OnReport callback.
func service(ctx context.Context, rt *runtime.Runtime) error {
	t, err := newTiles(ctx, rt)
	if err != nil {
		return err
	}
	announce(rt)
	report := <-firstReport

	left := slices.DeleteFunc(slices.Clone(rt.World().Ranks()), func(rank int) bool { return slices.Contains(report.Culprits, rank) })
	survivors, err := rt.Group("survivors", left...)
	if err != nil {
		return err
	}
	if err := t.send(ctx, left...); err != nil {
		return err
	}
	count, err := runtime.AllReduce(ctx, survivors, 1, runtime.Sum)
	if err == nil {
		fmt.Printf("rank %d got a report of %s for %s, and is one of %d ranks that continue\n", rt.Rank(), report.Cause, watchdog.NameRanks(report.Culprits), count)
	}
	return err
}
