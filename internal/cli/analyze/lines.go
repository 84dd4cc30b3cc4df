package analyze

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"
)

const (
	bufferBytes = 256 << 10
	// longLineBytes is the length at which a line is split, so that every read has at least half the buffer.
	longLineBytes = bufferBytes / 2
)

// readLines passes every line to readLine, whether it ends in LF, CRLF, CR or the end of the input.
func (a *Analyzer) readLines(r io.Reader) error {
	defer a.flushFragments()
	for held := 0; ; {
		n, err := r.Read(a.buffer[held:])
		rest := a.splitLines(a.buffer[:held+n], held, err != nil)
		if len(rest) > 0 && err != nil {
			a.at.line++
			a.lines++
		}
		if len(rest) > 0 && err != nil || len(rest) >= longLineBytes {
			a.readLine(undecorate(rest), false)
			rest = nil
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		held = copy(a.buffer, rest)
	}
}

// splitLines reads the whole lines in data, and returns what follows them. The first held bytes were left over from the
// previous call, so only the last of them can be part of a line ending.
func (a *Analyzer) splitLines(data []byte, held int, isLast bool) []byte {
	fresh := data[max(held-1, 0):]
	hasReturns := bytes.IndexByte(fresh, '\r') >= 0
	if hasReturns {
		endLinesAtLoneReturns(fresh, isLast)
	}
	if bytes.IndexByte(fresh, '\n') < 0 {
		return data
	}
	needsCleaning := isDecorated(data)
	for {
		end := bytes.IndexByte(data, '\n')
		if end < 0 {
			return data
		}
		line := data[:end]
		data = data[end+1:]
		if hasReturns {
			line = bytes.TrimSuffix(line, []byte{'\r'})
		}
		if needsCleaning {
			line = undecorate(line)
		}
		a.at.line++
		a.lines++
		a.readLine(line, true)
	}
}

// endLinesAtLoneReturns turns each CR without an LF into an LF, so that a progress bar cannot join a whole log into one
// line.
func endLinesAtLoneReturns(data []byte, isLast bool) {
	for {
		i := bytes.IndexByte(data, '\r')
		if i < 0 || i == len(data)-1 && !isLast {
			return
		}
		if i == len(data)-1 || data[i+1] != '\n' {
			data[i] = '\n'
		}
		data = data[i+1:]
	}
}

const escape = 0x1b

// isDecorated reports whether undecorate may change data. It has false positives.
func isDecorated(data []byte) bool {
	// In UTF-8, the typographic characters all start with 0xc2 or 0xe2.
	return bytes.IndexByte(data, escape) >= 0 || bytes.IndexByte(data, 0xc2) >= 0 || bytes.IndexByte(data, 0xe2) >= 0
}

// undecorate removes, in place, the colors that grep puts around each match. It also replaces the typographic spaces,
// dashes and quotes that a line gets when it is pasted from an email or a web page.
func undecorate(line []byte) []byte {
	if !isDecorated(line) {
		return line
	}
	kept := line[:0]
	for len(line) > 0 {
		r, size := utf8.DecodeRune(line)
		switch {
		case r == escape && len(line) > 1 && line[1] == '[':
			size = 2
			for size < len(line) && line[size] < '@' {
				size++
			}
			size = min(size+1, len(line))
		case r == '\u00a0' || r == '\u202f':
			kept = append(kept, ' ')
		case r == '–' || r == '—' || r == '−':
			kept = append(kept, '-')
		case r == '“' || r == '”':
			kept = append(kept, '"')
		default:
			kept = append(kept, line[:size]...)
		}
		line = line[size:]
	}
	return kept
}
