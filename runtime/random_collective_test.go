package runtime

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/net/link"
)

var (
	collectiveSeeds = flag.Int("collectives.seeds", 4, "how many random jobs of collectives to run on each path")
	collectiveSeed  = flag.Int("collectives.seed", 0, "the seed of the first of those jobs")
)

// A collectivePath is one way for the ranks of a job to reach each other.
type collectivePath struct {
	name string
	// hosts is 0 if every rank has its own.
	hosts                             int
	roundRobin, oversubscribed        bool
	simulated, fakeClock, rdma, onGPU bool
	// unmappable says which ranks' memory the others cannot map.
	unmappable func(rank int) bool
}

var collectivePaths = []collectivePath{
	{name: "mapped", hosts: 1},
	{name: "oversubscribed", hosts: 1, oversubscribed: true},
	{name: "unmappable", hosts: 1, unmappable: func(int) bool { return true }},
	{name: "partly mapped", hosts: 1, oversubscribed: true, unmappable: func(rank int) bool { return rank%3 == 1 }},
	{name: "tcp"},
	{name: "simulated", simulated: true, fakeClock: true},
	{name: "hosts in blocks", hosts: 2},
	{name: "hosts in turn", hosts: 3, roundRobin: true},
	{name: "rdma", simulated: true, fakeClock: true, rdma: true},
	{name: "gpu ipc", hosts: 1, onGPU: true},
	{name: "gpu staged", hosts: 3, onGPU: true},
	{name: "gpudirect", simulated: true, rdma: true, onGPU: true},
}

// TestRandomCollectivesMatchASerialModel runs a job for each path and seed. A subtest's name has its seed, so
// -collectives.seed repeats it, and -collectives.seeds 200 makes a long run.
func TestRandomCollectivesMatchASerialModel(t *testing.T) {
	shareCores(t)
	for seed := *collectiveSeed; seed < *collectiveSeed+*collectiveSeeds; seed++ {
		for i, path := range collectivePaths {
			t.Run(fmt.Sprintf("%s/seed %d", path.name, seed), func(t *testing.T) {
				g := &collectiveGenerator{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(i))), storages: []storage{allocated, attached}}
				// Any nine consecutive seeds give a path every size, and any four give it small and large ones.
				g.runJob(t, path, 1+(2*seed+4*i)%9)
			})
		}
	}
}

// A collectiveGenerator makes random calls for one job.
type collectiveGenerator struct {
	*rand.Rand
	j        *job
	storages []storage
	// inOrder is set if -ll:inflight is so small that a call may wait only for what was submitted before it.
	inOrder bool
}

func (g *collectiveGenerator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g *collectiveGenerator) runJob(t *testing.T, path collectivePath, ranks int) {
	inflight, network := pick(g.Rand, 1000, 1000, 1, 3), newFakeRDMA()
	g.inOrder = inflight < 1000
	s := spec{ranks: ranks, nodes: min(path.hosts, ranks), args: fmt.Sprintf(
		"-level net=error -wd:action error -gex:obcount %d -gex:obsize %d -gex:cksum %v -ll:inflight %d",
		pick(g.Rand, 1, 2, 3, 64), pick(g.Rand, 4099, 65536, 262144), g.oneIn(4) && !path.rdma, inflight)}
	if path.hosts == 0 {
		s.nodes = ranks
	}
	if path.simulated {
		s.simBytes = pick(g.Rand, 5003, 300_000, 1<<20)
	}
	s.adjust = func(rank int, env *environment) {
		withCores(2*ranks)(rank, env)
		if path.oversubscribed {
			withCores(1)(rank, env)
		}
		if path.roundRobin {
			env.job.Node = fmt.Sprint("node", rank%path.hosts)
		}
		if path.unmappable != nil && path.unmappable(rank) {
			unmappable(rank, env)
		}
		if path.rdma {
			network.join(rank, env)
		}
	}
	t.Logf("%d ranks with %s", ranks, s.args)
	test := func(_ *testing.T, j *job) {
		g.j = j
		g.runProgram()
	}
	switch {
	case path.fakeClock:
		simulate(t, s, test)
	case path.onGPU:
		j, gpus := gpuJobOf(t, s)
		j.poolIsTooSmall = j.ranks[0].pool.Snapshot().Count <= link.PipelineDepth*(ranks-1)
		network.with(func() { network.gpus = gpus })
		g.storages = append(g.storages, onDevice, onDevice, onDevice)
		test(t, j)
		j.closeGPUJob(gpus)
	default:
		test(t, newJob(t, s))
	}
}

// A programCall is a call, with what each of its members waits for.
type programCall struct {
	*collectiveCall
	// previous is the index of the call whose results this one works on, or -1.
	previous int
	// stage orders the calls by their dependencies. A call waits only for calls of earlier stages.
	stage int
	// late has the true contents of the allocations that get them only from a precondition of the call.
	late map[*operand]dma.Region
}

