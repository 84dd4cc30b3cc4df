package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

var printedReport = regexp.MustCompile(`(?m)^sluice watchdog: (cause=\S+).*\n(?:  .*\n)+(?:rerun with: .*\n)?`)

// withoutRepeats removes each report that repeats the first report's cause because its rank got no answer from the
// others in time. With a real clock, any rank can be descheduled for that long. The tests of package runtime use a fake
// clock, and allow no second report.
func withoutRepeats(stderr string) string {
	var first string
	return printedReport.ReplaceAllStringFunc(stderr, func(report string) string {
		cause := printedReport.FindStringSubmatch(report)[1]
		if first == "" {
			first = cause
		} else if cause == first && strings.Contains(report, "no answer in time from") {
			return ""
		}
		return report
	})
}

func TestOnlyARepeatAfterNoAnswerIsRemoved(t *testing.T) {
	const (
		answered   = "sluice watchdog: cause=obcount culprit=0,6\n  stuck\nrerun with: -gex:obcount 4\n"
		unanswered = "sluice watchdog: cause=obcount culprit=6\n  no answer in time from ranks 0-5,7\nrerun with: -gex:obcount 4\n"
		other      = "sluice watchdog: cause=peer-lost culprit=0\n  no answer in time from rank 1\n"
		notice     = "sluice: rank 1: obcount\n"
	)
	for said, want := range map[string]string{
		answered + notice + unanswered + notice: answered + notice + notice,
		unanswered:                              unanswered,
		answered + answered:                     answered + answered,
		answered + other:                        answered + other,
	} {
		if got := withoutRepeats(said); got != want {
			t.Errorf("of:\n%s\nit kept:\n%s", said, got)
		}
	}
}

// standingWarning returns the latest warning that a rank does not answer, or "" if all such warnings have cleared. On a
// busy machine, the watchdog may correctly warn about a rank before the test has stopped it. It does not repeat that
// warning until it has cleared.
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
