package runtime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/watchdog"
)

func TestBadArgumentsOfCollectivesAreRefusedAndDoNotCount(t *testing.T) {
	j, other := newJob(t, spec{ranks: 3}), newJob(t, spec{ranks: 1})
	rt, here := j.ranks[0], location{0, allocated}
	g, pair := rt.World(), must(rt.Group("pair", 0, 2))
	ints := func(shape ...int) dma.Region { return regionAt[int32](j, here, shape...) }
	a, b, square, floats := ints(6), ints(6), ints(3, 3), regionAt[float32](j, here, 6)
	complexes, bools := regionAt[complex64](j, here, 6), regionAt[bool](j, here, 6)
	mixed := regionAt[struct {
		A int32
		B float32
	}](j, here, 6)
	twos := []int{2, 2, 2}
	for name, c := range map[string]struct {
		Event
		phrase string
	}{
		"root outside the job":    {g.Broadcast(bg, 3, a), "Group.Broadcast: the root, rank 3, is not in the group"},
		"negative root":           {g.Scatter(bg, -1, a, b), "rank -1, is not in the group"},
		"root outside the group":  {pair.Reduce(bg, 1, a, b, Sum), "rank 1, is not in the group"},
		"another's source":        {g.AllReduce(bg, a, regionAt[int32](j, location{1, allocated}, 6), Sum), "source: 6 x 4 B on rank 1 host is not on rank 0"},
		"another's destination":   {g.Broadcast(bg, 1, j.zeros(1, 6)), "each member passes its own regions"},
		"bad rows":                {g.AllGather(bg, a, b.Rows(5, 7)), "[5, 7)"},
		"types":                   {g.AllReduce(bg, a, floats, Sum), "float32"},
		"element sizes":           {g.AllToAll(bg, a, complexes), "8 B"},
		"lengths":                 {g.AllReduce(bg, a, ints(5), Sum), "their shapes must match"},
		"shapes":                  {g.Reduce(bg, 0, ints(2, 3), ints(3, 2), Sum), "their shapes must match"},
		"no operator":             {g.AllReduce(bg, a, b, 0), "Sum"},
		"unknown operator":        {g.ReduceScatter(bg, ints(2), b, 99), "Sum"},
		"bits of floats":          {g.AllReduce(bg, floats, floats, Xor), "bitwise operators are for integers"},
		"order of complexes":      {g.Reduce(bg, 1, dma.Region{}, complexes, Min), "complex numbers have only"},
		"sum of bools":            {g.AllReduce(bg, bools, bools, Sum), "use a region of numbers"},
		"sum of a struct":         {g.AllReduce(bg, mixed, mixed, Sum), "reduce each field"},
		"short gather":            {g.Gather(bg, 0, a, ints(3)), "for each of the group's 3 members"},
		"ragged all-gather":       {g.AllGather(bg, ints(7), ints(2)), "the destination must have as many elements as the source for each"},
		"long scatter":            {g.Scatter(bg, 0, ints(1), a), "the source must have as many elements as the destination for each"},
		"ragged reduce-scatter":   {g.ReduceScatter(bg, ints(2), ints(7), Sum), "for each of the group's 3 members"},
		"ragged all-to-all":       {g.AllToAll(bg, ints(4), ints(4)), "a multiple of the group's 3 members"},
		"unequal all-to-all":      {g.AllToAll(bg, a, ints(3)), "the same number of elements"},
		"shifted overlap":         {g.AllReduce(bg, a.Rows(0, 5), a.Rows(1, 6), Sum), "pass the same region as both"},
		"transposed overlap":      {g.AllToAll(bg, square, must(square.Transpose())), "pass the same region as both"},
		"another's block to send": {g.AllGather(bg, a, a.Rows(2, 4)), "pass this member's block of the destination"},
		"another's block to get":  {g.ReduceScatter(bg, a.Rows(1, 3), a, Sum), "pass this member's block of the source"},
		"a column as the block":   {g.Scatter(bg, 0, must(square.Sub([]int{0, 0}, []int{3, 1})), square), "overlap"},
		"too few counts":          {g.AllToAllV(bg, a, twos[:2], b, twos), "destination: got 2 counts"},
		"no counts":               {g.AllToAllV(bg, a, twos, b, nil), "source: got 0 counts"},
		"negative count":          {g.AllToAllV(bg, a, twos, b, []int{2, -1, 2}), "source: count 1 is -1"},
		"too many rows":           {g.AllToAllV(bg, a, []int{2, 2, 3}, b, twos), "has 2 rows left"},
		"counts that wrap":        {g.AllToAllV(bg, a, []int{2, math.MaxInt, math.MaxInt}, b, twos), "has 4 rows left"},
		"in place, other counts":  {g.AllToAllV(bg, a, twos, a, []int{2, 1, 3}), "the same counts for both"},
		"label":                   {g.AllToAll(bg, a, ints(3), Label("transpose")), `Group.AllToAll "transpose": `},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, rt.Wait(bg, c.Event), ErrInvalid, c.phrase) })
	}
	wantError(t, rt.Wait(bg, g.Gather(bg, 0, dma.Region{}, a)), ErrHandle, "destination", "zero Region")
	wantError(t, rt.Wait(bg, g.Scatter(bg, 0, a, dma.Region{})), ErrHandle, "source", "zero Region")
	wantError(t, rt.Wait(bg, g.Broadcast(bg, 1, other.zeros(0, 8))), ErrHandle, "another job")
	j.plainCall("AllReduce", allocated, 6).run(j)

	j.closeCleanly()
	wantError(t, rt.Wait(bg, g.StartBarrier(bg)), ErrClosed)
	wantError(t, rt.Wait(bg, g.AllReduce(bg, a, b, Sum)), ErrClosed)
}

