package monitor

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/watchdog/detect"
)

func TestOnlyALastingShortageMatters(t *testing.T) {
	m := &Monitor{config: Config{Warn: time.Minute}, detector: detect.NewDetector(time.Minute, time.Minute), now: restTime}
	sample := func(after time.Duration, short bool) (found bool) {
		m.now += after
		if short {
			m.NoteFDShortage(nil)
		}
		return len(m.shortageFindings()) > 0
	}
	if sample(0, true) || m.sampleInterval() != fastInterval {
		t.Error("one failure must bring more frequent samples, and no finding")
	}
	if sample(2*shortageTime, false) || m.sampleInterval() != slowInterval {
		t.Error("the rank does not rest again once the shortage has passed")
	}
	if sample(0, true) || sample(shortageTime/2, true) || !sample(shortageTime/2, true) {
		t.Errorf("a new shortage must be found after %v, and no sooner", shortageTime)
	}
}
