// Package testenv helps tests that depend on the machine they run on.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Missing ends a test that this machine cannot run. It skips for a user, and
// fails in CI, which must provide everything.
func Missing(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Program returns the path of an outside program, or ends the test as
// [Missing] does.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, "this test needs %s on PATH: %v", name, err)
	}
	return path
}
