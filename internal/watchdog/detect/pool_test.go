package detect

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

func TestBottleneckAdvisesOnlyWhenMoreBuffersWouldHelp(t *testing.T) {
	const cure = "; -gex:obcount 29 would end that, for 7.25 MiB per rank"
	// Unless a case changes that, 2 buffers are in constant use and a flow always waits.
	for name, c := range map[string]struct {
		change func(sample int, p *snapshot.Pool)
		want   string
	}{
		"always waiting": {func(int, *snapshot.Pool) {}, "rank 3's copies waited for an output buffer for 2.0s of 2.0s" + cure},
		"half the time":  {func(sample int, p *snapshot.Pool) { p.Waiting = sample % 2 }, "rank 3's copies waited for an output buffer for 1.0s of 2.0s" + cure},
		"between pauses": {func(sample int, p *snapshot.Pool) { p.Grants = uint64(sample / 3) }, "rank 3's copies waited for an output buffer for 2.0s of 2.0s" + cure},
		"refilling":      {func(_ int, p *snapshot.Pool) { p.Count, p.Reclaims = 8, p.Grants/2 }, "rank 3's copies waited for an output buffer for 2.0s of 2.0s" + cure},

		"seldom waiting":        {func(sample int, p *snapshot.Pool) { p.Waiting = sample % 10 / 9 }, ""},
		"a short burst":         {func(sample int, p *snapshot.Pool) { p.Grants = uint64(min(sample, 15)) }, ""},
		"stuck":                 {func(_ int, p *snapshot.Pool) { p.Grants = 2 }, ""},
		"not reclaiming":        {func(_ int, p *snapshot.Pool) { p.Reclaim = false }, ""},
		"every GPU is kept fed": {func(_ int, p *snapshot.Pool) { p.Count = 8 }, ""},
		"the advised count":     {func(_ int, p *snapshot.Pool) { p.Count, p.Reclaims = 29, p.Grants }, ""},
	} {
		b, got := Bottleneck{Ranks: 8, GPUs: 2, Depth: 4}, ""
		for sample := 1; sample <= 200 && got == ""; sample++ {
			pool := snapshot.Pool{Count: 2, BufferBytes: 256 << 10, Reclaim: true, Waiting: 1, Grants: uint64(100 * sample)}
			c.change(sample, &pool)
			got = b.Observe(time.Duration(sample)*tick, 3, pool, nil)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAdviceGivesEveryBulkLaneAPipeline(t *testing.T) {
	b := Bottleneck{Ranks: 2, GPUs: 1, Depth: 4}
	links := []snapshot.Link{{Peer: 1, Lanes: []snapshot.Lane{{}, {Number: 1}, {Number: 2}, {Number: 3}, {Number: snapshot.PeersLane + 1}}}}
	advice := b.Observe(bottleneckWindow, 0, snapshot.Pool{Count: 2, Reclaim: true, Waiting: 1, Grants: 100}, links)
	if !strings.Contains(advice, "-gex:obcount 13 ") {
		t.Errorf("the advice for three lanes is %q", advice)
	}
}
