package format

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// CommandLine joins words into a command that a message can advise, quoted for a POSIX shell.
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

// Shorten cuts the middle out of a long text: its start says what failed, and its
// end usually why.
func Shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	const gap = " [...] "
	head := (limit - len(gap)) / 2
	tail := limit - len(gap) - head
	return strings.ToValidUTF8(text[:head], "") + gap + strings.ToValidUTF8(text[len(text)-tail:], "")
}

// Printable keeps the control characters of a log or a journal from the user's terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Bytes gives a size for people to read, as in "256 KiB" or "1.75 MiB".
func Bytes(bytes int64) string {
	switch size := float64(bytes); {
	case size < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case size < 1<<20:
		return fmt.Sprintf("%.4g KiB", size/(1<<10))
	case size < 1<<30:
		return fmt.Sprintf("%.2f MiB", size/(1<<20))
	case size < 1<<40:
		return fmt.Sprintf("%.2f GiB", size/(1<<30))
	default:
		return fmt.Sprintf("%.2f TiB", size/(1<<40))
	}
}
