package watchdog

import (
	"strconv"
	"strings"
)

// namedRuns is how many runs of consecutive ranks are listed, so that the list fits on a line.
const namedRuns = 8

// NameRanks describes ranks that are in ascending order, as in "rank 3" or "ranks 3-7,9". A long
// list ends in "and 12 more". The text is for people, and its wording may change.
func NameRanks(ranks []int) string {
	switch len(ranks) {
	case 0:
		return "no rank"
	case 1:
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < namedRuns {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs = append(runs, run)
		ranks = ranks[n:]
	}
	text := "ranks " + strings.Join(runs, ",")
	if len(ranks) > 0 {
		text += " and " + strconv.Itoa(len(ranks)) + " more"
	}
	return text
}
