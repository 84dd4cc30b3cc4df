package flags

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const allRanks = "all"

// Ranks is a set of ranks. The zero value contains every rank.
type Ranks struct{ ranges []rankRange }

type rankRange struct{ first, last int }

// ParseRanks reads "all", or a list of ranks and ranges such as "10,5-8,128".
func ParseRanks(text string) (Ranks, error) {
	var r Ranks
	if text == allRanks {
		return r, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.ParseUint(from, 10, 31)
		last, badLast := strconv.ParseUint(to, 10, 31)
		switch {
		case badFirst != nil || badLast != nil:
			return Ranks{}, fmt.Errorf("%q is not a rank or a range of ranks; use a list such as 10,5-8,128, or %s", item, allRanks)
		case first > last:
			return Ranks{}, fmt.Errorf("the range %d-%d runs backwards; write %[2]d-%[1]d", first, last)
		}
		r.ranges = append(r.ranges, rankRange{int(first), int(last)})
	}
	return r, nil
}

// Has reports whether the set holds a rank.
func (r Ranks) Has(rank int) bool {
	return r.ranges == nil || slices.ContainsFunc(r.ranges, func(rr rankRange) bool { return rr.first <= rank && rank <= rr.last })
}

// HasAny reports whether the set holds any rank of a job of that size.
func (r Ranks) HasAny(size int) bool {
	return r.ranges == nil || slices.ContainsFunc(r.ranges, func(rr rankRange) bool { return rr.first < size })
}

// Diagnoses reports whether -wd:diagnose allows a rank to keep logs, traces and a journal.
func (s *Settings) Diagnoses(rank int) bool { return s.Ranks.Has(rank) }
