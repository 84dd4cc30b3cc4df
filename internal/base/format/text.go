package format

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// CommandLine quotes words for a POSIX shell and joins them, for a message that suggests a command.
func CommandLine(words ...string) string {
	special := regexp.MustCompile(`[^\w/.,:@%+=-]`)
	quoted := make([]string, len(words))
	for i, word := range words {
		if special.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}

// Shorten cuts a long text to limit bytes. It removes the middle, because the start of an error says what failed and
// the end usually says why.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	const gap = " [...] "
	head := (limit - len(gap)) / 2
	tail := limit - len(gap) - head
	return strings.ToValidUTF8(text[:head], "") + gap + strings.ToValidUTF8(text[len(text)-tail:], "")
}

// Printable replaces control characters with spaces, so that text from a log or a journal cannot control the user's
// terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Bytes formats a size for people to read, as in "256 KiB", "1.75 MiB" or "7200 B". It is exact for round sizes and
// for all sizes below 64 KiB, and otherwise rounds to one decimal.
func Bytes(bytes int64) string {
	const kib = 1 << 10
	i, unit := 0, int64(kib)
	for bytes/unit >= kib {
		i++
		unit *= kib
	}
	round := bytes%(unit/4) == 0
	if bytes < kib || (!round && bytes < 64*kib) {
		return fmt.Sprintf("%d B", bytes)
	}
	decimals := 1
	if round {
		decimals = -1 // This prints as many as are needed, which is at most two.
	}
	return fmt.Sprintf("%s %ciB", strconv.FormatFloat(float64(bytes)/float64(unit), 'f', decimals, 64), "KMGTPE"[i])
}
