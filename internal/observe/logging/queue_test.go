package logging

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/job/flags"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// flood is more lines than the queue holds.
const flood = 2 * queueBytes / (entryBytes + 256)

// A sink collects its writes. It calls delay before each, if delay is set.
type sink struct {
	delay func()
	testenv.Output
}

func (s *sink) Write(p []byte) (int, error) {
	if s.delay != nil {
		s.delay()
	}
	return s.Output.Write(p)
}

var droppedCount = regexp.MustCompile(DroppedMessage + `.* lines=(\d+)\n`)

// countLines returns how many lines from logLines a text contains, and how many it reports as dropped.
func countLines(text string) (kept, dropped int) {
	for _, match := range droppedCount.FindAllStringSubmatch(text, -1) {
		n, _ := strconv.Atoi(match[1])
		dropped += n
	}
	return strings.Count(text, " n="), dropped
}

func logLines(logs *Logs, lines int, after func()) {
	logger := logs.Logger(flags.LogNet)
	for n := range lines {
		logger.Warn("line", "n", n)
		after()
	}
}

// eachDestination runs a test twice under a fake clock: with Logs that write to out directly, and with Logs that relay
// to an application's handler which writes to out.
func eachDestination(t *testing.T, test func(t *testing.T, logs *Logs, out, stderr *sink)) {
	for name, open := range map[string]func(out, stderr io.Writer) *Logs{
		"writer": func(out, stderr io.Writer) *Logs {
			logs := newLogs(0, flags.Levels{}, stderr)
			logs.out = out
			return logs
		},
		"handler": func(out, stderr io.Writer) *Logs {
			return Relay(0, flags.Levels{}, slog.New(slog.NewTextHandler(out, nil)), stderr)
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Bubble(t, func(t *testing.T) {
				var out, stderr sink
				test(t, open(&out, &stderr), &out, &stderr)
			})
		})
	}
}

func TestDroppedLinesAreReportedOnceTheLogUnblocks(t *testing.T) {
	eachDestination(t, func(t *testing.T, logs *Logs, out, stderr *sink) {
		release, start := make(chan struct{}), time.Now()
		out.delay = func() { <-release }
		logLines(logs, flood, logs.Sync)
		if took := time.Since(start); took > maxLag {
			t.Errorf("the blocked log cost %v", took)
		}
		close(release)
		synctest.Wait()
		logLines(logs, 1, logs.Sync)
		mustClose(t, logs)
		kept, dropped := countLines(out.String())
		if dropped == 0 || kept+dropped != flood+1 || !strings.HasSuffix(out.String(), " n=0\n") || stderr.String() != "" {
			t.Errorf("of %d lines, %d were kept and %d dropped; standard error has %q", flood+1, kept, dropped, stderr)
		}
	})
}

func TestCloseAndExitCountTheUnwrittenLines(t *testing.T) {
	for name, end := range map[string]func(*Logs){"Close": func(l *Logs) { mustClose(t, l) }, "BeforeExit": (*Logs).BeforeExit} {
		t.Run(name, func(t *testing.T) {
			eachDestination(t, func(t *testing.T, logs *Logs, out, stderr *sink) {
				release, start := make(chan struct{}), time.Now()
				defer close(release)
				out.delay = func() { <-release }
				logLines(logs, flood, func() {})
				end(logs)
				if _, dropped := countLines(stderr.String()); dropped != flood || time.Since(start) > maxLag {
					t.Errorf("after %v, standard error has %q; want a count of %d", time.Since(start), stderr, flood)
				}
			})
		})
	}
}

