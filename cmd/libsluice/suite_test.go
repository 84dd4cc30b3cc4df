//go:build cgo

package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

var (
	damageSeed   = flag.Int("damage.seed", 1, "the seed from which regions, events and counters are damaged")
	damageRounds = flag.Int("damage.rounds", 4, "how many damaged values each argument of each function gets on each rank")
)

// suiteRanks is RANKS in testdata/suite/check.h.
const suiteRanks = 3

var buildSuite = sync.OnceValue(func() error {
	sources := filepath.Join(built, "sources")
	if err := os.CopyFS(sources, os.DirFS("testdata/suite")); err != nil {
		return err
	}
	flags := []string{"-std=gnu11", "-Wno-unused-parameter", "-pthread", "-I../../internal/testing/gputest/testdata/standin"}
	return compile("gcc", filepath.Join(built, "suite"), append(append(flags, testenv.Must(filepath.Glob(sources+"/*.c"))...), "-ldl")...)
})

// suite returns the path of the program in testdata/suite, which check.h describes.
func suite(t *testing.T) string {
	t.Helper()
	needLibrary(t)
	testenv.Check(t, buildSuite())
	return filepath.Join(built, "suite")
}

func runCase(t *testing.T, name, network string, status int) (stdout, stderr string) {
	t.Helper()
	j := job{ranks: suiteRanks, network: network, env: []string{
		"SUITE_NETWORK=" + network, fmt.Sprint("SUITE_SEED=", *damageSeed), fmt.Sprint("SUITE_ROUNDS=", *damageRounds),
	}}
	if strings.HasPrefix(name, "gpu_") {
		j.env = append(j.env, "LD_LIBRARY_PATH="+filepath.Dir(gputest.Library(t)), "CUDA_MODULE_LOADING=EAGER",
			fmt.Sprint(gputest.GPUsEnv, "=", 2*suiteRanks))
	}
	return j.exits(t, status, suite(t), name)
}

func TestCases(t *testing.T) {
	names := strings.Fields(string(testenv.Must(exec.CommandContext(t.Context(), suite(t)).Output())))
	if len(names) == 0 {
		t.Fatal("the suite lists no case")
	}
	for _, name := range names {
		if strings.HasPrefix(name, "special_") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			onBothNetworks(t, func(t *testing.T, network string) {
				stdout, stderr := runCase(t, name, network, 0)
				if stdout != strings.Repeat("passed\n", suiteRanks) || gputest.WithoutAdvice(stderr) != "" {
					t.Errorf("stdout: %s\nstderr: %s", stdout, stderr)
				}
			})
		})
	}
}

func TestAbortReachesEveryRank(t *testing.T) {
	onBothNetworks(t, func(t *testing.T, network string) {
		stdout, stderr := runCase(t, "special_abort", network, 70)
		if stdout != strings.Repeat("passed\n", suiteRanks) || strings.Count(stderr, "sluice watchdog: cause=aborted culprit=1\n") != 1 {
			t.Errorf("stdout: %s\nstderr: %s", stdout, stderr)
		}
	})
}

// site returns the place of the only line of reports.c that has the text.
func site(t *testing.T, text string) string {
	source := read("cmd/libsluice/testdata/suite/reports.c")
	if strings.Count(source, text) != 1 {
		t.Fatalf("reports.c does not have %q exactly once", text)
	}
	before, _, _ := strings.Cut(source, text)
	return fmt.Sprint("reports.c:", 1+strings.Count(before, "\n"))
}

func TestReportsNameTheCallersLines(t *testing.T) {
	suite(t)
	tests := map[string]func(*testing.T){}
	for name, parts := range map[string][]string{
		"special_mismatch":          {"cause=collective-mismatch", site(t, "sluice_group_broadcast("), site(t, "sluice_group_all_reduce("), "solver.f90:42"},
		"special_unmatched_receive": {"cause=app-stalled", site(t, "sluice_receive(")},
	} {
		tests[name] = func(t *testing.T) {
			_, stderr := runCase(t, name, "shm", 70)
			for _, part := range parts {
				if !strings.Contains(stderr, part) {
					t.Errorf("the report lacks %q:\n%s", part, stderr)
				}
			}
		}
	}
	testenv.AtOnce(t, tests)
}
