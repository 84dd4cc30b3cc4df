// Package logging gives each part of Sluice a [slog.Logger] that obeys -level and -logfile, and writes lines in the
// same form as Realm:
//
//	[rank - pid]    seconds {level}{category}: message key=value
//
// A handler formats each record (handler.go) and puts it in a queue (queue.go). Another goroutine then writes it to
// the destination (output.go), or passes it to the application's handler.
//
// A caller that finds the queue full waits for room, even under the rank's lock. A goroutine can start thousands of
// operations without releasing that lock, so their lines would otherwise have to be dropped or stored without a bound.
// The wait ends once the destination is a second behind, and lines are then dropped and counted. The watchdog must
// never wait, so it does not log through this package.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/job/flags"
)

// DroppedMessage is the message of the record that reports dropped lines. Its attribute "lines" counts them.
const DroppedMessage = "dropped log lines, because the log was blocked or too slow"

// Logs is one rank's log destination. It is safe for concurrent use.
type Logs struct {
	rank   int
	levels flags.Levels
	prefix string // Starts every line.
	start  time.Time
	stderr io.Writer

	// Either out or relay is set. If the destination is a file that Open opened, file equals out.
	out   io.Writer
	file  *file
	relay func() slog.Handler

	queue  queue
	closed atomic.Bool
}

func newLogs(rank int, levels flags.Levels, stderr io.Writer) *Logs {
	if stderr == nil {
		stderr = Stderr()
	}
	l := &Logs{rank: rank, levels: levels, prefix: fmt.Sprintf("[%d - %d]", rank, os.Getpid()), start: time.Now(), stderr: stderr}
	l.queue.reportDropped = l.reportDropped
	return l
}

// Open opens the log's destination. file is the value of -logfile: a path, "stdout", or "stderr" (also ""). The last
// stands for the writer stderr, or for [Stderr] if that is nil.
//
// In a path, % stands for the rank and a leading + appends. A path without % is always appended to, because other ranks
// may have written to it first. Open does not wait long for a file that is slow to open. If that open then fails, Close
// returns the error.
func Open(rank int, levels flags.Levels, file string, stderr io.Writer) (*Logs, error) {
	l := newLogs(rank, levels, stderr)
	switch file {
	case "", "stderr":
		l.out = l.stderr
	case "stdout":
		l.out = standardStream{os.Stdout}
	default:
		l.file = openFile(rank, file)
		l.out = l.file
		waitWithTimeout(l.file.opened)
		if err := l.file.err(); err != nil {
			return nil, fmt.Errorf("-logfile: %w; name a file that can be written, in a directory that exists", err)
		}
	}
	return l, nil
}

// Logger returns a logger for the category. Its level is fixed, so Enabled is
// one comparison; call Logger once and keep the result.
func (l *Logs) Logger(category string) *slog.Logger {
	if l.relay != nil {
		return slog.New(&relayHandler{logs: l, minLevel: l.levels.Level(category), to: l.relay}).With("category", category)
	}
	return slog.New(&handler{logs: l, category: category, minLevel: l.levels.Level(category)})
}

// write makes one Write call, so that the line stays whole when other processes share the file or pipe. A log file
// remembers its own errors for Close.
func (l *Logs) write(line []byte) { _, _ = l.out.Write(line) }

// reportDropped logs DroppedMessage, whatever the level. It runs on the queue's goroutine.
func (l *Logs) reportDropped(lines int64) {
	r := slog.NewRecord(time.Now(), slog.LevelWarn, DroppedMessage, 0)
	if l.relay != nil {
		r.Add("category", flags.LogRuntime, "lines", lines)
		_ = l.relay().Handle(context.Background(), r)
		return
	}
	r.Add("lines", lines)
	l.write((&handler{logs: l, category: flags.LogRuntime}).format(r))
}

// Sync waits until the lines logged so far have been written, unless the destination is blocked or slow. Call it before
// control returns to the application, so that a crash cannot lose those lines and a flood of them cannot fill the
// queue. The caller must not hold the rank's lock.
func (l *Logs) Sync() {
	if l.queue.busy.Load() {
		l.queue.sync()
	}
}

// BeforeExit is Sync for a process that is about to end without Close. It reports any lost lines on standard error.
func (l *Logs) BeforeExit() {
	if !l.closed.Load() {
		l.warnOfMissing(l.queue.sync())
	}
}

// Close writes the remaining lines and closes the log file, if there is one. If the destination blocks, Close gives up
// and reports the number of lost lines on standard error. It fails only if the file had an error. Later records are
// dropped, and later calls do nothing.
func (l *Logs) Close() error {
	wasClosed := l.closed.Swap(true)
	if wasClosed {
		return nil
	}
	l.warnOfMissing(l.queue.close())
	if l.file == nil {
		return nil
	}
	runWithTimeout(l.file.close)
	if err := l.file.err(); err != nil {
		return fmt.Errorf("-logfile: the log is incomplete: %w", err)
	}
	return nil
}

func (l *Logs) warnOfMissing(lines int64) {
	if lines == 0 {
		return
	}
	// Standard error may be the very destination that is blocked.
	runWithTimeout(func() {
		_, _ = fmt.Fprintf(l.stderr, "sluice: warning: rank %d %s: lines=%d\n", l.rank, DroppedMessage, lines)
	})
}

// runWithTimeout waits up to maxLag for f, and then leaves it running.
func runWithTimeout(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	waitWithTimeout(done)
}

func waitWithTimeout(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(maxLag):
	}
}
