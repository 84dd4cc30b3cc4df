package report

import (
	"slices"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A waitGraph says which ranks wait for which.
type waitGraph struct {
	// of holds each rank's unfinished operations, in groups, with the largest group first.
	of map[int][]watchdog.Backlog
	// layers[0] holds the culprits. A rank in any other layer waits for a rank in the previous layer, and for none in
	// an earlier one. depth maps each of those ranks to its layer.
	layers [][]int
	depth  map[int]int
}

func (s *Summary) waits() waitGraph {
	g := waitGraph{of: map[int][]watchdog.Backlog{}, depth: map[int]int{}}
	for _, r := range s.PerRank {
		g.of[r.Rank] = r.Waits
	}
	// The watchdog's report also covers ranks that kept no journal, or that continued after the verdict.
	for _, op := range s.Stuck {
		if len(g.of[op.Rank]) == 0 {
			wait := watchdog.Backlog{Kind: op.Kind, Wait: op.Wait, Count: 1}
			if op.Peer >= 0 {
				wait.Peers = []int{op.Peer}
			}
			g.of[op.Rank] = []watchdog.Backlog{wait}
		}
	}
	waiters := map[int][]int{}
	for rank, waits := range g.of {
		for _, wait := range waits {
			for _, peer := range wait.Peers {
				waiters[peer] = append(waiters[peer], rank)
			}
		}
	}
	for layer := s.Culprits; len(layer) > 0; {
		var next []int
		for _, rank := range layer {
			g.depth[rank] = len(g.layers)
			next = append(next, waiters[rank]...)
		}
		g.layers = append(g.layers, layer)
		layer = slices.DeleteFunc(snapshot.Union(next, nil), g.reaches)
	}
	return g
}

// reaches reports whether a rank is a culprit or waits for one, directly or not.
func (g waitGraph) reaches(rank int) bool {
	_, reached := g.depth[rank]
	return reached
}

// reason returns the wait that puts a rank in its layer, with only its peers in the previous layer.
func (g waitGraph) reason(rank int) watchdog.Backlog {
	for _, wait := range g.of[rank] {
		wait.Ranks = nil
		wait.Peers = slices.DeleteFunc(slices.Clone(wait.Peers), func(peer int) bool { return !g.reaches(peer) || g.depth[peer] != g.depth[rank]-1 })
		if len(wait.Peers) > 0 {
			return wait
		}
	}
	return watchdog.Backlog{}
}
