package gputest_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/gputest"
)

// await polls, because the stand-in's threads have no way to wake a goroutine.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestKernelHoldsOnlyItsStream(t *testing.T) {
	control := gputest.Attach(t, gputest.Library(t))
	app := control.App(1)
	p, other := app.Alloc(4), app.NewStream()
	app.Write(p, []byte("abcd"))

	finish := app.Kernel(0)
	app.Memset(0, p, 'x', 1)
	app.CopyAsync(other, p+2, p, 2)
	await(t, "the free stream", func() bool { return app.Idle(other) })
	if got := string(app.Read(p, 4)); got != "abab" || app.Idle(0) {
		t.Errorf("during the kernel, read %q with its stream idle: %t", got, app.Idle(0))
	}
	finish()
	await(t, "the held stream", func() bool { return app.Idle(0) })
	if got := string(app.Read(p, 4)); got != "xbab" {
		t.Errorf("after the kernel, read %q", got)
	}

	record := control.Record()
	if len(record) != 2 {
		t.Fatalf("recorded %+v, want a copy and a memset", record)
	}
	copied, set := record[0], record[1]
	if set.Queued > copied.Queued || copied.Queued >= copied.Finished || copied.Finished > set.Finished {
		t.Errorf("the copy's times do not lie within the memset's: %+v", record)
	}
	for i, want := range []gputest.Work{
		{Kind: gputest.DtoD, Bytes: 2, GPU: 1, Stream: other, ByApp: true},
		{Kind: gputest.Memset, Bytes: 1, GPU: 1, ByApp: true},
	} {
		want.Queued, want.Finished = record[i].Queued, record[i].Finished
		if record[i] != want {
			t.Errorf("recorded %+v, want %+v", record[i], want)
		}
	}
	if counts := control.Counts(); counts != (gputest.Counts{}) {
		t.Errorf("the application was counted: %+v", counts)
	}
}

func TestFreeWaitsForAKernelOnItsGPU(t *testing.T) {
	control := gputest.Attach(t, gputest.Library(t))
	busy, idle := control.App(0), control.App(1)
	p := busy.Alloc(1)
	finish := busy.Kernel(busy.NewStream())
	freed := make(chan error, 1)
	go func() { freed <- busy.Free(p) }()
	await(t, "the free to block", func() bool { return control.Counts().Blocked == 1 })
	if err := idle.Free(idle.Alloc(1)); err != nil {
		t.Error(err)
	}
	finish()
	if err := <-freed; err != nil {
		t.Error(err)
	}

	err := busy.Free(p)
	if c := control.Counts(); err == nil || c.Refusals != 1 || !strings.Contains(c.LastRefusal, "not the start of an allocation") {
		t.Errorf("a second free returned %v, with counts %+v", err, c)
	}
}

func TestStickyErrorsHaveNamesAndDropWork(t *testing.T) {
	codes := []int{226, 700, 702, 714, 715, 716, 717, 718, 719, 721, 810, 911, 999}
	control := gputest.Attach(t, gputest.Library(t))
	control.Configure(len(codes), 1)
	for ordinal, code := range codes {
		app := control.App(ordinal)
		p := app.Alloc(1)
		app.Kernel(0)
		app.Memset(0, p, 0, 1)
		control.FailWith(ordinal, code)
		if got := fmt.Sprint(app.Free(p)); !strings.Contains(got, "CUDA_ERROR_") || !strings.HasSuffix(got, fmt.Sprintf("(%d)", code)) {
			t.Errorf("after error %d, a free returned %s", code, got)
		}
		if app.Read(p, 1)[0] == 0 {
			t.Errorf("after error %d, the memset ran", code)
		}
	}
}
