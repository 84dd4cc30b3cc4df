package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

// scripted returns a comparison whose runs return each setting's rates in turn, where 0 means a failure. It also
// returns the order in which the settings ran.
func scripted(trials, runs int, rates map[string][]float64) (comparison, *[]string) {
	var order []string
	return comparison{trials: trials, runs: runs, run: func(_ context.Context, c program, _ time.Duration) (float64, error) {
		rate := rates[c.setting][0]
		order, rates[c.setting] = append(order, c.setting), rates[c.setting][1:]
		if rate == 0 {
			return 0, errors.New("scripted failure")
		}
		return rate, nil
	}}, &order
}

func named(names string) (all []program) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, program{who: "other", setting: name})
	}
	return all
}

func TestTheSettingWithTheBestMedianIsReported(t *testing.T) {
	c, order := scripted(2, 3, map[string][]float64{
		"ours":    {1, 3, 2},
		"lucky":   {100, 50, 10, 99, 11},
		"steady":  {1, 80, 20, 22, 21},
		"third":   {75, 75},
		"failing": {0},
	})
	got, err := c.measure(t.Context(), named("ours")[0], named("third failing steady lucky"))
	if err != nil || got[0].median() != 2 || got[1].setting != "steady" || got[1].median() != 21 {
		t.Errorf("got %+v, %v; want medians of 2, and of 21 for steady", got, err)
	}
	want := "third failing steady lucky  third steady lucky  ours lucky steady  lucky steady ours  steady ours lucky"
	if !slices.Equal(*order, strings.Fields(want)) {
		t.Errorf("they ran in the order %v, want %s", *order, want)
	}
}

func TestEachBaselineHasItsOwnBestSetting(t *testing.T) {
	c, _ := scripted(1, 2, map[string][]float64{"ours": {1, 2}, "fast": {100, 5, 7}, "slow": {69}, "only": {9, 9}})
	got, err := c.measure(t.Context(), named("ours")[0], named("slow fast"), named("only"))
	if err != nil || len(got) != 3 || got[0].median() != 1.5 || got[1].median() != 6 || got[2].median() != 9 {
		t.Errorf("got %+v, %v; want medians of 1.5, 6 and 9", got, err)
	}
}

func TestTable(t *testing.T) {
	c, _ := scripted(1, 3, map[string][]float64{
		"a": {900, 1500, 1200}, "A": {400, 400, 400},
		"b": {8999, 8999, 8999}, "B": {1e4, 1e4, 1e4},
		"C": {0}, "D": {0},
		"e": {2e7, 2e7, 2e7}, "E": {5, 5, 5},
	})
	var text strings.Builder
	err := printTable(t.Context(), &text, c, []row{
		{work: "exactly", sluice: named("a")[0], baselines: named("A")},
		{work: "nearly", sluice: named("b")[0], baselines: named("B"), bytes: 1e6},
		{work: "no baseline", sluice: named("c")[0], baselines: named("C D")},
		{work: "far faster", sluice: named("e")[0], baselines: named("E")},
	})
	const want = `| Work | Sluice | Baseline (setting) | Baseline's speed | Ratio |
|---|--:|---|--:|--:|
| exactly | 1.20 k/s (0.900–1.50) | other (A) | 400/s (400–400) | 3.00× |
| nearly | 9.00 GB/s (9.00–9.00) | other (B) | 10.0 GB/s (10.0–10.0) | 0.89× |
| no baseline | failed | | | |
| far faster | 20.0 M/s (20.0–20.0) | other (E) | 5.00/s (5.00–5.00) | 4000000.00× |
`
	if text.String() != want || !errors.Is(err, errReported) {
		t.Errorf("got %v and\n%s\nwant a failure and\n%s", err, &text, want)
	}
}
