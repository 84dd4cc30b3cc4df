package runtime

import (
	"context"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/dma"
)

type mixArgument struct {
	Region dma.Region
	Salt   int64
}

// mixed updates a cell so that the result depends on both the order and the number of the updates.
func mixed(cell, salt int64) int64 { return cell*31 + salt }

// mixTask applies mixed to a region of any rank. It copies the region to its own memory and back.
var mixTask = Register("mix a region", func(ctx context.Context, s mixArgument) (struct{}, error) {
	rt, cells := FromContext(ctx), make([]int64, s.Region.Bytes()/8)
	own, err := Attach(rt, cells, s.Region.Shape()...)
	if err != nil {
		return struct{}{}, err
	}
	if err := rt.Wait(ctx, rt.Copy(ctx, own, s.Region)); err != nil {
		return struct{}{}, err
	}
	for i := range cells {
		cells[i] = mixed(cells[i], s.Salt)
	}
	if err := rt.Wait(ctx, rt.Copy(ctx, s.Region, own)); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, rt.Detach(ctx, own)
})

// A graphArray is one array of a graph, with the operations that the next access to it must follow.
type graphArray struct {
	model[int64]
	// earlier and latest hold the events of the last two phases. A phase is one write, any number of reads, or any
	// number of reductions by one operator. The operations of a phase may run in any order.
	earlier, latest []Event
	phase           access
}

// An access is a read, a write, or the Operator of a reduction.
type access int

const (
	reading access = -1
	writing access = 0
)

// begin returns what an access must wait for. The caller adds its event to latest.
func (a *graphArray) begin(kind access) []Event {
	if kind == writing || kind != a.phase {
		a.earlier, a.latest, a.phase = a.latest, nil, kind
	}
	return a.earlier
}

// A graph submits random operations, and applies each to its models at once.
type graph struct {
	t      *rapid.T
	j      *job
	arrays []*graphArray
	// All the arrays have this shape.
	shape []int
}

func (g *graph) rank(role string) *Runtime { return rapid.SampledFrom(g.j.ranks).Draw(g.t, role) }

func (g *graph) location(storages []storage) location {
	return location{g.rank("owner").Rank(), rapid.SampledFrom(storages).Draw(g.t, "storage")}
}

// views returns parts of two arrays that have the same shape.
func (g *graph) views(a, b *graphArray) (dst, src model[int64]) {
	shape := slices.Clone(g.shape)
	for d := range shape {
		if rapid.Bool().Draw(g.t, "cropped") {
			shape[d] = rapid.IntRange(0, shape[d]).Draw(g.t, "extent")
		}
	}
	crop := func(m model[int64]) model[int64] {
		lo := []int{rapid.IntRange(0, g.shape[0]-shape[0]).Draw(g.t, "row"), rapid.IntRange(0, g.shape[1]-shape[1]).Draw(g.t, "column")}
		return m.sub(lo, []int{lo[0] + shape[0], lo[1] + shape[1]})
	}
	dst, src = crop(a.model), crop(b.model)
	if shape[0] == shape[1] && shape[0] < 100 && rapid.Bool().Draw(g.t, "transposed") {
		src = src.transposed(1, 0)
	}
	return dst, src
}

// order returns an option that waits for events: directly, through a merge on any rank, or through a user event.
func (g *graph) order(rt *Runtime, events []Event) OpOption {
	switch rapid.IntRange(0, 3).Draw(g.t, "ordering") {
	case 2:
		return After(g.rank("merger").Merge(bg, events...))
	case 3:
		gate := rt.NewUserEvent("")
		rt.Trigger(bg, gate, After(events...))
		return After(gate.Event())
	}
	return After(events...)
}

func (g *graph) step(storages []storage) Event {
	t, rt, pair := g.t, g.rank("requester"), rapid.Permutation(g.arrays).Draw(g.t, "arrays")
	dst, src := g.views(pair[0], pair[1])
	kind := rapid.SampledFrom([]string{"reduce", "copy", "task", "reduce", "fill", "gather", "scatter"}).Draw(t, "kind")
	o, use := rapid.SampledFrom([]Operator{Sum, Sum, Product, Min, Max}).Draw(t, "operator"), writing
	if kind == "reduce" {
		use = access(o)
	}
	preconditions, reads := pair[0].begin(use), kind != "fill" && kind != "task"
	if reads {
		preconditions = slices.Concat(preconditions, pair[1].begin(reading))
	}
	after, salt := g.order(rt, preconditions), rapid.Int64().Draw(t, "salt")

	var e Event
	switch index := shuffledRows(uint64(salt), dst.shape[0]); kind {
	case "copy":
		e = rt.Copy(bg, dst.Region, src.Region, after)
		dst.assign(src)
	case "fill":
		e = Fill(bg, rt, dst.Region, salt, after)
		dst.fill(salt)
	case "reduce":
		e = Reduce[int64](bg, rt, dst.Region, src.Region, o, after)
		dst.combine(src, allOperators[int64]()[o])
	case "task":
		e = mixTask.Spawn(bg, rt, g.rank("runner").Rank(), mixArgument{dst.Region, salt}, after).Event()
		dst.combine(dst, func(cell, _ int64) int64 { return mixed(cell, salt) })
	case "gather":
		e = rt.Gather(bg, dst.Region, src.Region, indexAt[int32](g.j, g.location(storages), index), after)
		dst.assignBlocks(src, gathered(index))
	case "scatter":
		e = rt.Scatter(bg, dst.Region, src.Region, indexAt[int64](g.j, g.location(storages), index), after)
		dst.assignBlocks(src, scattered(index))
	}
	pair[0].latest = append(pair[0].latest, e)
	if reads {
		pair[1].latest = append(pair[1].latest, e)
	}
	return e
}

func graphMatchesASequentialRun(t *rapid.T, cuda string) {
	s, storages := drawSpec(t), []storage{allocated, attached}
	s.cuda = cuda
	if cuda != "" {
		s.args, storages = s.args+" -ll:gpu 1", []storage{onDevice, allocated, attached}
	}
	s.args += rapid.SampledFrom([]string{" -ll:cpu 1", " -ll:cpu 3"}).Draw(t, "workers")
	g := &graph{t: t, j: newJob(t, s), shape: rapid.SampledFrom([][]int{{4, 4}, {30, 30}, {600, 3}, {9, 4200}}).Draw(t, "shape")}
	for seed := range rapid.Uint64Range(2, 5).Draw(t, "arrays") {
		g.arrays = append(g.arrays, &graphArray{model: newModel(g.j, g.location(storages), scrambled[int64](seed), g.shape...)})
	}
	events := make([]Event, rapid.IntRange(10, 40).Draw(t, "operations"))
	for i := range events {
		events[i] = g.step(storages)
	}
	g.j.all(func(rt *Runtime) error { return rt.Wait(bg, events...) })
	for _, a := range g.arrays {
		a.verify(g.j)
	}
}

func TestRandomGraphsMatchASequentialRun(t *testing.T) {
	shareCores(t)
	rapid.Check(t, func(t *rapid.T) { graphMatchesASequentialRun(t, "") })
}

func TestRandomGraphsWithGPUsMatchASequentialRun(t *testing.T) {
	shareCores(t)
	checkWithGPUs(t, graphMatchesASequentialRun)
}
