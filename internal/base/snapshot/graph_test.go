package snapshot

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// node puts the nodes on three ranks, in the order of their numbers.
func node(n int) Ref { return Ref{Rank: min(n/2, 2), Number: uint64(n)} }

// walk returns the edges from each node to the next.
func walk(nodes ...int) (edges []Edge) {
	for i := 1; i < len(nodes); i++ {
		edges = append(edges, Edge{From: node(nodes[i-1]), To: node(nodes[i])})
	}
	return edges
}

func graphOf(walks ...[]Edge) Graph {
	g := Graph{}
	for _, e := range slices.Concat(walks...) {
		g.Add(e)
	}
	return g
}

func TestCycle(t *testing.T) {
	for name, c := range map[string]struct {
		graph Graph
		want  []Edge
	}{
		"empty":                  {graphOf(), nil},
		"diamond":                {graphOf(walk(0, 1, 3, 4), walk(0, 2, 3)), nil},
		"one that awaits itself": {graphOf(walk(0, 1, 1)), walk(1, 1)},
		"without its tails":      {graphOf(walk(3, 7), walk(0, 5, 3, 4, 5), walk(4, 8)), walk(3, 4, 5, 3)},
	} {
		// The search starts wherever the map does.
		for range 20 {
			if got := c.graph.Cycle(); !slices.Equal(got, c.want) {
				t.Fatalf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestOneBackEdgeMakesACycleOfRealEdges(t *testing.T) {
	const nodes = 40
	for seed := range uint64(100) {
		random, g := rand.New(rand.NewPCG(seed, 0)), Graph{}
		for n := range nodes {
			g.Add(walk(n, n+1)[0])
			g.Add(walk(n, n+1+random.IntN(nodes-n))[0])
		}
		if cycle := g.Cycle(); cycle != nil {
			t.Fatalf("seed %d: edges that all lead forwards gave %v", seed, cycle)
		}
		from := random.IntN(nodes)
		back := walk(from, random.IntN(from+1))[0]
		g.Add(back)
		cycle := g.Cycle()
		if !slices.Contains(cycle, back) {
			t.Fatalf("seed %d: %v lacks %v", seed, cycle, back)
		}
		for i, e := range cycle {
			if !slices.Contains(g[e.From], e.To) || e.To != cycle[(i+1)%len(cycle)].From {
				t.Fatalf("seed %d: edge %d of %v is out of place", seed, i, cycle)
			}
		}
	}
}
