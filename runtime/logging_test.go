package runtime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/observe/logging"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestRankFilterLimitsLogs(t *testing.T) {
	dir := t.TempDir()
	j := newJob(t, spec{ranks: 4, args: "-level dma=1 -logfile " + dir + "/%", options: []Option{DiagnoseRanks("3,0-1")}})
	for rank, rt := range j.ranks {
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros((rank+1)%4, 8), j.zeros(rank, 8))))
	}
	files := must(filepath.Glob(dir + "/*"))
	if want := []string{dir + "/0", dir + "/1", dir + "/3"}; !slices.Equal(files, want) {
		t.Fatalf("the logs are %v, want %v", files, want)
	}
	for _, file := range files {
		wantPhrases(t, string(must(os.ReadFile(file))), " started ", " completed ")
	}
}

func TestRankFilterThatMatchesNoRankWarnsOnce(t *testing.T) {
	j := newJob(t, spec{ranks: 2, args: "-wd:diagnose 2-9"})
	check(t, errors.Join(j.close()...))
	if printed := j.stderr.String(); strings.Count(printed, "-wd:diagnose names no rank") != 1 {
		t.Errorf("want one warning, got %q", printed)
	}
}

// floodOfCopies is enough copies for their log lines to overflow the log's queue.
const floodOfCopies = 10000

func TestFileHasEveryLineOnceWaitReturns(t *testing.T) {
	dir := t.TempDir()
	j := newJob(t, spec{ranks: 2, nodes: 2, args: "-level dma=debug,xplan=debug -logfile " + dir + "/%"})
	rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
	wantLines := func(word string, want int) {
		t.Helper()
		if got := strings.Count(string(must(os.ReadFile(dir+"/0"))), word); got != want {
			t.Errorf("the log has %d lines with %q, want %d", got, word, want)
		}
	}
	events := []Event{rt.Copy(bg, dst, src)}
	wantLines(" started ", 1)
	// These all start at once, under the rank's lock.
	gate := rt.NewUserEvent("")
	for range floodOfCopies - 1 {
		events = append(events, rt.Copy(bg, dst, src, After(gate.Event())))
	}
	check(t, rt.Wait(bg, append(events, rt.Trigger(bg, gate))...))
	wantLines(" started ", floodOfCopies)
	wantLines(" completed ", floodOfCopies)
}

// A hookedHandler calls a function in each of its methods.
type hookedHandler func()

func (h hookedHandler) Enabled(context.Context, slog.Level) bool  { h(); return true }
func (h hookedHandler) Handle(context.Context, slog.Record) error { h(); return nil }
func (h hookedHandler) WithAttrs([]slog.Attr) slog.Handler        { h(); return h }
func (h hookedHandler) WithGroup(string) slog.Handler             { h(); return h }

func TestBlockedLoggerDropsLinesAndDelaysNoCopy(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		logger := slog.New(hookedHandler(func() { <-release }))
		j := newJob(t, spec{ranks: 2, nodes: 2, simBytes: 4096, args: "-level dma=info -wd:warn 2 -wd:timeout 3", options: []Option{Logger(logger)}})
		rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
		for range floodOfCopies {
			check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
		}
		check(t, errors.Join(j.close()...))
		if got, want := j.stderr.String(), fmt.Sprintf("sluice: warning: rank 0 %s: lines=%d\n", logging.DroppedMessage, 2*floodOfCopies); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestLoggerMayTakeTheRanksLock(t *testing.T) {
	var rank atomic.Pointer[Runtime]
	var calls atomic.Int64
	logger := slog.New(hookedHandler(func() {
		if rt := rank.Load(); rt != nil {
			rt.node.Lock()
			defer rt.node.FlushAndUnlock()
			calls.Add(1)
		}
	}))
	j := newJob(t, spec{ranks: 1, args: "-level dma=info", options: []Option{Logger(logger)}})
	rt := j.ranks[0]
	rank.Store(rt)
	check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(0, 8), j.zeros(0, 8))))
	check(t, errors.Join(j.close()...))
	if calls.Load() < 4 {
		t.Errorf("two lines made %d calls of the handler", calls.Load())
	}
}
