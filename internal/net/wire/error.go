package wire

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/watchdog"
)

// These limits keep an encoded error well within a frame.
const (
	maxTextBytes  = 1536
	maxCauseBytes = 64
	maxCulprits   = 256
)

// AppendError encodes e, which may be nil. Of a verdict's report it keeps the cause, the culprits and the rerun flags.
func AppendError(b Body, e *fault.Error) Body { return AppendLongError(b, e, maxTextBytes) }

// AppendLongError is like AppendError, with a limit of textBytes on the text. The result may not fit a frame.
func AppendLongError(b Body, e *fault.Error, textBytes int) Body {
	if e == nil {
		return b.Uint8(0)
	}
	b = b.Uint8(uint8(e.Code)).Text(format.Shorten(e.Text, textBytes), textBytes)
	if e.Code != fault.Verdict {
		return b
	}
	report := e.Report()
	culprits := report.Culprits[:min(len(report.Culprits), maxCulprits)]
	b = b.Text(string(report.Cause), maxCauseBytes).Text(report.Rerun, maxCauseBytes).Uint32(uint32(len(culprits)))
	for _, rank := range culprits {
		b = b.Int32(int32(rank))
	}
	return b
}

// ReadError decodes what AppendError or AppendLongError wrote.
func ReadError(r *Reader) *fault.Error {
	code := fault.Code(r.Uint8())
	if code == 0 {
		return nil
	}
	e := &fault.Error{Code: code, Text: string(r.Text())}
	if code == fault.Verdict {
		report := &watchdog.Report{Cause: watchdog.Cause(r.Text()), Rerun: string(r.Text())}
		for range min(r.Uint32(), maxCulprits) {
			report.Culprits = append(report.Culprits, int(r.Int32()))
		}
		e.Cause = &watchdog.Error{Report: report}
	}
	return e
}
