package analyze

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"
)

const (
	bufferBytes = 256 << 10
	// longLineBytes is where a line is cut, which leaves every read half the buffer.
	longLineBytes = bufferBytes / 2
)

// readLines hands on every line, however it ends.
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

// splitLines returns what follows the last whole line. The first held bytes have been
// here before, and only the last of them can be part of a line's end.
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

// endLinesAtLoneReturns keeps a progress bar from making one line of a whole log.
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

// isDecorated is false only of data that plain would not change.
func isDecorated(data []byte) bool {
	// The typographic characters open with one of two bytes.
	return bytes.IndexByte(data, escape) >= 0 || bytes.IndexByte(data, 0xc2) >= 0 || bytes.IndexByte(data, 0xe2) >= 0
}

// plain removes, in place, the colors that grep puts around each match, and the
// typography that a line picks up on its way through a mail or a web page.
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
