package monitor

import (
	"fmt"
	"path"
	"strings"

	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/watchdog"
)

// reasonBytes is how much of an error's text a report keeps.
const reasonBytes = 1024

// Abort calls for a verdict that ends the job. It goes the way of any finding, so that
// ranks which abort together print one report between them.
func (m *Monitor) Abort(reason string, site ledger.Site) {
	reason = strings.Join(strings.Fields(strings.ReplaceAll(strings.TrimSpace(format.Shorten(reason, reasonBytes)), "\n", "; ")), " ")
	m.ReportFinding(snapshot.Finding{
		Cause: watchdog.Aborted, Culprits: []int{m.rank}, Reason: reason,
		Evidence: fmt.Sprintf("rank %d called Abort at %s: %s", m.rank, path.Base(site.String()), reason),
	})
}

// ends reports whether a verdict ends the job.
func (m *Monitor) ends(cause watchdog.Cause) bool {
	return m.config.Action == Exit || m.config.Action == Freeze || cause == watchdog.Aborted
}
