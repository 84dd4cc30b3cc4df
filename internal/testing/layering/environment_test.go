package layering

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"testing"
	"testing/fstest"
)

var environmentWrite = regexp.MustCompile(`\b(?:[Ss]etenv|[Uu]nsetenv|[Pp]utenv|[Cc]learenv)\b`)

// environmentWriters returns the product's files, in Go or in C, that name a function which
// changes the environment.
func environmentWriters(t *testing.T, tree fs.FS) (found []string) {
	t.Helper()
	walk(t, tree, func(name string, source []byte) error {
		isC := slices.Contains([]string{".c", ".h"}, path.Ext(name))
		if (isProduct(name) || isC) && !supportsTests(path.Dir(name)) && environmentWrite.Match(source) {
			found = append(found, name)
		}
		return nil
	})
	return found
}

// C's getenv takes no lock, so a change can crash any thread of the application that reads a variable.
func TestNothingChangesTheEnvironment(t *testing.T) {
	for _, name := range environmentWriters(t, os.DirFS("../../..")) {
		// These change only the copy that Go keeps inside the C library. The C tests check that.
		if name == "internal/binding/environment.go" || name == "internal/binding/environment.c" {
			continue
		}
		t.Errorf("%s changes the environment, which is not safe while other threads run", name)
	}
}

func TestChangesOfTheEnvironmentAreFound(t *testing.T) {
	found := environmentWriters(t, fstest.MapFS{
		"dma/a.go":                          {Data: []byte(`_ = os.Setenv("A", "1")`)},
		"dma/b.go":                          {Data: []byte(`undo := syscall.Unsetenv`)},
		"gpu/c.go":                          {Data: []byte(`C.putenv(s)`)},
		"gpu/d.h":                           {Data: []byte(`setenv("A", "1", 1);`)},
		"runtime/runtimetest/e.go":          {Data: []byte(`os.Clearenv()`)},
		"dma/f.go":                          {Data: []byte(`os.Getenv("A")`)},
		"dma/g_test.go":                     {Data: []byte(`t.Setenv("A", "1")`)},
		"internal/testing/exampletest/h.go": {Data: []byte(`_ = os.Setenv("A", "1")`)},
	})
	if want := []string{"dma/a.go", "dma/b.go", "gpu/c.go", "gpu/d.h", "runtime/runtimetest/e.go"}; !slices.Equal(found, want) {
		t.Errorf("found %q, want %q", found, want)
	}
}