func TestRefusedCollectiveDoesNotShiftThoseInFlight(t *testing.T) {
	for _, n := range []int{eagerElements, largeElements} {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			j.all(func(rt *Runtime) error {
				g, r := rt.World(), regionAt[int32](j, location{rt.Rank(), allocated}, n)
				var refused Event
				if rt.Rank() == 1 {
					refused = g.AllReduce(bg, r.Rows(0, 1), r, Sum)
				}
				phrases := []string{"rank 1: an earlier collective of the group was refused", "their shapes must match"}
				wantError(t, rt.Wait(bg, g.AllReduce(bg, r, r, Sum)), ErrInvalid, phrases...)
				wantError(t, AllReduceSlice(bg, g, make([]int32, n), Sum), ErrInvalid, phrases...)
				if rt.Rank() == 1 {
					wantError(t, rt.Wait(bg, refused), ErrInvalid)
				}
				return rt.Wait(bg, g.AllReduce(bg, r, r, Sum))
			})
		})
	}
}

func TestCollectiveThatIsNotAdmittedDoesNotCount(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 1"}, func(t *testing.T, j *job) {
		rt, call := j.ranks[0], j.plainCall("AllReduce", allocated, 3)
		barriers := []Event{rt.World().StartBarrier(bg), rt.World().StartBarrier(bg)}
		ctx, cancel := context.WithTimeout(bg, 1)
		defer cancel()
		wantError(t, rt.Wait(bg, rt.World().StartBarrier(ctx)), ErrNotSubmitted)
		check(t, errors.Join(j.ranks[1].World().Barrier(bg), j.ranks[1].World().Barrier(bg), rt.Wait(bg, barriers...)))
		call.run(j)
	})
}

// eagerElements and largeElements are sizes of a block of int32. The first travels in the steps that compare the calls,
// and the second never does.
const eagerElements, largeElements = 5, 40_000

