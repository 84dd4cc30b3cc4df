package main

import (
	"context"
	"os"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

func skipClose(ctx context.Context, r *ring) error {
	if r.rt.Rank() == 1 {
		os.Exit(0)
	}
	return r.step(ctx)
}

func TestRankThatSkipsCloseIsToldSo(t *testing.T) {
	_, stderr := sluice(t, "run -n 2 -- SELF skip-close -wd:journal off").exits(70)
	checkVerdict(t, stderr, watchdog.PeerLost, "1", `exited with status 0`, `must call Close before it ends`)
}
