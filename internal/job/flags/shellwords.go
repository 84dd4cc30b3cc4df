package flags

import (
	"errors"
	"fmt"
	"strings"
)

// splitWords splits text as a POSIX shell would, honouring quotes and backslashes, but expands nothing.
func splitWords(text string) ([]string, error) {
	var (
		words  []string
		word   []byte
		inWord bool // This differs from len(word) > 0, because '' is a word.
		quote  byte // The quote that is open, or 0.
	)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && escapes(quote, text[i+1:]):
			i++
			if i == len(text) {
				return nil, errors.New("a backslash ends the text; remove it, or double it")
			}
			if text[i] != '\n' { // An escaped newline only continues the line.
				word, inWord = append(word, text[i]), true
			}
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote, inWord = c, true
		case quote == 0 && strings.IndexByte(" \t\r\n", c) >= 0:
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = word[:0], false
		default:
			word, inWord = append(word, c), true
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c quote is never closed; close it, or put a backslash before it", quote)
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, nil
}

// escapes reports whether a backslash is an escape character, given the open quote and the text that follows.
func escapes(quote byte, rest string) bool {
	if quote == '"' {
		return rest != "" && strings.IndexByte("\"\\$`\n", rest[0]) >= 0
	}
	return quote == 0
}
