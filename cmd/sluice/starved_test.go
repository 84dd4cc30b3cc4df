package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/format"
)

func TestStarvedDemoGivesAdviceThatWorks(t *testing.T) {
	for _, c := range []struct {
		memory, flags string
		ranks         int
	}{
		{"host", "-gex:obcount 2", 8},
		{"host", "-gex:obcount 1 -n 3 -nodes 3", 3},
		// One rank is alone on its node, so it needs more buffers than the others.
		{"host", "-gex:obcount 1 -n 3 -nodes 2", 3},
		// Between GPUs, copies within a node take buffers too.
		{"gpu", "-gex:obcount 2 -n 4 -nodes 2", 4},
	} {
		t.Run(c.memory+" "+c.flags, func(t *testing.T) {
			t.Parallel()
			var env []string
			if c.memory == "gpu" {
				env = standIn(t)
			}
			line := "demo -json -gex:reclaim 0 " + c.flags
			stdout, stderr := sluice(t, line).with(env...).exits(70)
			if stdout != "" {
				t.Errorf("a starved demo printed a result: %s", stdout)
			}
			count := checkStarvedReport(t, stderr, c.memory, c.ranks)

			// The advice is pasted after the flag that it replaces, as a user would.
			rerun := sluice(t, fmt.Sprintf("%s -gex:obcount %d", line, count)).with(env...)
			if r := verifiedDemo(t, rerun.succeeds()); r.Pool.Count != count || r.Memory != c.memory {
				t.Errorf("the rerun gave %+v, want %d buffers and %s memory", r, count, c.memory)
			}
		})
	}
}

// checkStarvedReport returns the advised count.
func checkStarvedReport(t *testing.T, stderr, memory string, ranks int) int {
	t.Helper()
	stderr = withoutRepeats(stderr)
	find(t, stderr, `^sluice watchdog: `)
	parts := find(t, stderr, `^sluice watchdog: cause=obcount culprit=\d+(?:,\d+)*\n((?:  .*\n)+)rerun with: -gex:obcount (\d+)$`)
	body, count := parts[0], number(t, parts[1])

	// A rank that gets no core for a second is left out of the counts.
	counts := find(t, body, `(\d+) copies started, (\d+) completed(?:, on the \d+ of \d+ ranks that answered)?; no progress for (\S+)$`)
	if number(t, counts[0]) <= number(t, counts[1]) {
		t.Errorf("the counts show nothing stuck:\n%s", body)
	}
	if stalled, err := time.ParseDuration(counts[2]); err != nil || stalled >= 2*time.Second {
		t.Errorf("reported after %s without progress (%v), want under 2s", counts[2], err)
	}
	find(t, body, fmt.Sprintf(`oldest stuck: copy \d+:\d+ "tile" \(requested by rank \d+\), rank \d+ %[1]s\d* -> rank \d+ %[1]s\d*, 30x30 x 8 B`, memory))
	find(t, body, fmt.Sprintf(`cost %s per rank`, format.Bytes(int64(count)*256<<10)))
	find(t, body, `reclaiming would also cure it`)

	// The launcher adds a line of its own if it has to end such a rank.
	if others := strings.Count(stderr, "\n") - strings.Count(body, "\n") - 2 - strings.Count(stderr, "\nsluice run: killed "); others > ranks-1 {
		t.Errorf("%d lines beside the report, want at most one for each other rank:\n%s", others, stderr)
	}
	return count
}
