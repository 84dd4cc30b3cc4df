package snapshot

import (
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// SameVerdict reports whether two reports have the same cause and the same culprits. Either may
// be the short form of a report that travels with an error.
func SameVerdict(a, b *watchdog.Report) bool {
	return a.Cause == b.Cause && slices.Equal(a.Culprits, b.Culprits)
}
