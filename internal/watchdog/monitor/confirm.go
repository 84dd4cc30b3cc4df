package monitor

import (
	"maps"

	"github.com/sluice/sluice/internal/core/ledger"
)

// onConfirmations passes on what a rank has confirmed about its closed links, if that is
// news. Every answer to a ping repeats all of it, so one that is lost does no harm.
func (m *Monitor) onConfirmations(rank int, confirmed ledger.Confirmations) {
	if len(confirmed) == 0 || maps.Equal(confirmed, m.confirmations[rank]) {
		return
	}
	if m.confirmations == nil {
		m.confirmations = map[int]ledger.Confirmations{}
	}
	m.confirmations[rank] = confirmed
	m.spawn(func() { m.config.Confirmed(rank, confirmed) })
}