func TestSlowLogDoesNotSetThePace(t *testing.T) {
	eachDestination(t, func(t *testing.T, logs *Logs, out, stderr *sink) {
		const delay = 70 * time.Millisecond
		out.delay = func() { time.Sleep(delay) }
		start := time.Now()
		logLines(logs, flood, logs.Sync)
		if took := time.Since(start); took > maxLag+delay {
			t.Errorf("logging took %v", took)
		}
		mustClose(t, logs)
		kept, _ := countLines(out.String())
		if _, dropped := countLines(stderr.String()); kept+dropped != flood || time.Since(start) > maxLag+delay+closeTimeout {
			t.Errorf("after %v, %d of %d lines were kept and %d dropped", time.Since(start), kept, flood, dropped)
		}
		time.Sleep(delay) // The fake clock must outlast the write in progress.
	})
}

func TestLogIsWaitedForAgainAfterIdleTime(t *testing.T) {
	eachDestination(t, func(t *testing.T, logs *Logs, out, _ *sink) {
		out.delay = func() { time.Sleep(2 * maxLag) }
		logLines(logs, 1, logs.Sync)
		time.Sleep(time.Minute)
		synctest.Wait()
		out.delay = func() { time.Sleep(2 * lineTime) }
		logLines(logs, 100, logs.Sync)
		if kept, _ := countLines(out.String()); kept != 101 {
			t.Errorf("Sync returned with %d of 101 lines written", kept)
		}
		mustClose(t, logs)
	})
}

func TestSlowLogCostsASmallShareOfTheTimeBetweenLines(t *testing.T) {
	eachDestination(t, func(t *testing.T, logs *Logs, out, _ *sink) {
		const lines, work = 1000, 100 * time.Millisecond
		out.delay = func() { time.Sleep(work / 2) }
		start := time.Now()
		logLines(logs, lines, func() {
			logs.Sync()
			time.Sleep(work)
		})
		if cost := time.Since(start) - lines*work; cost > maxLag+lines*work/10 {
			t.Errorf("the log added %v to %v", cost, lines*work)
		}
		mustClose(t, logs)
	})
}

func TestLogThatKeepsPaceLosesNothing(t *testing.T) {
	eachDestination(t, func(t *testing.T, logs *Logs, out, _ *sink) {
		writes := 0
		out.delay = func() {
			writes++
			// A disk pauses now and then.
			if writes%10000 == 1 {
				time.Sleep(maxLag / 2)
			}
		}
		logLines(logs, 2*flood, func() {})
		logs.Sync()
		if kept, dropped := countLines(out.String()); kept != 2*flood || dropped != 0 {
			t.Errorf("%d of %d lines were kept, and %d dropped", kept, 2*flood, dropped)
		}
	})
}

func TestCloseDoesNotHangOnStandardError(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		release := make(chan struct{})
		stderr := &sink{delay: func() { <-release }}
		logs := mustOpen(t, 0, flags.Levels{}, "stderr", stderr)
		logLines(logs, 3, logs.Sync)
		mustClose(t, logs)
		logLines(logs, 1, logs.Sync)
		close(release)
		synctest.Wait()
		// The write that had begun went through after all.
		if kept, dropped := countLines(stderr.String()); kept != 1 || dropped != 3 {
			t.Errorf("standard error has %q", stderr)
		}
	})
}

func TestFIFO(t *testing.T) {
	for _, hasReader := range []bool{false, true} {
		t.Run(fmt.Sprint("reader=", hasReader), func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "log")
			if err := syscall.Mkfifo(path, 0o600); err != nil {
				t.Fatal(err)
			}
			openReader := sync.OnceValues(func() (*os.File, error) { return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) })
			if hasReader {
				_, _ = openReader()
			}
			var stderr sink
			logs := mustOpen(t, 0, flags.Levels{}, path, &stderr)
			logLines(logs, flood, logs.Sync)
			mustClose(t, logs)
			reader, err := openReader()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = reader.Close() }()
			text, err := io.ReadAll(reader)
			kept, _ := countLines(string(text))
			// The write that had begun may go through once the FIFO has a reader.
			if _, dropped := countLines(stderr.String()); err != nil || dropped == 0 || kept+dropped < flood || kept+dropped > flood+1 {
				t.Errorf("of %d lines, %d were kept and %d dropped: %v", flood, kept, dropped, err)
			}
		})
	}
}
