// Package exampletest runs an example as a job. The example's test binary serves as the program of each rank.
package exampletest

import (
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/launch"
)

// rankEnv marks a process as a rank. A launcher's variables cannot do that, because go test itself may run under a
// launcher.
const rankEnv = "SLUICE_TEST_EXAMPLE"

// Main is a TestMain. In a rank that [Run] has started it calls the example's main instead.
func Main(m *testing.M, main func()) {
	launch.Intercept()
	if os.Getenv(rankEnv) != "" {
		main()
		return
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // Only speed depends on it.
	os.Exit(m.Run())
}

// Run runs the example as a job with the given arguments, and returns its exit status and output.
func Run(t *testing.T, ranks, nodes int, args string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	status, err := launch.Run(t.Context(), launch.Config{
		Ranks: ranks, Nodes: nodes, Program: os.Args[0], Args: strings.Fields(args), Env: []string{rankEnv + "=1"},
		Stdout: &out, Stderr: &errs,
	})
	if err != nil {
		t.Fatal(err)
	}
	return status, out.String(), errs.String()
}
