package runtime

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/watchdog"
)

// A goroutine that waits for a mutex stops the fake clock, so this takes the real one.
func TestARankWhoseLockStaysHeldIsNamedAndTheLinkIsNot(t *testing.T) {
	t.Parallel()
	j := newJob(t, spec{ranks: 2, nodes: 2, args: "-wd:warn 2 -wd:timeout 4 -wd:action error"})
	defer j.abandon()
	rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
	check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
	j.ranks[1].node.Lock()
	defer j.ranks[1].node.FlushAndUnlock()
	report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.LockHeld)
	wantCulprits(t, report, 1)
	wantPhrases(t, report.String(), "the lock that guards its operations stays held", "oldest stuck: copy 0:")
	if said := j.stderr.String(); !strings.Contains(said, "looks like lock-held") || strings.Contains(said, "link-") {
		t.Errorf("the job printed:\n%s", said)
	}
}
