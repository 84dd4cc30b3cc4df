package monitor

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

// shortageTime is how long connections must keep failing for want of a descriptor, which
// the application may be about to close.
const shortageTime = time.Second

// A shortage follows the calls that fail so.
type shortage struct {
	failed atomic.Bool
	// since and last are the first failure and the latest, or 0 while there is no shortage.
	since, last time.Duration
}

// Short says that a connection could not be made for want of a descriptor. It never blocks.
func (m *Monitor) Short(error) { m.shortage.failed.Store(true) }

func (m *Monitor) judgeShortage() []snapshot.Finding {
	s := &m.shortage
	if m.now-s.last > shortageTime {
		s.since, s.last = 0, 0
	}
	if s.failed.Swap(false) {
		s.since, s.last = cmp.Or(s.since, m.now), m.now
	}
	if s.last-s.since < shortageTime {
		return nil
	}
	return []snapshot.Finding{{
		Cause: watchdog.FDLimit, Culprits: []int{m.rank}, Stalled: m.now - s.since,
		Evidence: fmt.Sprintf("rank %d cannot open a connection: it has all of its %d file descriptors in use", m.rank, transport.DescriptorLimit()),
	}}
}
