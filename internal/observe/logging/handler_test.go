package logging

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// writes records each call of Write separately.
type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func TestEachRecordIsOneLineInOneWrite(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		var got writes
		levels, err := flags.ParseLevels(flags.Levels{}, "dma=1,xplan=none")
		if err != nil {
			t.Fatal(err)
		}
		logs := mustOpen(t, 7, levels, "", &got)
		time.Sleep(2249940 * time.Microsecond) // On synctest's fake clock.

		dma := logs.Logger(flags.LogDMA)
		dma.Debug("started", "copy", "4:97", "bytes", 7200)
		dma.Info("two\nlines", "label", "a b\n", "empty", "", slog.Attr{})
		parent := dma.With("a", 1).WithGroup("g")
		first, second := parent.With("b", 2), parent.With("c", 3)
		first.Warn("first", slog.Group("h", "d", 4), slog.Group("", "e", 5), slog.Group("none"))
		second.Error("second")
		logs.Logger(flags.LogNet).Info("below the default level")
		logs.Logger(flags.LogPlan).Error("turned off")
		logs.Sync()

		var want writes
		for _, text := range []string{
			`{1}{dma}: started copy=4:97 bytes=7200`,
			`{2}{dma}: two\nlines label="a b\n" empty=""`,
			`{4}{dma}: first a=1 g.b=2 g.h.d=4 g.e=5`,
			`{5}{dma}: second a=1 g.c=3`,
		} {
			want = append(want, fmt.Sprintf("[7 - %d]    2.249940 %s\n", os.Getpid(), text))
		}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestDisabledRecordsAllocateNothing(t *testing.T) {
	logger := mustOpen(t, 0, flags.Levels{}, "", nil).Logger(flags.LogDMA)
	ctx := t.Context()
	if n := testing.AllocsPerRun(100, func() { logger.LogAttrs(ctx, slog.LevelInfo, "started", slog.Int("n", 1)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
