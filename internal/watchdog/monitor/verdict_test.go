package monitor

import (
	"testing"

	"github.com/sluice/sluice/watchdog"
)

func TestNoticeSaysEnoughToActOn(t *testing.T) {
	v := verdict{ID: verdictID{Reporter: 1}, Report: &watchdog.Report{Cause: watchdog.OBCount, Culprits: []int{3, 4}, Rerun: "-gex:obcount 7"}}
	const bare = "sluice: rank 2: obcount: ranks 3-4 (rerun with -gex:obcount 7); rank 1 prints the report"
	if got := v.notice(2); got != bare {
		t.Errorf("without a journal: %s", got)
	}
	v.Report.Inspect = reportCommand("my job")
	if got := v.notice(2); got != bare+"; to see it again, run: sluice report 'my job'" {
		t.Errorf("with a journal: %s", got)
	}
}
