package main

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/cli/bench"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// pipeline runs the benchmark, and checks that each rank received what the previous rank sent.
func pipeline(t *testing.T, ranks, window int, flags string) bench.PipelineResult {
	t.Helper()
	line := fmt.Sprintf("bench pipeline -json -n %d -window %d %s", ranks, window, flags)
	r := decode[bench.PipelineResult](t, sluice(t, line).succeeds())
	if len(r.Stages) != ranks {
		t.Fatalf("%d ranks in %+v, want %d", len(r.Stages), r, ranks)
	}
	var sent, peakBytes int64
	for rank, s := range r.Stages {
		sends := rank < ranks-1
		if s.Rank != rank || s.Received != sent || s.Sent%int64(window) != 0 || (s.Sent > 0) != sends || s.PeakResidentBytes < 1<<20 {
			t.Errorf("rank %d, which was sent %d messages, reports %+v", rank, sent, s)
		}
		sent, peakBytes = s.Sent, max(peakBytes, s.PeakResidentBytes)
	}
	if r.PeakResidentBytes != peakBytes {
		t.Errorf("the job's peak is %d B, and its ranks' highest %d B", r.PeakResidentBytes, peakBytes)
	}
	return r
}

// However slow the machine is, the sender sends at least one iteration, which alone is more than the bound. The
// receiver accepts none of it until the time is up.
func TestPipelineStaysInBoundedMemory(t *testing.T) {
	if testenv.Race {
		t.Skip("the race detector multiplies memory")
	}
	const boundBytes = 96 << 20
	for _, network := range []string{"shm", "tcp"} {
		t.Run(network, func(t *testing.T) {
			r := pipeline(t, 2, boundBytes/4096+1, "-slow 1h -time 300ms -ll:networks "+network)
			if r.PeakResidentBytes > boundBytes {
				t.Errorf("a rank passed %d MiB: %+v", boundBytes>>20, r.Stages)
			}
		})
	}
}

// At an hour for each message, the backlog would outlast the test if the pauses
// went on after the time was up.
func TestPipelineEndsOnTimeDespiteItsBacklog(t *testing.T) {
	pipeline(t, 4, 1, "-nodes 2 -slow 1h -time 20ms")
}
