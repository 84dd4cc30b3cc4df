//go:build !race

package clustertest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/sluice/sluice/runtime"
)

// underWrapper runs the rest of a command line as the child of a shell.
const underWrapper = `sh -c '"$@"; exit $?' sh `

// childScript runs its arguments four times: as a child, as an orphan, with PMI_FD closed as Python closes it, and with
// the variables that the first run's error suggests.
const childScript = `
"$@"
setsid --fork "$@" 2>&1 | cat
(eval "exec ${PMI_FD:-99}>&-"; "$@")
env $("$@" 2>&1 | tail -1) "$@"`

// parent is a program whose last rank starts other programs that call Init. The job continues afterwards.
func parent(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() == rt.Size()-1 {
		output, err := exec.CommandContext(ctx, "bash", "-c", childScript, "bash", os.Args[0], rankCommand, "printrank").CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		fmt.Printf("%s", output)
	}
	if err := rt.World().Barrier(ctx); err != nil {
		return err
	}
	fmt.Println("the parent is one of", rt.Size())
	return nil
}

func wantChildrenRefused(t *testing.T, output string, ranks int) {
	t.Helper()
	wantMatches(t, output, 3, `^printrank: .*(process \d+ has already joined the job|must pass that descriptor on)`)
	wantMatches(t, output, 1, `^rank 0 of 1$`)
	wantMatches(t, output, ranks, fmt.Sprintf(`^the parent is one of %d$`, ranks))
}

// testLauncher runs the same test under MPI's launchers and Slurm.
func TestChildOfARank(t *testing.T) {
	t.Parallel()
	a, b := newNetwork(t)
	wantChildrenRefused(t, startJob([]*host{a, b}, underWrapper+program(t, "parent")).exits(0), 2)
	for ranks := 1; ranks <= 2; ranks++ {
		wantChildrenRefused(t, a.run(fmt.Sprint(sluice(t), "run -n ", ranks, " -- ", underWrapper, program(t, "parent"))), ranks)
	}
	// A rank is free again once its program has ended.
	wantMatches(t, a.run(sluice(t)+`run -n 2 -- sh -c '"$@" && "$@"' sh `+program(t, "printrank")), 4, `^rank [01] of 2$`)
}
