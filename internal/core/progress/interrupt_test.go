package progress_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestASleepingWaiterIsAskedWithoutTheLockUntilItSaysStop(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		job.Start()
		node, asked := job.Rank(0).Node, make(chan bool)
		ctx := &progress.Interruptible{Context: t.Context(), Ask: func() bool {
			node.Lock()
			node.FlushAndUnlock()
			return <-asked
		}}
		wait := await(context.WithValue(ctx, t, nil), job, new(progress.Waiter))
		began := time.Now()
		for range 3 {
			asked <- false
		}
		wait.ExpectBlocked()
		if ctx.Err() != nil || time.Since(began) < 3*progress.InterruptInterval {
			t.Errorf("after three questions in %v, the context has the error %v", time.Since(began), ctx.Err())
		}
		asked <- true
		synctest.Wait()
		expect(t, wait, errNotSignalled)
		if !errors.Is(ctx.Err(), context.Canceled) {
			t.Errorf("the interrupted context has the error %v", ctx.Err())
		}
	})
}
