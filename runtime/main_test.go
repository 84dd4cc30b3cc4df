package runtime

import (
	"testing"

	"github.com/sluice/sluice/internal/oteltest"
	"github.com/sluice/sluice/internal/testenv"
)

func TestMain(m *testing.M) {
	oteltest.ClearEnvironment()
	// Only tests that wait for a verdict on the real clock are parallel. The others count the
	// process's memory or goroutines, set its environment, or need the cores.
	testenv.Parallel(4)
	m.Run()
}
