package snapshot

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCondenseKeepsExactlyThePathsBetweenEntrancesAndEnds(t *testing.T) {
	const nodes = 12
	for seed := range uint64(2000) {
		rng, g := rand.New(rand.NewPCG(seed, 0)), Graph{}
		for range rng.IntN(2 * nodes) {
			// Only entrances are on cycles: a rank reports any other cycle itself.
			from := rng.IntN(nodes - 1)
			g.Add(Edge{From: node(from), To: node(from + 1 + rng.IntN(nodes-1-from))})
		}
		entrances := []Ref{node(rng.IntN(nodes)), node(rng.IntN(nodes)), node(rng.IntN(nodes))}
		g.Add(Edge{From: node(rng.IntN(nodes)), To: entrances[0]})
		edges := g.Condense(entrances)
		if other := g.Condense([]Ref{entrances[2], entrances[0], entrances[1]}); !slices.Equal(edges, other) {
			t.Fatalf("seed %d: the order of the entrances turns %v into %v", seed, edges, other)
		}
		condensed := graphOf(edges)
		for _, from := range entrances {
			for i := range nodes {
				e := Edge{From: from, To: node(i)}
				_, want := g.between(e)
				_, got := condensed.between(e)
				if kept := slices.Contains(entrances, e.To) || len(g[e.To]) == 0; got && !want || kept && want && !got {
					t.Fatalf("seed %d: a path for %v is %v in %v, and %v in %v", seed, e, want, g, got, condensed)
				}
			}
		}
	}
}

func TestAFanOrAChainOfAnySizeBecomesOneEdge(t *testing.T) {
	const size = 50_000
	fan, chain := Graph{}, Graph{}
	for i := range size {
		fan.Add(Edge{From: node(0), To: node(i + 1)})
		fan.Add(Edge{From: node(i + 1), To: node(size + 1)})
	}
	for i := range size + 1 {
		chain.Add(Edge{From: node(i), To: node(i + 1)})
	}
	for between, g := range map[int]Graph{1: fan, size: chain} {
		edges := g.Condense([]Ref{node(0)})
		if !slices.Equal(edges, walk(0, size+1)) {
			t.Fatalf("got %d edges, from %v on", len(edges), edges[0])
		}
		var s Snapshot
		g.ConfirmCycle(&s, edges)
		if s.Paths[0].Length != between || len(s.Paths[0].Start) != min(between, KeptCycle) {
			t.Errorf("%d operations lie between its ends, but the rank confirms %v", between, s.Paths)
		}
	}
}
