package monitor

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

const (
	// Samples are usually fastInterval apart. They are slowInterval apart once the rank has made no progress for
	// restTime, or on a host with more than manyRanksPerCore, except while a finding is being forwarded or inquired into.
	fastInterval     = 100 * time.Millisecond
	slowInterval     = snapshot.LongestGap / 2
	restTime         = 2 * time.Second
	manyRanksPerCore = 16

	maxPingInterval = 500 * time.Millisecond
	// A rank may start probeBurst probes at once. After that, the ranks that share a core may start
	// probesPerCore a second between them, and send pingsPerCore pings a second to their suspects.
	probeBurst    = 8
	probesPerCore = 50
	pingsPerCore  = 200
)

// A probeBudget limits the rate of new probes. Where many ranks share few cores, every peer seems
// silent. Probing them all at once would use the CPU time that they need to answer, and the cost
// would grow with the square of the job's size.
type probeBudget struct {
	// Each probe moves paidUntil forward by its price, which is a time. It may lead the clock by probeBurst prices.
	paidUntil time.Duration
}

// take spends one probe, and reports whether the budget had one.
func (b *probeBudget) take(now time.Duration, ranksPerCore int) bool {
	price := time.Second * time.Duration(ranksPerCore) / probesPerCore
	paidUntil := max(b.paidUntil, now) + price
	if paidUntil-now > probeBurst*price {
		return false
	}
	b.paidUntil = paidUntil
	return true
}

func (m *Monitor) ranksPerCore() int { return max(m.config.RanksPerCore, 1) }

// warnTime is -wd:warn, made longer on a host that is so oversubscribed that a healthy rank waits
// seconds for its turn on a core. A verdict still comes at -wd:timeout.
func (c *Config) warnTime() time.Duration {
	return min(c.Warn*time.Duration(max(c.RanksPerCore/(2*manyRanksPerCore), 1)), max(c.Warn, c.Timeout))
}

// pingInterval is the time between two pings to the next rank.
func (m *Monitor) pingInterval() time.Duration { return min(maxPingInterval, m.config.Warn/2) }

// suspectPingInterval is the time between two pings to any other rank.
func (m *Monitor) suspectPingInterval() time.Duration {
	return max(m.pingInterval(), time.Second*time.Duration(len(m.probes)*m.ranksPerCore())/pingsPerCore)
}

func (m *Monitor) sampleInterval() time.Duration {
	interval := fastInterval
	resting := m.detector.Still(m.now) >= restTime && m.shortage.last == 0
	if m.inquiry == nil && m.findings.forwardedTo == nil && (resting || m.ranksPerCore() > manyRanksPerCore) {
		interval = slowInterval
	}
	return max(min(interval, m.config.Warn/4), time.Millisecond)
}
