package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// standingWarning returns the latest warning that a rank does not answer, or "" if all have cleared.
// On a busy machine the watchdog may rightly warn of a rank before a test has stopped it. That
// warning is not printed again while it stands.
func standingWarning(stderr string, rank int) string {
	warnings := regexp.MustCompile(fmt.Sprintf(`(?m)^sluice: warning: .* rank %d does not answer .*\n`, rank)).FindAllString(stderr, -1)
	if len(warnings) <= strings.Count(stderr, fmt.Sprintf("no longer sees peer-stalled of rank %d\n", rank)) {
		return ""
	}
	return warnings[len(warnings)-1]
}

func TestOnlyAWarningThatHasNotClearedStands(t *testing.T) {
	const (
		early   = "sluice: warning: no progress for 0.5s, looks like peer-stalled: rank 1 does not answer rank 0, though\n"
		late    = "sluice: warning: no progress for 0.6s, looks like peer-stalled: rank 1 does not answer rank 2, though\n"
		other   = "sluice: warning: no progress for 0.5s, looks like peer-stalled: rank 2 does not answer rank 1, though\n"
		cleared = "sluice: cleared: rank 0 no longer sees peer-stalled of rank 1\n"
	)
	for stderr, want := range map[string]string{
		other:                          "",
		early + other:                  early,
		early + cleared:                "",
		early + cleared + late:         late,
		early + late + cleared:         late,
		strings.TrimSuffix(late, "\n"): "",
	} {
		if got := standingWarning(stderr, 1); got != want {
			t.Errorf("of:\n%s\nit found %q", stderr, got)
		}
	}
}
