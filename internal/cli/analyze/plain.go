package analyze

import (
	"bytes"
	"unicode/utf8"
)

const escape = 0x1b

// isDecorated is false only of data that plain would not change.
func isDecorated(data []byte) bool {
	// The typographic characters open with one of two bytes.
	return bytes.IndexByte(data, escape) >= 0 || bytes.IndexByte(data, 0xc2) >= 0 || bytes.IndexByte(data, 0xe2) >= 0
}

// plain removes, in place, the colors that grep puts around each match, and the
// typography that a line picks up on its way through a mail or a web page.
func plain(line []byte) []byte {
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
