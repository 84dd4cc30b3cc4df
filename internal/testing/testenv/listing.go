package testenv

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Listing compares lines with a checked-in file, and fails the test for each line that is in only one of the two. If
// extend is set, it adds the new lines to the file instead. It never removes a line from the file.
func Listing(tb testing.TB, path string, lines []string, extend bool) {
	tb.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range listed {
		if !slices.Contains(lines, line) {
			tb.Errorf("%s lists this, and it is gone or has changed; see docs/compatibility.md before you delete the line:\n\t%s", path, line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(listed, lines))))
	if extend {
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o666); err != nil {
			tb.Fatal(err)
		}
		return
	}
	for _, line := range all {
		if !slices.Contains(listed, line) {
			tb.Errorf("%s lacks this; hide it, or list it by running the test with -extend:\n\t%s", path, line)
		}
	}
}
