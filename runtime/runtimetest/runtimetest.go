// Package runtimetest runs the ranks of a job inside one test.
package runtimetest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/runtime"
)

// Run starts a job in this process, calls body on all ranks concurrently, and closes each rank when its call returns.
// It fails the test if a body or a Close returns an error, or if the watchdog gives a verdict. A verdict does not end
// the process. The first failure cancels every rank's ctx. The ranks' messages go to the test's log.
//
// The ranks are on one host. Pass runtime.Networks("tcp") to make them use sockets, as ranks on different hosts do.
// SLUICE_ARGS applies as it does to any job.
func Run(t testing.TB, ranks int, body func(ctx context.Context, rt *runtime.Runtime) error, options ...runtime.Option) {
	t.Helper()
	if ranks < 1 {
		t.Fatalf("runtimetest: a job has at least one rank, not %d", ranks)
		return
	}
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	var (
		wg      sync.WaitGroup
		verdict atomic.Bool
	)
	errs := make([]error, ranks)
	for rank, job := range rendezvous.InProcess(ranks, 1) {
		job.Launcher = verdictObserver{Launcher: job.Launcher, note: func() {
			// Ignore a verdict that follows a failure, because the failed rank's early Close causes it.
			if ctx.Err() == nil {
				verdict.Store(true)
			}
		}}
		wg.Go(func() {
			rt, err := runtime.Init(rendezvous.WithEmbeddedRank(ctx, rendezvous.EmbeddedRank{Job: job, Stderr: logWriter{t}}), nil, options...)
			if err != nil {
				errs[rank] = err
				return
			}
			// This error remains if body ends its goroutine without returning, as t.Fatal does.
			errs[rank] = errExited
			defer func() {
				if errs[rank] != nil {
					cancel(errs[rank])
				}
				if err := rt.Close(); errs[rank] == nil {
					errs[rank] = err
				}
			}()
			errs[rank] = body(ctx, rt)
		})
	}
	wg.Wait()
	for rank, err := range errs {
		// Leave out the ranks that were only canceled by another rank's failure.
		if err != nil && (!errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
			t.Errorf("rank %d: %v", rank, err)
		}
	}
	if verdict.Load() {
		t.Error("the watchdog gave a verdict; its report is in this test's log")
	}
}

var errExited = errors.New("its goroutine ended before it returned")

// A verdictObserver wraps a launcher, and calls note for each verdict.
type verdictObserver struct {
	rendezvous.Launcher
	note func()
}

func (w verdictObserver) Verdict([]int, bool) { w.note() }

type logWriter struct{ t testing.TB }

func (w logWriter) Write(p []byte) (int, error) {
	w.t.Log(strings.TrimSuffix(string(p), "\n"))
	return len(p), nil
}
