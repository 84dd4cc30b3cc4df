package gputest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// NVIDIA's headers and stubs are under its own licence, so they are not in this
// repository. .ci/run installs them here, under the user's cache folder.
const nvidiaDir = "sluice/cuda-13.2"

// nvidiaFile returns the path of one of NVIDIA's files, such as "include/cuda.h".
func nvidiaFile(tb testing.TB, name string) string {
	tb.Helper()
	dir := filepath.Join(testenv.CacheDir(), nvidiaDir)
	found, _ := filepath.Glob(filepath.Join(dir, "targets", "*", name))
	if len(found) == 0 {
		testenv.Missing(tb, "this test needs NVIDIA's %s, which .ci/run installs under %s", name, dir)
	}
	return found[0]
}

// StubLibrary returns a path to NVIDIA's link-time stub of the driver, which has every symbol and no GPU. If the
// stub is not installed, it calls [testenv.Missing]. The file is named libcuda.so.1 and is alone in its directory,
// which can be a subprocess's LD_LIBRARY_PATH. Prefer a subprocess, because while the stub is loaded, every load
// of libcuda.so.1 in the process returns it.
func StubLibrary(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "libcuda.so.1")
	if err := os.Symlink(nvidiaFile(tb, "lib/stubs/libcuda.so"), path); err != nil {
		tb.Fatal(err)
	}
	return path
}