// runProgram has every rank start a call of each kind, and some more, before it waits for any.
func (g *collectiveGenerator) runProgram() {
	j, groups := g.j, [][]int{g.j.ranks[0].World().Ranks()}
	for range 2 {
		groups = append(groups, g.Perm(len(j.ranks))[g.IntN(len(j.ranks))*g.IntN(2):])
	}
	var calls []*programCall
	for _, kind := range g.Perm(len(collectiveKinds) + 2) {
		group := g.IntN(len(groups))
		c := &programCall{previous: -1, stage: 2 * g.IntN(100), late: map[*operand]dma.Region{}}
		c.collectiveCall = g.call(collectiveKinds[kind%len(collectiveKinds)], []string{"", "some", "others"}[group], groups[group])
		for _, m := range c.members {
			late := g.oneIn(3)
			for _, o := range m.allocations() {
				if late {
					c.late[o] = j.store(hostRegionLike(j.ranks[o.Memory().Rank()], o.whole), o.cells)
				} else {
					j.store(o.whole, o.cells)
				}
			}
		}
		calls = append(calls, c)
		if c.kind.is("AllReduce", "Broadcast", "AllGather", "ReduceScatter", "Scatter") && g.oneIn(3) {
			calls = append(calls, &programCall{collectiveCall: g.callOnResultsOf(c.collectiveCall), previous: len(calls) - 1, stage: c.stage + 1})
		}
	}
	for i, c := range calls {
		if g.inOrder {
			c.stage = i
		}
		c.apply()
	}
	seed := g.Uint64()
	j.all(func(rt *Runtime) error { return g.runRank(rt, calls, rand.New(rand.NewPCG(seed, uint64(rt.Rank())))) })
	for _, c := range calls {
		c.verify(j)
	}
	for _, c := range calls {
		if c.previous < 0 {
			c.free(j)
		}
	}
}

// runRank submits a rank's calls in the program's order. Their preconditions fire in an order of the rank's own.
func (g *collectiveGenerator) runRank(rt *Runtime, calls []*programCall, r *rand.Rand) error {
	events, triggers := make([]Event, len(calls)), []func(){}
	for i, c := range calls {
		member := slices.Index(c.ranks, rt.Rank())
		if member < 0 {
			continue
		}
		var gate Event
		other := r.IntN(len(calls))
		waitsForOther := calls[other].stage < c.stage
		if g.inOrder && waitsForOther {
			gate = events[other]
		} else if !g.inOrder && r.IntN(len(c.ranks)+1) == 0 {
			user := rt.NewUserEvent("gate")
			gate = user.Event()
			triggers = append(triggers, func() {
				if waitsForOther {
					rt.Trigger(bg, user, After(events[other]))
				} else {
					rt.Trigger(bg, user)
				}
			})
		}
		after := []Event{gate}
		for _, o := range c.members[member].allocations() {
			if contents, late := c.late[o]; late {
				after = append(after, rt.Copy(bg, o.whole, contents, After(gate)))
			}
		}
		if c.previous >= 0 {
			after = append(after, events[c.previous])
		}
		events[i] = c.start(rt, After(after...), Label(fmt.Sprint("call ", i)))
	}
	for _, i := range r.Perm(len(triggers)) {
		triggers[i]()
	}
	return rt.Wait(bg, events...)
}

// blockElements returns the size of a block. Thresholds and chunk sizes are powers of two or three times one, so most
// sizes are close to those, either for one block or for one from each member.
func (g *collectiveGenerator) blockElements(c *collectiveCall) int {
	members, largest := len(c.ranks), 19
	if g.oneIn(8) {
		largest = 22
	}
	bytes := 1 << (largest - g.IntN(pick(g.Rand, 3, 8, 19)))
	switch g.IntN(12) {
	case 0:
		return 0
	case 1, 2:
		bytes += bytes / 2
	case 3, 4, 5:
		bytes += g.IntN(bytes)
	}
	split := c.kind.splitsSrc() || c.kind.splitsDst() || c.kind == "AllToAllV"
	switch {
	case split && (g.oneIn(2) || bytes*members > 5<<20):
		bytes /= members
	case !split && g.oneIn(3) && bytes*members < 5<<20:
		bytes *= members
	}
	return max(bytes/c.element.bytes+pick(g.Rand, 0, 0, -1, 1, 2), 0)
}

// shape returns a shape with some number of elements.
func (g *collectiveGenerator) shape(elements int) []int {
	shape := []int{elements}
	for range g.IntN(4) {
		factor := 1 + g.IntN(min(pick(g.Rand, 4, 40, 700), elements+3))
		for shape[0]%factor != 0 {
			factor--
		}
		shape[0] /= factor
		shape = append(shape, factor)
	}
	g.Shuffle(len(shape), func(a, b int) { shape[a], shape[b] = shape[b], shape[a] })
	return shape
}

