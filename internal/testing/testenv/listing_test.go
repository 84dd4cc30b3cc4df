package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

type errorRecorder struct {
	testing.TB
	text string
}

func (c *errorRecorder) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestListingOnlyGrows(t *testing.T) {
	for _, c := range []struct {
		lines      string
		extend     bool
		says, file string
	}{
		{"c a", false, `^$`, "a\nc\n"},
		{"a", false, `is gone.*\s+c$`, "a\nc\n"},
		{"a b c", false, `lacks this.*\s+b$`, "a\nc\n"},
		{"a b c b", true, `^$`, "a\nb\nc\n"},
		{"a b", true, `is gone.*\s+c$`, "a\nb\nc\n"},
	} {
		path, recorded := filepath.Join(t.TempDir(), "listing"), &errorRecorder{TB: t}
		if err := os.WriteFile(path, []byte("a\nc\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		Listing(recorded, path, strings.Fields(c.lines), c.extend)
		if file, err := os.ReadFile(path); string(file) != c.file || !regexp.MustCompile(c.says).MatchString(recorded.text) {
			t.Errorf("%+v: it said %q and left %q, %v", c, recorded.text, file, err)
		}
	}
}
