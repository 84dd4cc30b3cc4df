package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/job/flags"
)

// A handler formats one category's records. It never changes once made.
type handler struct {
	logs     *Logs
	category string
	minLevel slog.Level
	attrs    []byte // From WithAttrs, already formatted.
	group    string // From WithGroup; empty, or ends in a dot.
}

func (h *handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.minLevel }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	child := *h
	child.attrs = slices.Clone(h.attrs)
	for _, a := range attrs {
		child.attrs = appendAttr(child.attrs, h.group, a)
	}
	return &child
}

func (h *handler) WithGroup(name string) slog.Handler {
	child := *h
	child.group = nest(h.group, name)
	return &child
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`)

func (h *handler) Handle(_ context.Context, r slog.Record) error {
	line := h.format(r)
	h.logs.queue.add(cap(line), func() { h.logs.write(line) })
	return nil
}

func (h *handler) format(r slog.Record) []byte {
	at := r.Time
	if at.IsZero() {
		at = time.Now()
	}
	line := fmt.Appendf(make([]byte, 0, 256), "%s %11.6f {%d}{%s}: %s",
		h.logs.prefix, at.Sub(h.logs.start).Seconds(), flags.LevelNumber(r.Level), h.category, lineBreaks.Replace(r.Message))
	line = append(line, h.attrs...)
	for a := range r.Attrs {
		line = appendAttr(line, h.group, a)
	}
	return append(line, '\n')
}

func appendAttr(line []byte, group string, a slog.Attr) []byte {
	a.Value = a.Value.Resolve()
	if a.Value.Kind() == slog.KindGroup {
		for _, member := range a.Value.Group() {
			line = appendAttr(line, nest(group, a.Key), member)
		}
		return line
	}
	if a.Key == "" && a.Value.Any() == nil {
		return line
	}
	line = appendWord(append(line, ' '), group+a.Key)
	return appendWord(append(line, '='), a.Value.String())
}

func nest(group, name string) string {
	if name == "" {
		return group
	}
	return group + name + "."
}

// appendWord appends a key or a value, in quotes if a script could not otherwise split the line into key=value pairs.
func appendWord(line []byte, word string) []byte {
	needsQuotes := func(r rune) bool { return r == ' ' || r == '=' || r == '"' || !unicode.IsPrint(r) }
	if word == "" || strings.ContainsFunc(word, needsQuotes) {
		return strconv.AppendQuote(line, word)
	}
	return append(line, word...)
}

// recordBytes is about how much memory a queued slog.Record and its values take.
const recordBytes = 512

// Relay returns Logs that pass the enabled records to an application's logger, with the rank and the category as
// attributes. stderr is as for Open.
func Relay(rank int, levels flags.Levels, to *slog.Logger, stderr io.Writer) *Logs {
	l := newLogs(rank, levels, stderr)
	l.relay = sync.OnceValue(func() slog.Handler { return to.With("rank", rank).Handler() })
	return l
}

// A relayHandler queues records for the application's handler. Any method of that handler may block, so only the
// queue's goroutine calls them, some time later. The values of a record must therefore not change after it has been
// logged.
type relayHandler struct {
	logs     *Logs
	minLevel slog.Level
	to       func() slog.Handler
}

func (h *relayHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.minLevel }

func (h *relayHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &relayHandler{h.logs, h.minLevel, sync.OnceValue(func() slog.Handler { return h.to().WithAttrs(attrs) })}
}

func (h *relayHandler) WithGroup(name string) slog.Handler {
	return &relayHandler{h.logs, h.minLevel, sync.OnceValue(func() slog.Handler { return h.to().WithGroup(name) })}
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
