package flags

import (
	"slices"
	"testing"
)

func TestSplitWords(t *testing.T) {
	for text, want := range map[string][]string{
		"":                nil,
		" a\tb\n c ":      {"a", "b", "c"},
		`'a b' "c d"`:     {"a b", "c d"},
		`a\ b`:            {"a b"},
		`-f='a "b'c`:      {`-f=a "bc`},
		`'' ""`:           {"", ""},
		`'\' "\"\\\d"`:    {`\`, `"\\d`},
		"a \\\n b\\\nc":   {"a", "bc"},
		`$HOME * "$(id)"`: {"$HOME", "*", "$(id)"},
	} {
		if got, err := splitWords(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("splitWords(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{`'a`, `"a`, `"a\"`, `"a\`, `a\`} {
		if got, err := splitWords(text); err == nil {
			t.Errorf("splitWords(%q) = %q, want an error", text, got)
		}
	}
}
