package detect

import "slices"

// A rank may have any number of operations between the event that another rank waits for
// and the one that it waits for itself. It sends the coordinator only their ends, and finds
// what lies between again if they turn out to be on a cycle.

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

// Vouch adds to s the edges of a cycle for which g has a path. It returns the operations
// that a report of the cycle needs.
func (g Graph) Vouch(s *Snapshot, cycle []Edge) map[Ref]bool {
	needed, room := map[Ref]bool{}, keptCycle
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
		start := first(between, room)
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
