package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestRunPassesOnArgumentsAndStatus(t *testing.T) {
	// The arguments after the program belong to the program, even if they look like flags of run.
	stdout := sluice(t, "run -n 2 sh -c", `echo "$SLUICE_RANK/$SLUICE_SIZE $*"`, "sh", "-n", "5", "--", "-h").succeeds()
	if got := slices.Sorted(strings.Lines(stdout)); !slices.Equal(got, []string{"0/2 -n 5 -- -h\n", "1/2 -n 5 -- -h\n"}) {
		t.Errorf("the ranks printed %q", got)
	}
	_, stderr := sluice(t, "run -n 2 -- sh -c", `exit $((SLUICE_RANK * 9))`).exits(9)
	find(t, stderr, `\A.*rank 1 exited with status 9\n\z`)
}

func TestCopyToAStoppedReceiverWaitsForIt(t *testing.T) {
	t.Parallel()
	j := startJob(t, 2, 2, "copy-on-cue")
	j.stop(1)
	_, err := fmt.Fprintln(j.stdin)
	testenv.Check(t, err)
	j.expect("pending: true")
	j.signal(1, unix.SIGCONT)
	j.expect("intact: true")
	if stderr := j.ends(0); stderr != "" {
		t.Errorf("a short stop raised an alarm:\n%s", stderr)
	}
}

func skipClose(ctx context.Context, r *ring) error {
	if r.rt.Rank() == 1 {
		os.Exit(0)
	}
	return r.step(ctx)
}

func TestReportNamesARankThatSkipsClose(t *testing.T) {
	_, stderr := sluice(t, "run -n 2 -- SELF skip-close -wd:journal off").exits(70)
	checkVerdict(t, stderr, watchdog.PeerLost, "1", `exited with status 0`, `must call Close before it ends`)
}

func panicOnRankOne(ctx context.Context, r *ring) error {
	if r.rt.Rank() == 1 {
		panic("on purpose")
	}
	return r.rt.World().Barrier(ctx)
}

func TestCrashingRanksStackCarriesItsRank(t *testing.T) {
	_, stderr := sluice(t, "run -n 3 -- SELF panic-on-rank-1").exits(70)
	find(t, stderr, `^\[rank 1\] panic: on purpose$`)
	find(t, stderr, `^\[rank 1\] \S+\.panicOnRankOne\(`)
	find(t, stderr, `^sluice run: rank 1 exited with status 2$`)
}

func TestAWarningToAClosedPipeDoesNotEndTheRank(t *testing.T) {
	// The first flags name no rank of the job, which causes a warning. The second log each copy.
	for _, flags := range []string{"-wd:diagnose 7", "-level dma=1 -logfile stdout"} {
		reader, writer, err := os.Pipe()
		testenv.Check(t, err)
		testenv.Check(t, reader.Close())
		c := sluice(t, "print-nothing "+flags)
		c.Stdout, c.Stderr = writer, writer
		c.succeeds()
		testenv.Check(t, writer.Close())
	}
}
