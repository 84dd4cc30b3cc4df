package runtimetest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

// A recordingTB is a test that is meant to fail.
type recordingTB struct {
	testing.TB
	mu          sync.Mutex
	errors, log []string
}

func (r *recordingTB) Error(args ...any) { r.Errorf("%s", fmt.Sprint(args...)) }

func (r *recordingTB) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func (r *recordingTB) Log(args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, fmt.Sprint(args...))
}

func TestOneRanksErrorFailsTheTestAndReleasesTheOthers(t *testing.T) {
	r := &recordingTB{TB: t}
	runtimetest.Run(r, 3, func(ctx context.Context, rt *runtime.Runtime) error {
		if rt.Rank() == 1 {
			return errors.New("no luck")
		}
		return rt.Wait(ctx, rt.NewUserEvent("").Event())
	})
	if len(r.errors) != 1 || r.errors[0] != "rank 1: no luck" {
		t.Errorf("the test failed with %q", r.errors)
	}
}

func TestVerdictFailsTheTestAndSparesTheProcess(t *testing.T) {
	r := &recordingTB{TB: t}
	runtimetest.Run(r, 3, func(ctx context.Context, rt *runtime.Runtime) error {
		own, err := runtime.Alloc[byte](rt, rt.HostMemory(), 2, 8)
		all, err2 := runtime.AllGather(ctx, rt.World(), own)
		if err := errors.Join(err, err2); err != nil || rt.Rank() != 0 {
			return err
		}
		// The program ignores the failure, and the test must not.
		_ = rt.Wait(ctx, rt.Copy(ctx, all[1], own), rt.Copy(ctx, all[2], own))
		return nil
	}, runtime.Networks("tcp"), runtime.BufferCount(1), runtime.Reclaim(false))
	if !strings.Contains(fmt.Sprint(r.errors), "verdict") || !strings.Contains(fmt.Sprint(r.log), "rerun with: -gex:obcount 2") {
		t.Errorf("the test failed with %q, and logged %q", r.errors, r.log)
	}
}
