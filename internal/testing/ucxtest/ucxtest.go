// Package ucxtest runs tests against each UCX that .ci/run installs (ucxtest.go), optionally behind a stand-in for
// an RDMA NIC (standin.go).
package ucxtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	// condaDir is where .ci/run installs conda-forge's UCX, under the user's cache folder.
	condaDir = "sluice/ucx-1.22"
	// childEnv holds the prefix of the UCX that a child process tests.
	childEnv = "SLUICE_TEST_UCX"
)

// An Install is a UCX with its headers.
type Install struct{ Prefix string }

// Include returns the folder of its headers.
func (i Install) Include() string { return filepath.Join(i.Prefix, "include") }

// Env returns the variables that give a process this UCX, and keep it on loopback.
func (i Install) Env() []string {
	return []string{"LD_LIBRARY_PATH=" + filepath.Join(i.Prefix, "lib"), "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"}
}

// Each runs f as a parallel subtest for each UCX.
func Each(t *testing.T, f func(*testing.T, Install)) {
	for name, prefix := range map[string]string{"debian": "/usr", "conda-forge": filepath.Join(testenv.CacheDir(), condaDir)} {
		t.Run(name, func(t *testing.T) {
			install := Install{Prefix: prefix}
			if _, err := os.Stat(filepath.Join(install.Include(), "ucp/api/ucp.h")); err != nil {
				testenv.Missing(t, "this test needs %s's UCX, which .ci/run installs: %v", name, err)
			}
			if !hasCgo {
				t.Skip("loading UCX needs cgo")
			}
			t.Parallel()
			f(t, install)
		})
	}
}

// Loaded is Each for a top-level test that loads UCX itself. A process can load only one UCX, so f runs in a child
// process.
func Loaded(t *testing.T, f func(*testing.T, Install)) {
	inChild(t, func(*testing.T, Install) []string { return nil }, f)
}

// inChild runs the calling test again for each UCX, in a process with some more variables.
func inChild(t *testing.T, moreEnv func(*testing.T, Install) []string, f func(*testing.T, Install)) {
	if prefix := os.Getenv(childEnv); prefix != "" {
		f(t, Install{Prefix: prefix})
		return
	}
	name := t.Name()
	Each(t, func(t *testing.T, install Install) {
		program, err := os.Executable()
		testenv.Check(t, err)
		child := exec.CommandContext(t.Context(), program, "-test.v", "-test.timeout=3m", "-test.run=^"+name+"$")
		child.Env = slices.Concat(os.Environ(), install.Env(), moreEnv(t, install),
			[]string{childEnv + "=" + install.Prefix, "GORACE=" + os.Getenv("GORACE") + " atexit_sleep_ms=0"})
		output, err := child.CombinedOutput()
		if err != nil || !strings.Contains(string(output), "--- PASS: "+name+" ") {
			t.Fatalf("%v\n%s", err, output)
		}
		if strings.Contains(string(output), "UCX  WARN") || strings.Contains(string(output), "UCX  ERROR ibv_reg_mr") {
			t.Errorf("UCX has printed a warning, or an error that Sluice should have reported:\n%s", output)
		}
	})
}
