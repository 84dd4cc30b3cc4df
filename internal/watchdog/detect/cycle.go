package detect

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// keptCycle is how many operations of a deadlock its report describes.
const keptCycle = 64

// A Ref names an operation, and its event, within the job.
type Ref struct {
	Rank   int    `json:"rank"`
	Number uint64 `json:"number"`
}

// RefOf names an operation.
func RefOf(op watchdog.Operation) Ref { return Ref{Rank: op.Requester, Number: op.Number} }

// An Edge says that one event cannot fire before another has, directly or through others.
//
// That stays true until one of them is canceled. So edges that different ranks saw
// at different times still prove a deadlock if they form a cycle.
type Edge struct {
	From Ref `json:"from"`
	To   Ref `json:"to"`
}

// A Graph is a set of edges.
type Graph map[Ref][]Ref

// Add adds an edge.
func (g Graph) Add(e Edge) { g[e.From] = append(g[e.From], e.To) }

// Cycle returns the edges of a cycle in order, or nil if there is none.
func (g Graph) Cycle() []Edge {
	type visit struct {
		node Ref
		next int
	}
	// depth holds a node's place on the path plus one, or -1 once it has left it.
	depth := make(map[Ref]int, len(g))
	var path []visit
	for start := range g {
		if depth[start] == 0 {
			path, depth[start] = append(path, visit{node: start}), 1
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if top.next == len(g[top.node]) {
				path, depth[top.node] = path[:len(path)-1], -1
				continue
			}
			to := g[top.node][top.next]
			if top.next++; depth[to] == 0 {
				path = append(path, visit{node: to})
				depth[to] = len(path)
			} else if depth[to] > 0 {
				var cycle []Edge
				for _, v := range path[depth[to]-1:] {
					cycle = append(cycle, Edge{From: v.node, To: g[v.node][v.next-1]})
				}
				return fromLowest(cycle)
			}
		}
	}
	return nil
}

// fromLowest turns a cycle, so that it reads the same however it was found.
func fromLowest(cycle []Edge) []Edge {
	lowest := 0
	for i, e := range cycle {
		if e.From.compare(cycle[lowest].From) < 0 {
			lowest = i
		}
	}
	return slices.Concat(cycle[lowest:], cycle[:lowest])
}

func (r Ref) compare(other Ref) int {
	return cmp.Or(r.Rank-other.Rank, cmp.Compare(r.Number, other.Number))
}

// explainCycle reports whether every edge of the finding still stands.
func (r draft) explainCycle(f Finding, snapshots []Snapshot) bool {
	vouched, paths, pending := map[Edge]bool{}, map[Edge]Path{}, map[Ref]watchdog.Operation{}
	for _, s := range snapshots {
		for _, e := range s.Edges {
			vouched[e] = true
		}
		for _, p := range s.Paths {
			paths[p.Edge] = p
		}
		for _, op := range s.Pending {
			// A task is known to its requester too, but only waits where it runs.
			if known, ok := pending[RefOf(op)]; !ok || known.Wait == watchdog.WaitPeer {
				pending[RefOf(op)] = op
			}
		}
	}
	r.Culprits, r.CycleLength = nil, f.CycleLength
	for _, e := range f.Cycle {
		op, ok := pending[e.From]
		if !ok || !vouched[e] {
			return false
		}
		r.Cycle, r.Culprits = append(r.Cycle, op), Union(r.Culprits, []int{op.Rank})
		r.CycleLength += paths[e].Length
		for _, between := range paths[e].Start {
			if op, ok = pending[between]; !ok {
				return false
			}
			r.Cycle, r.Culprits = append(r.Cycle, op), Union(r.Culprits, []int{op.Rank})
		}
	}
	r.Cycle = first(r.Cycle, keptCycle)
	r.Stuck = first(slices.SortedFunc(slices.Values(r.Cycle), oldestFirst), keptOperations)
	r.Advice = []string{"no flag cures this: remove one of these dependencies from the program"}
	return len(r.Cycle) > 0
}
