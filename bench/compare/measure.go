package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// A contest is the rules by which contenders are measured.
type contest struct {
	// Each setting has some short trials, at least one. The best then have the full runs.
	trials, runs int
	duration     time.Duration
	// run returns the operations a second of one run.
	run func(context.Context, contender, time.Duration) (float64, error)
}

// A result is a contender's rates, in operations a second.
type result struct {
	contender
	rates []float64
}

func (r result) median() float64 {
	sorted := slices.Sorted(slices.Values(r.rates))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func fastestFirst(a, b result) int { return cmp.Compare(b.median(), a.median()) }

// Short runs are a noisy judge, so the second best setting goes on too, unless it is
// clearly slower.
const (
	mostFinalists = 2
	clearlySlower = 0.7
)

// finalists tries each setting briefly, and returns those that may be the best. A setting
// that fails is left out, with a note.
func (c contest) finalists(ctx context.Context, settings []contender) ([]contender, error) {
	if len(settings) == 1 {
		return settings, nil
	}
	peak := map[string]float64{}
	for range c.trials {
		var working []contender
		for _, s := range settings {
			switch rate, err := c.run(ctx, s, c.duration/3); {
			case ctx.Err() != nil:
				return nil, ctx.Err()
			case err != nil:
				note("leaving out %s: %v", s.setting, err)
			default:
				working, peak[s.setting] = append(working, s), max(peak[s.setting], rate)
			}
		}
		if settings = working; len(settings) == 0 {
			return nil, errors.New("the peer failed with every setting")
		}
	}
	slices.SortStableFunc(settings, func(a, b contender) int { return cmp.Compare(peak[b.setting], peak[a.setting]) })
	least := clearlySlower * peak[settings[0].setting]
	return slices.DeleteFunc(settings[:min(len(settings), mostFinalists)], func(s contender) bool { return peak[s.setting] < least }), nil
}

// takeTurns runs all of them once, in each round starting with the next, so that a
// change in the machine's speed falls on all alike.
func (c contest) takeTurns(ctx context.Context, all []contender) ([]result, error) {
	results := make([]result, len(all))
	for round := range c.runs {
		for turn := range all {
			i := (round + turn) % len(all)
			rate, err := c.run(ctx, all[i], c.duration)
			if err != nil {
				return nil, err
			}
			results[i] = result{all[i], append(results[i].rates, rate)}
		}
	}
	return results, nil
}

// measure returns Sluice's result, and then each peer's at the setting with the best median.
func (c contest) measure(ctx context.Context, ours contender, peers ...[]contender) ([]result, error) {
	groups := [][]contender{{ours}}
	for _, settings := range peers {
		finalists, err := c.finalists(ctx, settings)
		if err != nil {
			return nil, err
		}
		groups = append(groups, finalists)
	}
	results, err := c.takeTurns(ctx, slices.Concat(groups...))
	if err != nil {
		return nil, err
	}
	var best []result
	for _, group := range groups {
		best, results = append(best, slices.MinFunc(results[:len(group)], fastestFirst)), results[len(group):]
	}
	return best, nil
}
