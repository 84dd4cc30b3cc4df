package logging

import (
	"log/slog"
	"slices"
	"strconv"
	"testing"
)

func mustParse(t *testing.T, spec string) Levels {
	t.Helper()
	levels, _, err := ParseLevels(Levels{}, spec)
	if err != nil {
		t.Fatal(err)
	}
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
		levels := mustParse(t, test.spec)
		if dma, net := levels.Level(DMA), levels.Level(Net); dma != test.dma || net != test.net {
			t.Errorf("%q: dma at %v and net at %v, want %v and %v", test.spec, dma, net, test.dma, test.net)
		}
	}
	for _, spec := range []string{"8", "-1", "loud", "dma", "dma=", "dma=1=2", "task=9"} {
		if _, _, err := ParseLevels(Levels{}, spec); err == nil {
			t.Errorf("%q: no error", spec)
		}
	}
}

func TestForeignCategoriesChangeNothing(t *testing.T) {
	levels, foreign, err := ParseLevels(Levels{}, "task=1,inst=2")
	if err != nil || levels != (Levels{}) || !slices.Equal(foreign, []string{"task", "inst"}) {
		t.Errorf("got %+v, %q, %v", levels, foreign, err)
	}
}

func TestNamesAndNumbersAreRealms(t *testing.T) {
	for n, name := range []string{"spew", "debug", "info", "print", "warning", "error", "fatal", "none"} {
		levels := mustParse(t, name)
		if levels != mustParse(t, strconv.Itoa(n)) || levelNumber(levels.Level(DMA)) != n {
			t.Errorf("%s is not level %d", name, n)
		}
	}
}
