package pmix

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestABIAgreesWithTheHeaders(t *testing.T) {
	const source = "testdata/agree.c"
	// Debian keeps them beside the library.
	headers, _ := filepath.Glob("/usr/lib/*/pmix2/include/pmix.h")
	if _, err := os.Stat(source); err != nil || headers == nil {
		testenv.Missing(t, "this test needs %s and the headers of PMIx, from libpmix-dev", source)
	}
	compile := exec.CommandContext(t.Context(), testenv.Program(t, "gcc"), "-fsyntax-only", "-Werror", "-isystem", filepath.Dir(headers[0]), source)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