func TestDifferingCollectivesAreAMismatchThatChangesNoByte(t *testing.T) {
	shareCores(t)
	const ranks, oddRank = 5, 1
	regions := func(j *job, odd *collectiveCall, elements int) {
		odd.members = nil
		j.plainCallOf(odd, allocated, elements)
	}
	// Each function changes the odd rank's call, and returns what the error must show of the usual call and of that one.
	differences := map[string]func(j *job, odd *collectiveCall, elements int) (usual, other string){
		"call": func(j *job, odd *collectiveCall, elements int) (string, string) {
			usual := odd.kind
			odd.kind = "AllToAll"
			if usual == "AllToAll" {
				odd.kind = "AllGather"
			}
			regions(j, odd, elements)
			if usual == "StartBarrier" {
				return "called Barrier", "Group.AllToAll["
			}
			return fmt.Sprintf("Group.%s[", usual), fmt.Sprintf("Group.%s[", odd.kind)
		},
		"type": func(j *job, odd *collectiveCall, elements int) (string, string) {
			odd.element = float32Elements
			regions(j, odd, elements)
			return "int32", "float32"
		},
		"operator": func(_ *job, odd *collectiveCall, _ int) (string, string) {
			odd.operator = Max
			return "Sum of int32", "Max of int32"
		},
		"count": func(j *job, odd *collectiveCall, elements int) (string, string) {
			regions(j, odd, elements+1)
			return fmt.Sprint("[", elements, " x "), fmt.Sprint("[", elements+1, " x ")
		},
		"size class": func(j *job, odd *collectiveCall, elements int) (string, string) {
			other := eagerElements + largeElements - elements
			regions(j, odd, other)
			return fmt.Sprint("[", elements, " x "), fmt.Sprint("[", other, " x ")
		},
		"root": func(j *job, odd *collectiveCall, elements int) (string, string) {
			odd.root = oddRank
			regions(j, odd, elements)
			return "rank 4", "rank 1"
		},
		"rows sent": func(_ *job, odd *collectiveCall, elements int) (string, string) {
			odd.members[oddRank].srcRows[3]--
			return fmt.Sprintf("to receive %d B from rank 1", 4*elements), fmt.Sprintf("to send %d B to rank 3", 4*elements-4)
		},
		"rows expected": func(_ *job, odd *collectiveCall, elements int) (string, string) {
			odd.members[oddRank].dstRows[0] = 0
			return fmt.Sprintf("to send %d B to rank 1", 4*elements), "to receive 0 B from rank 0"
		},
		"own rows": func(_ *job, odd *collectiveCall, elements int) (string, string) {
			odd.members[oddRank].dstRows[oddRank]--
			return fmt.Sprintf("to send %d B to rank 1", 4*elements), fmt.Sprintf("to receive %d B from rank 1", 4*elements-4)
		},
	}
	sized := []collectiveKind{"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "Gather", "Scatter", "AllToAll"}
	kinds := map[string][]collectiveKind{
		"call": collectiveKinds, "type": append([]collectiveKind{"AllToAllV"}, sized...), "operator": sized[:3], "count": sized, "size class": sized,
		"root": {"Reduce", "Broadcast", "Gather", "Scatter"}, "rows sent": {"AllToAllV"}, "rows expected": {"AllToAllV"}, "own rows": {"AllToAllV"},
	}
	for name, differ := range differences {
		for i, kind := range kinds[name] {
			for size, elements := range []int{eagerElements, largeElements} {
				t.Run(fmt.Sprintf("%s/%s/%d", name, kind, elements), func(t *testing.T) {
					s := spec{ranks: ranks, nodes: []int{ranks, 1}[(i+size)%2], args: "-wd:action error", simBytes: 1 << 20, adjust: withCores(ranks)}
					simulate(t, s, func(t *testing.T, j *job) {
						earlier, usual := j.plainCall("AllReduce", allocated, elements), j.plainCall(kind, allocated, elements)
						odd := *usual
						first, second := differ(j, &odd, elements)
						for _, err := range j.each(func(rank int) error {
							rt, call := j.ranks[rank], usual
							if rank == oddRank {
								call = &odd
							}
							// The earlier call cannot start before the mismatch is known.
							gate := rt.NewUserEvent("")
							inFlight := earlier.start(rt, After(gate.Event()))
							err := rt.Wait(bg, call.start(rt, Label(fmt.Sprint("step of ", rank))))
							if failed := rt.Wait(bg, rt.Trigger(bg, gate), inFlight); failed != nil {
								t.Errorf("the earlier call failed: %v", failed)
							}
							return err
						}) {
							wantError(t, err, ErrMismatch, first, second, `"step of `)
							wantPhrases(t, verdictOf(t, err, watchdog.CollectiveMismatch).String(), first, second)
						}
						usual.verify(j)
						odd.verify(j)
						earlier.apply()
						earlier.verify(j)
						wantOneReport(t, j, "")
						j.plainCall("AllToAll", allocated, eagerElements).run(j)
						check(t, errors.Join(j.close()...))
					})
				})
			}
		}
	}
}

func TestReportOfAMismatchOnRegionsNamesTheOddRankAndTheLines(t *testing.T) {
	simulate(t, spec{ranks: 4, args: "-wd:action error"}, func(t *testing.T, j *job) {
		errs := j.each(func(rank int) error {
			rt, r := j.ranks[rank], regionAt[float32](j, location{rank, allocated}, 100)
			earlier := rt.World().Broadcast(bg, 0, j.zeros(rank, 8), After(rt.NewUserEvent("never").Event()))
			defer rt.Cancel(earlier)
			if rank == 2 {
				return AllReduceSlice(bg, rt.World(), make([]float32, 100), Sum)
			}
			return rt.Wait(bg, rt.World().AllReduce(bg, r, r, Sum, Label(fmt.Sprint("gradients of ", rank))))
		})
		report := verdictOf(t, errs[0], watchdog.CollectiveMismatch)
		wantCulprits(t, report, 2)
		wantPhrases(t, report.String(), "ranks 0-1,3 called Group.AllReduce[100 x Sum of float32] at collective_invalid_test.go:",
			"rank 2 called AllReduce[100 x Sum of float32] at collective_invalid_test.go:")
		j.close()
	})
}

func TestLabelsAndBothBarriersNeedNotAgree(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(_ *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			if rt.Rank() == 1 {
				return rt.World().Barrier(bg)
			}
			return rt.Wait(bg, rt.World().StartBarrier(bg, Label(fmt.Sprint("rank ", rt.Rank()))))
		})
	})
}
