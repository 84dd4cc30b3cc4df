package flags

import (
	"slices"
	"strings"
	"testing"
)

func TestRankFilter(t *testing.T) {
	for in, want := range map[*input][]int{
		{}:                                       {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
		{args: "-wd:diagnose 10,5-8,128"}:        {5, 6, 7, 8, 10},
		{args: "-wd:diagnose 0-1,1-1"}:           {0, 1},
		{env: "-wd:diagnose '2, 11-2000000000'"}: {2, 11},
		{env: "-wd:diagnose 1", args: "-wd:diagnose 3"}: {3},
	} {
		settings := in.mustParse(t).Settings
		var got []int
		for rank := range 12 {
			if settings.Diagnoses(rank) {
				got = append(got, rank)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%v: got ranks %v, want %v", in, got, want)
		}
	}
}

func TestBadRankFilters(t *testing.T) {
	const example = "such as 10,5-8,128"
	for text, advice := range map[string]string{
		"8-5": "write 5-8", "-1": example, "1,": example, "1-": example, "1-2-3": example, "+1": example, "x": example, "99999999999": example,
	} {
		if _, err := (input{args: "-wd:diagnose " + text}).parse(); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("-wd:diagnose %s: got %v, want an error with %q", text, err, advice)
		}
	}
}
