package link

import (
	"testing"
	"time"
)

func TestAcknowledgementsAreDelayedOnlyWhereThatGains(t *testing.T) {
	const prompt, compute = time.Microsecond, 5 * time.Millisecond
	for name, c := range map[string]struct {
		// Every period-th reply takes late, and the others are prompt.
		period int
		late   time.Duration
		// least and most bound the percentage of acknowledgements that are delayed.
		least, most int
	}{
		"ping-pong":                   {1, prompt, 99, 100},
		"ping-pong with interrupts":   {100, 50 * time.Microsecond, 99, 100},
		"a stencil":                   {1, 20 * time.Microsecond, 0, 0},
		"bursts between computations": {20, compute, 0, 1},
	} {
		const rounds = 10_000
		var r replies
		delayed := 0
		for round := 1; round <= rounds; round++ {
			if r.likely() {
				delayed++
			}
			took := prompt
			if round%c.period == 0 {
				took = c.late
			}
			r.record(took, writeTime)
		}
		if percent := 100 * delayed / rounds; percent < c.least || percent > c.most {
			t.Errorf("%s: %d%% were delayed", name, percent)
		}
	}
}
