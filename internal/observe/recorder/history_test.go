package recorder

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/observe/journal"
)

func TestHistoryCoversADayAndKeepsItsPeak(t *testing.T) {
	const tick, day, peakAt = 100 * time.Millisecond, 24 * time.Hour, 7 * time.Hour
	h := newHistory()
	for at := tick; at <= day; at += tick {
		s := journal.Sample{At: at, Started: uint64(at / tick), Buffers: 1}
		if at == peakAt {
			s.Buffers = 64
		}
		h.add(s)
	}
	if n := len(h.samples); n < historySamples/2 || cap(h.samples) != historySamples || day-h.latest() > h.interval {
		t.Fatalf("%d samples in room for %d, the last at %v", n, cap(h.samples), h.latest())
	}
	for i, s := range h.samples[1:] {
		before := h.samples[i].At
		if hasPeak := before < peakAt && peakAt <= s.At; s.At-before > 2*h.interval || s.Started != uint64(s.At/tick) || hasPeak != (s.Buffers == 64) {
			t.Errorf("after %v comes %+v", before, s)
		}
	}
}
