package runtime

import (
	"testing"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	oteltest.ClearEnvironment()
	// A test that counts the process's memory or goroutines, or sets its environment, must
	// not be parallel.
	testenv.Parallel(4)
	m.Run()
}

// shareCores makes a long test parallel, except under the race detector. There a bubble leaves
// the process one core, and the ranks of several tests can silence one of theirs for seconds.
func shareCores(t *testing.T) {
	if !testenv.Race {
		t.Parallel()
	}
}
