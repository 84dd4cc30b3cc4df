package monitor

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/watchdog/detect"
)

func TestOnlyALastingShortageMatters(t *testing.T) {
	m := &Monitor{config: Config{Warn: time.Minute}, detector: detect.NewDetector(time.Minute, time.Minute), now: restTime}
	look := func(after time.Duration, short bool) (found bool) {
		if m.now += after; short {
			m.Short(nil)
		}
		return len(m.judgeShortage()) > 0
	}
	if look(0, true) || m.tick() != tickInterval {
		t.Error("one failure must bring closer looks, and no finding")
	}
	if look(2*shortageTime, false) || m.tick() != restfulTick {
		t.Error("the rank does not rest again once the shortage has passed")
	}
	if look(0, true) || look(shortageTime/2, true) || !look(shortageTime/2, true) {
		t.Errorf("a new shortage must be found after %v, and no sooner", shortageTime)
	}
}
