//go:build !race

package clustertest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// If the first argument is rankCommand, the test binary runs one of programs as a rank.
const rankCommand = "rank"

var scratch string

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == rankCommand {
		os.Exit(rankMain(os.Args[2], os.Args[3:]))
	}
	if len(os.Args) > 2 && os.Args[1] == nameServerCommand {
		panic(serveNames(os.Args[2], os.Args[3:]))
	}
	// The tests mostly wait, for a watchdog or a launcher.
	testenv.Parallel(6)
	scratch = testenv.Must(os.MkdirTemp("", "sluice-cluster"))
	status := m.Run()
	_ = os.RemoveAll(scratch)
	os.Exit(status)
}

var buildCommand = sync.OnceValues(func() (string, error) {
	// Reading the source folder makes go test's cache of results depend on it.
	const source = "../../../cmd/sluice"
	_, unlisted := os.ReadDir(source)
	path := filepath.Join(scratch, "sluice")
	if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", errors.Join(unlisted, err), output)
	}
	return path, nil
})

// sluice returns the path of the sluice command and a space, to start a shell command line.
func sluice(t *testing.T) string {
	t.Helper()
	path, err := buildCommand()
	testenv.Check(t, err)
	return path + " "
}

// program returns the start of a shell command line that runs one of programs.
func program(t *testing.T, name string) string {
	t.Helper()
	self, err := os.Executable()
	testenv.Check(t, err)
	return fmt.Sprintf("%s %s %s ", self, rankCommand, name)
}

// wantMatches checks the number of matches of a pattern, in which ^ and $ match at the ends of each line.
func wantMatches(t *testing.T, text string, count int, pattern string) {
	t.Helper()
	if n := len(regexp.MustCompile("(?m)"+pattern).FindAllString(text, -1)); n != count {
		t.Errorf("%d matches of `%s`, want %d, in:\n%.6000s", n, pattern, count, text)
	}
}

func wantMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		t.Errorf("no match of `%s` in:\n%.6000s", pattern, text)
	}
}

// wantDemo requires exactly one result, which shows that the demo joined the existing job and did not start another.
func wantDemo(t *testing.T, output string, ranks int, paths string) {
	t.Helper()
	wantMatches(t, output, 1, `float64 tiles among`)
	wantMatch(t, output, fmt.Sprintf(`among %d ranks.*\ncopies  62361 started, 62361 completed, 62361 verified.*\n.*\npaths   %s$`, ranks, paths))
}
