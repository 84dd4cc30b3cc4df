package main

import (
	"context"
	"time"

	"github.com/sluice/sluice/runtime"
)

var waitAnHour = runtime.Register("waitAnHour", func(ctx context.Context, needs runtime.Event) (struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	return struct{}{}, runtime.FromContext(ctx).Wait(ctx, needs)
})

// patientCycle is not strictly a deadlock, because each task's wait has a deadline.
func patientCycle(ctx context.Context, rt *runtime.Runtime) error {
	done := rt.NewUserEvent("done")
	task := waitAnHour.Spawn(ctx, rt, rt.Rank(), done.Event())
	return rt.Wait(ctx, rt.Trigger(ctx, done, runtime.After(task.Event())))
}
