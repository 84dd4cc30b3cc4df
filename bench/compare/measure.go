package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// A comparison says how often and for how long the programs are run.
type comparison struct {
	// Each setting of a baseline first gets some short trials, at least one. The fastest settings then get the full
	// runs.
	trials, runs int
	duration     time.Duration
	// run runs a program once, and returns its operations per second.
	run func(context.Context, program, time.Duration) (float64, error)
}

// A result holds the rates of a program's runs, in operations per second.
type result struct {
	program
	rates []float64
}

func (r result) median() float64 {
	sorted := slices.Sorted(slices.Values(r.rates))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func fastestFirst(a, b result) int { return cmp.Compare(b.median(), a.median()) }

// Short trials are noisy, so the second fastest setting also gets the full runs, unless it is clearly slower.
const (
	maxCandidates = 2
	clearlySlower = 0.7
)

// candidates tries each setting briefly, and returns those that may be the fastest. If a setting fails, it prints a
// note and leaves that setting out.
func (c comparison) candidates(ctx context.Context, settings []program) ([]program, error) {
	if len(settings) == 1 {
		return settings, nil
	}
	peak := map[string]float64{}
	for range c.trials {
		var working []program
		for _, s := range settings {
			switch rate, err := c.run(ctx, s, c.duration/3); {
			case ctx.Err() != nil:
				return nil, ctx.Err()
			case err != nil:
				note("leaving out %s: %v", s.setting, err)
			default:
				working = append(working, s)
				peak[s.setting] = max(peak[s.setting], rate)
			}
		}
		settings = working
		if len(settings) == 0 {
			return nil, errors.New("the baseline failed with every setting")
		}
	}
	slices.SortStableFunc(settings, func(a, b program) int { return cmp.Compare(peak[b.setting], peak[a.setting]) })
	least := clearlySlower * peak[settings[0].setting]
	return slices.DeleteFunc(settings[:min(len(settings), maxCandidates)], func(s program) bool { return peak[s.setting] < least }), nil
}

// takeTurns runs every program once in each round. Each round starts with a different program, so that a change in the
// machine's speed affects all of them equally.
func (c comparison) takeTurns(ctx context.Context, all []program) ([]result, error) {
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

// measure returns Sluice's result, followed by each baseline's result at the setting with the best median.
func (c comparison) measure(ctx context.Context, ours program, baselines ...[]program) ([]result, error) {
	groups := [][]program{{ours}}
	for _, settings := range baselines {
		candidates, err := c.candidates(ctx, settings)
		if err != nil {
			return nil, err
		}
		groups = append(groups, candidates)
	}
	results, err := c.takeTurns(ctx, slices.Concat(groups...))
	if err != nil {
		return nil, err
	}
	var best []result
	for _, group := range groups {
		best = append(best, slices.MinFunc(results[:len(group)], fastestFirst))
		results = results[len(group):]
	}
	return best, nil
}
