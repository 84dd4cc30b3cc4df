package rendezvous

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func getenvOf(vars ...string) func(string) string {
	env := map[string]string{}
	for _, v := range vars {
		name, value, _ := strings.Cut(v, "=")
		env[name] = value
	}
	return func(name string) string { return env[name] }
}

func TestProcessWithoutALauncherIsAJobOfOne(t *testing.T) {
	a, errA := Detect(t.Context(), getenvOf())
	b, errB := Detect(t.Context(), getenvOf())
	if err := errors.Join(errA, errB); err != nil {
		t.Fatal(err)
	}
	if Launched(getenvOf()) || a.Rank != 0 || a.Size != 1 || a.Node != "" || slices.Equal(a.Secret, b.Secret) {
		t.Errorf("jobs %+v and %+v", a, b)
	}
	if allAddrs, err := a.Launcher.Exchange(t.Context(), []byte("me"), false); err != nil || string(allAddrs[0]) != "me" {
		t.Errorf("Exchange = %q, %v", allAddrs, err)
	}
}

func TestBadEnvironment(t *testing.T) {
	good := []string{"SLUICE_RANK=1", "SLUICE_SIZE=2", "SLUICE_TOKEN=t", "SLUICE_LAUNCHER=@sluice-x"}
	for change, want := range map[string]string{
		"SLUICE_RANK=":         "SLUICE_RANK is not set",
		"SLUICE_SIZE=":         "SLUICE_SIZE is not set",
		"SLUICE_RANK=2":        "from 0 to 1",
		"SLUICE_RANK=-1":       "from 0 to 1",
		"SLUICE_SIZE=two":      `SLUICE_SIZE is "two"`,
		"SLUICE_SIZE=0":        `SLUICE_SIZE is "0"`,
		"SLUICE_TOKEN=":        "SLUICE_TOKEN is not set",
		"SLUICE_LAUNCHER=":     "SLUICE_ROOT is not set",
		"SLUICE_LAUNCHER=file": "not a launcher's address",
	} {
		getenv := getenvOf(append(good, change)...)
		_, err := Detect(t.Context(), getenv)
		testenv.WantError(t, err, want, "sluice run")
		if !errors.Is(err, ErrEnvironment) || !Launched(getenv) {
			t.Errorf("%s: error %v, Launched %v", change, err, Launched(getenv))
		}
	}
}

func TestNodesAreEvenBlocks(t *testing.T) {
	for size := 1; size <= 40; size++ {
		for nodes := 1; nodes <= size; nodes++ {
			var of []int
			counts := make([]int, nodes)
			for rank := range size {
				node, _ := strconv.Atoi(strings.TrimPrefix(nodeName(rank, size, nodes), "node")) // A single node has no name.
				of = append(of, node)
				counts[of[rank]]++
			}
			if !slices.IsSorted(of) || slices.Max(counts)-slices.Min(counts) > 1 {
				t.Fatalf("%d ranks on %d nodes: %v", size, nodes, of)
			}
		}
	}
}
