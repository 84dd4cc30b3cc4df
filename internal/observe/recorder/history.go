package recorder

import (
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
)

const (
	historySamples = 256
	// firstInterval is a little shorter than the watchdog's tick, so that at first every tick gives a sample.
	firstInterval = 90 * time.Millisecond
)

// A history covers a whole run in a fixed number of samples. Whenever it fills, it merges pairs of samples and doubles
// the interval.
type history struct {
	samples  []journal.Sample
	interval time.Duration
	// pending accumulates the observations since the last sample.
	pending journal.Sample
}

func newHistory() history {
	return history{samples: make([]journal.Sample, 1, historySamples), interval: firstInterval}
}

func merge(earlier, later journal.Sample) journal.Sample {
	later.Buffers, later.Waiting = max(earlier.Buffers, later.Buffers), max(earlier.Waiting, later.Waiting)
	return later
}

func (h *history) add(s journal.Sample) {
	h.pending = merge(h.pending, s)
	if s.At-h.latest() < h.interval {
		return
	}
	if len(h.samples) == historySamples {
		for i := range historySamples / 2 {
			h.samples[i] = merge(h.samples[2*i], h.samples[2*i+1])
		}
		h.samples = h.samples[:historySamples/2]
		h.interval *= 2
	}
	h.samples = append(h.samples, h.pending)
	h.pending = journal.Sample{}
}

func (h *history) latest() time.Duration { return h.samples[len(h.samples)-1].At }
