package monitor

import (
	"time"
)

// Where many ranks share few cores, every peer seems quiet. Were each then asked at once,
// the questions would take the time that the answers need, and grow with the square of the
// job. So a rank's questions come out of a budget that shrinks with its share of a core.
const (
	// probeBurst suspects may be asked at once, and then probesPerCore a second.
	probeBurst    = 8
	probesPerCore = 50
	pingsPerCore  = 200

	// A rank looks every restfulTick once it has been still for restTime with nothing
	// wrong, and always if it has more than crowded others to its core.
	restfulTick = longestTick / 2
	restTime    = 2 * time.Second
	crowded     = 16
)

func (m *Monitor) crowding() int { return max(m.config.RanksPerCore, 1) }

// warnTime allows for a machine so crowded that a rank which is merely busy waits seconds
// for its turn. A verdict still comes at Timeout.
func (c *Config) warnTime() time.Duration {
	return min(c.Warn*time.Duration(max(c.RanksPerCore/(2*crowded), 1)), max(c.Warn, c.Timeout))
}

// affordProbe takes one from the budget, if there is one.
func (m *Monitor) affordProbe() bool {
	price := time.Second * time.Duration(m.crowding()) / probesPerCore
	paid := max(m.probesPaid, m.now) + price
	if paid-m.now > probeBurst*price {
		return false
	}
	m.probesPaid = paid
	return true
}

// suspectInterval is pingInterval for the probes other than the standing one.
func (m *Monitor) suspectInterval() time.Duration {
	return max(m.pingInterval(), time.Second*time.Duration(len(m.probes)*m.crowding())/pingsPerCore)
}

// tick returns the time between two looks.
func (m *Monitor) tick() time.Duration {
	tick := tickInterval
	c := &m.court
	if c.inquiry == nil && c.referredTo == nil && (m.crowding() > crowded || m.detector.Still(m.now) >= restTime && m.shortage.last == 0) {
		tick = restfulTick
	}
	return max(min(tick, m.config.Warn/4), time.Millisecond)
}
