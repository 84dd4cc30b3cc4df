package fault

import (
	"regexp"
	"strings"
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
