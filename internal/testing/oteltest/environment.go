package oteltest

import (
	"os"
	"strings"
)

// ClearEnvironment unsets the OTEL_* variables, so that no test exports to a collector
// of the user's. Call it from TestMain.
func ClearEnvironment() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name) // Only a bad name fails.
		}
	}
}