// operand returns a view that has the given shape.
func (g *collectiveGenerator) operand(at location, e *elementType, shape []int, strided bool) *operand {
	v, elements := viewSpec{order: []int{0, 1, 2, 3}[:len(shape)], margins: make([][2]int, len(shape))}, 1
	for _, extent := range shape {
		elements *= extent
	}
	// Short runs are slow on a GPU, and in the model.
	tiny := elements < 3000 || at.storage != onDevice && elements < 100_000
	if strided && tiny {
		v.asField = g.oneIn(4)
		if g.oneIn(2) {
			v.order = g.Perm(len(shape))
		}
	}
	for d, extent := range shape {
		if (d == 0 || strided && (tiny || extent >= 32)) && (extent > 4 || elements < 3000) {
			v.margins[d] = [2]int{g.IntN(3), g.IntN(2)}
		}
	}
	return newOperand(g.j, at, e, shape, v, g.IntN(1<<20))
}

func (g *collectiveGenerator) call(kind collectiveKind, group string, ranks []int) *collectiveCall {
	c := &collectiveCall{kind: kind, group: group, ranks: ranks, root: g.IntN(len(ranks))}
	c.element = pick(g.Rand, pick(g.Rand, floatElements, floatElements, integerElements)...)
	c.operator = pick(g.Rand, c.element.operators...)
	elements, storages := g.blockElements(c), g.storages
	if !g.oneIn(3) {
		storages = []storage{pick(g.Rand, append(storages, allocated)...)}
	}
	inPlace, inPlaceOdds, stridedOdds := make([]bool, len(ranks)), pick(g.Rand, 0, 1, 2), pick(g.Rand, 0, 1, 2)
	for member := range ranks {
		inPlace[member] = g.IntN(2) < inPlaceOdds
	}
	var counts [][]int
	if kind == "AllToAllV" {
		counts = g.unevenCounts(elements, inPlace)
	}
	for member, rank := range ranks {
		operandOf := func(shape []int) *operand {
			return g.operand(location{rank, pick(g.Rand, storages...)}, c.element, shape, g.IntN(2) < stridedOdds)
		}
		if kind == "AllToAllV" {
			c.members = append(c.members, g.unevenMember(member, counts, inPlace[member], operandOf))
		} else {
			c.members = append(c.members, g.evenMember(c, member, elements, inPlace[member], operandOf))
		}
	}
	return c
}

func (g *collectiveGenerator) evenMember(c *collectiveCall, member, elements int, inPlace bool, operandOf func([]int) *operand) (m collectiveMember) {
	dst, src := c.blocksOf(member)
	switch {
	case inPlace && dst > 0 && src > 0:
		shape := g.shape(elements)
		rows := shape[0]
		shape[0] *= max(dst, src)
		m.dst = operandOf(shape)
		m.src = m.dst
		if src < dst {
			m.src = m.dst.rows(member*rows, (member+1)*rows)
		} else if dst < src {
			m.dst = m.src.rows(member*rows, (member+1)*rows)
		}
	case dst > 0 && src > 0 && c.kind.is("AllReduce", "Reduce"):
		shape := g.shape(elements)
		m.dst, m.src = operandOf(shape), operandOf(shape)
	default:
		if dst > 0 {
			m.dst = operandOf(g.shape(dst * elements))
		}
		if src > 0 {
			m.src = operandOf(g.shape(src * elements))
		}
	}
	return m
}

// unevenRowElements divides the size of every block of an AllToAllV, so that members can have rows of different sizes.
const unevenRowElements = 6

// unevenCounts returns how many elements each member sends to each.
func (g *collectiveGenerator) unevenCounts(elements int, inPlace []bool) [][]int {
	counts, rows := make([][]int, len(inPlace)), (elements+unevenRowElements-1)/unevenRowElements
	for from := range counts {
		most := pick(g.Rand, rows, rows, rows, min(rows, 1), 0)
		for to := range counts {
			count := unevenRowElements * pick(g.Rand, 0, most, g.IntN(most+1), g.IntN(most+1))
			if to < from && (inPlace[from] || inPlace[to]) {
				count = counts[to][from]
			}
			counts[from] = append(counts[from], count)
		}
	}
	return counts
}

func (g *collectiveGenerator) unevenMember(member int, counts [][]int, inPlace bool, operandOf func([]int) *operand) (m collectiveMember) {
	side := func(count func(other int) int) (o *operand, rows []int) {
		row := pick(g.Rand, []int{1, 1}, []int{2, 1}, []int{1, 3}, []int{3, 2})
		for other := range counts {
			rows = append(rows, count(other)/(row[0]*row[1]))
		}
		return operandOf(append([]int{sumOf(rows) + g.IntN(3)}, row...)), rows
	}
	m.dst, m.dstRows = side(func(from int) int { return counts[from][member] })
	m.src, m.srcRows = m.dst, m.dstRows
	if !inPlace {
		m.src, m.srcRows = side(func(to int) int { return counts[member][to] })
	}
	return m
}

// callOnResultsOf returns a call that works in place on the destinations of another.
func (g *collectiveGenerator) callOnResultsOf(previous *collectiveCall) *collectiveCall {
	c := *previous
	c.kind, c.operator, c.members = "AllReduce", pick(g.Rand, c.element.operators...), nil
	if previous.kind == "AllGather" {
		c.kind = "AllToAll"
	}
	for _, m := range previous.members {
		c.members = append(c.members, collectiveMember{dst: m.dst, src: m.dst})
	}
	return &c
}
