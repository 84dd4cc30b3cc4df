package snapshot

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// KeptCycle is how many operations of a deadlock its report describes.
const KeptCycle = 64

// Condense returns edges by which the entrances lead to the same entrances, and to the same
// events with no edges here, as they do in g. The order depends only on g and the entrances.
func (g Graph) Condense(entrances []Ref) []Edge {
	// standIn maps a node to the one node that all its paths pass through, or to itself.
	standIn := make(map[Ref]Ref, len(entrances))
	for _, node := range entrances {
		standIn[node] = node
	}
	var edges []Edge
	// Each node is finished after its successors. A chain may be too long for recursion.
	type visit struct {
		node Ref
		next int
	}
	for _, entrance := range slices.Compact(slices.SortedFunc(slices.Values(entrances), Ref.compare)) {
		for path := []visit{{node: entrance}}; len(path) > 0; {
			top := &path[len(path)-1]
			if top.next < len(g[top.node]) {
				to := g[top.node][top.next]
				top.next++
				if _, seen := standIn[to]; !seen {
					standIn[to], path = to, append(path, visit{node: to})
				}
				continue
			}
			node := top.node
			path = path[:len(path)-1]
			successors := make([]Ref, len(g[node]))
			for i, to := range g[node] {
				successors[i] = standIn[to]
			}
			slices.SortFunc(successors, Ref.compare)
			successors = slices.Compact(successors)
			if len(successors) == 1 && node != entrance {
				standIn[node] = successors[0]
				continue
			}
			for _, to := range successors {
				edges = append(edges, Edge{From: node, To: to})
			}
		}
	}
	return edges
}

// A Path is the operations between the ends of an edge: how many, and the first few.
type Path struct {
	Edge   Edge  `json:"edge"`
	Length int   `json:"length"`
	Start  []Ref `json:"start,omitzero"`
}

// ConfirmCycle adds to s the edges of a cycle for which g has a path. It returns the operations
// that a report of the cycle needs.
func (g Graph) ConfirmCycle(s *Snapshot, cycle []Edge) map[Ref]bool {
	needed, room := map[Ref]bool{}, KeptCycle
	for _, e := range cycle {
		needed[e.From] = true
		between, found := g.between(e)
		if !found {
			continue
		}
		s.Edges = append(s.Edges, e)
		if len(between) == 0 {
			continue
		}
		start := between[:min(len(between), room)]
		s.Paths, room = append(s.Paths, Path{Edge: e, Length: len(between), Start: start}), room-len(start)
		for _, node := range start {
			needed[node] = true
		}
	}
	return needed
}

// between returns the nodes inside a shortest path that has the ends of an edge.
func (g Graph) between(e Edge) (nodes []Ref, found bool) {
	cameFrom := map[Ref]Ref{e.From: e.From}
	for queue := []Ref{e.From}; len(queue) > 0; queue = queue[1:] {
		for _, to := range g[queue[0]] {
			if to == e.To {
				for node := queue[0]; node != e.From; node = cameFrom[node] {
					nodes = append(nodes, node)
				}
				slices.Reverse(nodes)
				return nodes, true
			}
			if _, seen := cameFrom[to]; !seen {
				cameFrom[to], queue = queue[0], append(queue, to)
			}
		}
	}
	return nil, false
}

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
