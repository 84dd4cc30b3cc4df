package logging

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/job/flags"
)

func mustOpen(t *testing.T, rank int, levels flags.Levels, file string, stderr io.Writer) *Logs {
	t.Helper()
	logs, err := Open(rank, levels, file, stderr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { mustClose(t, logs) })
	return logs
}

func mustClose(t *testing.T, logs *Logs) {
	t.Helper()
	if err := logs.Close(); err != nil {
		t.Error(err)
	}
}

func mustRead(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestFileOfAnEarlierRun(t *testing.T) {
	for file, wantKept := range map[string]bool{"log_%": false, "+log_%": true, "log_3": true, "+log_3": true} {
		t.Run(file, func(t *testing.T) {
			t.Chdir(t.TempDir())
			if err := os.WriteFile("log_3", []byte("earlier\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			logs := mustOpen(t, 3, flags.Levels{}, file, nil)
			logs.Logger(flags.LogRuntime).Warn("later")
			mustClose(t, logs)
			got := mustRead(t, "log_3")
			if strings.HasPrefix(got, "earlier\n") != wantKept || !strings.HasSuffix(got, ": later\n") {
				t.Errorf("the file holds %q", got)
			}
		})
	}
}

func TestRanksShareAFile(t *testing.T) {
	const ranks, linesEach = 4, 200
	t.Chdir(t.TempDir())
	var writers sync.WaitGroup
	for rank := ranks - 1; rank >= 0; rank-- {
		logs := mustOpen(t, rank, flags.Levels{}, "log", nil)
		logger := logs.Logger(flags.LogNet)
		logger.Warn("line")
		logs.Sync() // Before the next rank opens the file.
		writers.Go(func() {
			defer mustClose(t, logs)
			for range linesEach - 1 {
				logger.Warn("line")
			}
		})
	}
	writers.Wait()
	whole := regexp.MustCompile(`(?m)^\[\d - \d+\] +\d+\.\d{6} \{4\}\{net\}: line$`)
	if got := len(whole.FindAllString(mustRead(t, "log"), -1)); got != ranks*linesEach {
		t.Errorf("%d whole lines, want %d", got, ranks*linesEach)
	}
}

func TestOpenNamesTheFlag(t *testing.T) {
	_, err := Open(0, flags.Levels{}, filepath.Join(t.TempDir(), "missing", "log"), nil)
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "-logfile") {
		t.Errorf("got %v", err)
	}
}

func TestCloseReportsLostLines(t *testing.T) {
	logs := mustOpen(t, 0, flags.Levels{}, "/dev/full", nil)
	logs.Logger(flags.LogRuntime).Warn("lost")
	if err := logs.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
}
