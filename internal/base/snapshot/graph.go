package snapshot

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/watchdog"
)

// KeptCycle is how many operations of a deadlock its report describes.
const KeptCycle = 64

// A Ref names an operation, and its event, within the job.
type Ref struct {
	Rank   int    `json:"rank"`
	Number uint64 `json:"number"`
}

// RefOf returns the Ref of an operation.
func RefOf(op watchdog.Operation) Ref { return Ref{Rank: op.Requester, Number: op.Number} }

// An Edge says that the event From cannot fire before the event To, directly or through others.
//
// That stays true until one of them is canceled. So edges that different ranks saw at different
// times still prove a deadlock if they form a cycle.
type Edge struct {
	From Ref `json:"from"`
	To   Ref `json:"to"`
}

// A Graph maps each event to the events that it waits for.
type Graph map[Ref][]Ref

// Add adds an edge.
func (g Graph) Add(e Edge) { g[e.From] = append(g[e.From], e.To) }

// A visit is a node on the path of a depth-first search, and the index of its next edge. The
// searches keep their own stacks, because a chain of operations may be too long for recursion.
type visit struct {
	node Ref
	next int
}

// Cycle returns the edges of a cycle in order, or nil if there is none.
func (g Graph) Cycle() []Edge {
	// depth holds a node's place on the path plus one, or -1 once the search has finished with it.
	depth := make(map[Ref]int, len(g))
	var path []visit
	for start := range g {
		if depth[start] == 0 {
			path = append(path, visit{node: start})
			depth[start] = 1
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if top.next == len(g[top.node]) {
				depth[top.node] = -1
				path = path[:len(path)-1]
				continue
			}
			to := g[top.node][top.next]
			top.next++
			if depth[to] == 0 {
				path = append(path, visit{node: to})
				depth[to] = len(path)
			} else if depth[to] > 0 {
				var cycle []Edge
				for _, v := range path[depth[to]-1:] {
					cycle = append(cycle, Edge{From: v.node, To: g[v.node][v.next-1]})
				}
				// Start at the lowest node, so that the cycle reads the same however it was found.
				lowest := slices.Index(cycle, slices.MinFunc(cycle, func(a, b Edge) int { return a.From.compare(b.From) }))
				return slices.Concat(cycle[lowest:], cycle[:lowest])
			}
		}
	}
	return nil
}

func (r Ref) compare(other Ref) int {
	return cmp.Or(r.Rank-other.Rank, cmp.Compare(r.Number, other.Number))
}

// Condense returns the edges of a smaller graph. It keeps the paths from each entrance, which is an event that another
// rank may wait for, to the other entrances and to the nodes that have no edges. A rank sends only these edges to the
// rank that searches for deadlocks. If they turn out to be on a cycle, ConfirmCycle finds the operations in between
// again. The order of the edges depends only on g and the entrances.
func (g Graph) Condense(entrances []Ref) []Edge {
	// replacement maps a node to the one node that all its paths pass through, or to itself.
	replacement := make(map[Ref]Ref, len(entrances))
	for _, node := range entrances {
		replacement[node] = node
	}
	var edges []Edge
	// Each node is finished after its successors.
	for _, entrance := range slices.Compact(slices.SortedFunc(slices.Values(entrances), Ref.compare)) {
		for path := []visit{{node: entrance}}; len(path) > 0; {
			top := &path[len(path)-1]
			if top.next < len(g[top.node]) {
				to := g[top.node][top.next]
				top.next++
				if _, seen := replacement[to]; !seen {
					replacement[to] = to
					path = append(path, visit{node: to})
				}
				continue
			}
			node := top.node
			path = path[:len(path)-1]
			successors := make([]Ref, len(g[node]))
			for i, to := range g[node] {
				successors[i] = replacement[to]
			}
			slices.SortFunc(successors, Ref.compare)
			successors = slices.Compact(successors)
			if len(successors) == 1 && node != entrance {
				replacement[node] = successors[0]
				continue
			}
			for _, to := range successors {
				edges = append(edges, Edge{From: node, To: to})
			}
		}
	}
	return edges
}

// A Path describes the operations between the ends of an edge: how many there are, and the first few.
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
		s.Paths = append(s.Paths, Path{Edge: e, Length: len(between), Start: start})
		room -= len(start)
		for _, node := range start {
			needed[node] = true
		}
	}
	return needed
}

// between returns the nodes inside a shortest path from one end of an edge to the other.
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
				cameFrom[to] = queue[0]
				queue = append(queue, to)
			}
		}
	}
	return nil, false
}
