package flags

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func mustParseLevels(t *testing.T, spec string) Levels {
	t.Helper()
	levels, err := ParseLevels(Levels{}, spec)
	testenv.Check(t, err)
	return levels
}

func TestParseLevels(t *testing.T) {
	tests := []struct {
		spec     string
		dma, net slog.Level
	}{
		{"", slog.LevelWarn, slog.LevelWarn},
		{"2", slog.LevelInfo, slog.LevelInfo},
		{"dma=1", slog.LevelDebug, slog.LevelWarn},
		{"dma=debug,ERROR", slog.LevelDebug, slog.LevelError},
		{",info,, dma=1,dma=warn,", slog.LevelWarn, slog.LevelInfo},
	}
	for _, test := range tests {
		levels := mustParseLevels(t, test.spec)
		if dma, net := levels.Level(LogDMA), levels.Level(LogNet); dma != test.dma || net != test.net {
			t.Errorf("%q: dma at %v and net at %v, want %v and %v", test.spec, dma, net, test.dma, test.net)
		}
	}
	for _, spec := range []string{"8", "-1", "loud", "dma", "dma=", "dma=1=2", "task=9"} {
		if _, err := ParseLevels(Levels{}, spec); err == nil {
			t.Errorf("%q: no error", spec)
		}
	}
}

func TestForeignCategoriesChangeNothing(t *testing.T) {
	got := input{args: "-level task=1,inst=2"}.mustParse(t)
	if got.Settings.Levels != (Levels{}) || !strings.HasSuffix(got.Notice, ": -level task, -level inst") {
		t.Errorf("got %+v with the notice %q", got.Settings.Levels, got.Notice)
	}
}

func TestLevelNamesAndNumbersMatchRealm(t *testing.T) {
	for n, name := range []string{"spew", "debug", "info", "print", "warning", "error", "fatal", "none"} {
		levels := mustParseLevels(t, name)
		if levels != mustParseLevels(t, strconv.Itoa(n)) || LevelNumber(levels.Level(LogDMA)) != n {
			t.Errorf("%s is not level %d", name, n)
		}
	}
}
