package detect

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

func TestOnlyAFarSlowerInterfaceDrawsAWarning(t *testing.T) {
	const fast = 1e9
	carry := func(lane *snapshot.Lane, bytes, bytesPerSecond float64) {
		lane.Acknowledged += uint64(bytes)
		lane.Busy += time.Duration(bytes / bytesPerSecond * 1e9)
	}
	steadily := func(rate float64) func(int, *snapshot.Lane) {
		return func(_ int, lane *snapshot.Lane) { carry(lane, rate/10, rate) }
	}
	seldom := func(rate float64) func(int, *snapshot.Lane) {
		return func(sample int, lane *snapshot.Lane) {
			if sample%10 == 0 {
				carry(lane, 125e3, rate)
			}
		}
	}
	for name, c := range map[string]struct {
		// second advances the second lane by one sample.
		second func(sample int, lane *snapshot.Lane)
		rate   string
	}{
		"four times slower":                     {steadily(fast / 4), ""},
		"ten times slower":                      {steadily(fast / 10), "100.0"},
		"far slower, and given little":          {seldom(1e6), "1.0"},
		"given little, so round trips count":    {seldom(fast / 12), ""},
		"idle":                                  {func(int, *snapshot.Lane) {}, ""},
		"slow, but on a detour":                 {func(i int, lane *snapshot.Lane) { lane.Detour = true; steadily(1e6)(i, lane) }, ""},
		"slow, but on the same interface":       {func(i int, lane *snapshot.Lane) { lane.Interface = "eth0"; steadily(1e6)(i, lane) }, ""},
		"held up now and then by a paused peer": {func(i int, lane *snapshot.Lane) { carry(lane, 1e6, []float64{1e5, 1e5, fast}[i%3]) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var comparison RateComparison
			lanes := []snapshot.Lane{{}, {Number: 1, Interface: "eth0"}, {Number: 2, Interface: "eth1", Local: "a", Remote: "b"}}
			warning := ""
			for sample := 0; sample < 3000 && warning == ""; sample++ {
				carry(&lanes[1], fast/10, fast)
				c.second(sample, &lanes[2])
				warning = comparison.Observe(2, snapshot.Link{Peer: 1, Lanes: lanes})
			}
			want := "rank 2's connection to rank 1 over eth1 (a to b) carries " + c.rate + " MB/s, but the one over eth0 carries 1000.0 MB/s"
			if c.rate == "" {
				want = ""
			}
			if warning != want {
				t.Errorf("got %q, want %q", warning, want)
			}
		})
	}
}
