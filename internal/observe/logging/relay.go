package logging

import (
	"context"
	"io"
	"log/slog"
	"sync"

	"github.com/sluice/sluice/internal/job/flags"
)

// recordBytes is about what a queued slog.Record and its values take.
const recordBytes = 512

// Relay returns Logs that pass what the levels let through to an application's
// logger, with the rank and the category as attributes. stderr is as for Open.
func Relay(rank int, levels flags.Levels, to *slog.Logger, stderr io.Writer) *Logs {
	l := newLogs(rank, levels, stderr)
	l.relay = sync.OnceValue(func() slog.Handler { return to.With("rank", rank).Handler() })
	return l
}

// A relayHandler queues records for the application's handler. Any method of that one may
// block, so only the queue's goroutine calls them, and the values of a record must not change
// once it has been logged.
type relayHandler struct {
	logs  *Logs
	least slog.Level
	to    func() slog.Handler
}

func (h *relayHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.least }

func (h *relayHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &relayHandler{h.logs, h.least, sync.OnceValue(func() slog.Handler { return h.to().WithAttrs(attrs) })}
}

func (h *relayHandler) WithGroup(name string) slog.Handler {
	return &relayHandler{h.logs, h.least, sync.OnceValue(func() slog.Handler { return h.to().WithGroup(name) })}
}

func (h *relayHandler) Handle(ctx context.Context, r slog.Record) error {
	kept := r.Clone()
	h.logs.queue.add(recordBytes+len(r.Message), func() {
		if to := h.to(); to.Enabled(ctx, kept.Level) {
			_ = to.Handle(ctx, kept)
		}
	})
	return nil
}
