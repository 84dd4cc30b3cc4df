package recorder

import (
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
)

const (
	historySamples = 256
	// firstInterval is a little under the watchdog's tick, so that each gives a sample.
	firstInterval = 90 * time.Millisecond
)

// A history covers a whole run in a fixed number of samples, which lie twice as far
// apart each time that it fills.
type history struct {
	samples  []journal.Sample
	interval time.Duration
	// open gathers what has been seen since the last sample.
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
	if h.pending = merge(h.pending, s); s.At-h.latest() < h.interval {
		return
	}
	if len(h.samples) == historySamples {
		for i := range historySamples / 2 {
			h.samples[i] = merge(h.samples[2*i], h.samples[2*i+1])
		}
		h.samples, h.interval = h.samples[:historySamples/2], 2*h.interval
	}
	h.samples, h.pending = append(h.samples, h.pending), journal.Sample{}
}

func (h *history) latest() time.Duration { return h.samples[len(h.samples)-1].At }
