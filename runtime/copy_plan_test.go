package runtime

import (
	"math"
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// plansOf returns a plan of each kind that copies all of src, which has 100 rows.
func plansOf(rt *Runtime, dst, src dma.Region) map[string]*Plan {
	return map[string]*Plan{
		"copy":   must(rt.PlanCopy(dst, src)),
		"fields": must(rt.PlanFields([]dma.Region{span(dst, 0, 30), span(dst, 30, 100)}, []dma.Region{span(src, 0, 30), span(src, 30, 100)})),
		"blocks": must(rt.PlanBlocks(dst, src, []dma.Block{{Dst: 30, Src: 30, Count: 70}, {Dst: 0, Src: 0, Count: 30}})),
	}
}

func TestPlanCopiesWhatIsThereAtEachStart(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		dst, src := j.ends(p, 100)
		plans, seed := plansOf(rt, dst, src), uint64(0)
		for _, plan := range plans {
			for range 3 {
				seed++
				j.store(src, testenv.Noise(seed, 100))
				check(t, rt.Wait(bg, plan.Start(bg)))
				j.want(dst, testenv.Noise(seed, 100))
			}
		}

		check(t, j.end(src, p.src.storage))
		successor := j.store(regionAt[byte](j, p.src, 100), testenv.Noise(0, 100))
		for name, plan := range plans {
			wantError(t, rt.Wait(bg, plan.Start(bg, Label(name))), ErrHandle, name+`"`, "source: rank 0 has ")
		}
		j.want(dst, testenv.Noise(seed, 100))
		check(t, j.end(dst, p.dst.storage))
		for _, plan := range plansOf(rt, dst, successor) {
			wantError(t, rt.Wait(bg, plan.Start(bg)), ErrHandle, "destination: rank ")
		}
	})
}

func TestStartsOfAPlanMayOverlap(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		j := newJob(t, spec{ranks: 3, nodes: nodes, args: "-ll:inflight 100"})
		rt, src, dst := j.ranks[2], j.filled(0, 1, 100), j.zeros(1, 100)
		plans := plansOf(rt, dst, src)
		j.all(func(*Runtime) error {
			var events []Event
			for range 200 {
				for _, plan := range plans {
					events = append(events, plan.Start(bg))
				}
			}
			return rt.Wait(bg, events...)
		})
		j.want(dst, testenv.Noise(1, 100))
		if rt.Stats().Completed != 1800 {
			t.Errorf("1800 starts gave %+v", rt.Stats())
		}
	}
}

func TestPlannedCopyAllocatesNothing(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		j := newJob(t, spec{ranks: 2, nodes: nodes})
		rt := j.ranks[0]
		plan, least := must(rt.PlanCopy(j.zeros(1, 7200), j.zeros(0, 7200))), math.Inf(1)
		// The watchdog allocates at its ticks, which fall in only some of the runs.
		for range 100 {
			least = min(least, testing.AllocsPerRun(1, func() { check(t, rt.Wait(bg, plan.Start(bg, Label("halo")))) }))
		}
		if least != 0 {
			t.Errorf("%v allocations for each start, on %d nodes", least, nodes)
		}
	}
}
