package runtime

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func TestMismatchSaysWhoCalledWhatAndWhere(t *testing.T) {
	simulate(t, spec{ranks: 6, args: "-wd:action error"}, func(t *testing.T, j *job) {
		for round := range 2 {
			for _, err := range j.each(func(rank int) (err error) {
				if world := j.ranks[rank].World(); rank == 3 {
					_, err = AllGather(bg, world, int64(1))
				} else {
					_, err = AllGather(bg, world, float64(1))
				}
				return err
			}) {
				wantError(t, err, ErrMismatch, "rank 3 called AllGather[int64]", "AllGather[float64]")
				report := verdictOf(t, err, watchdog.CollectiveMismatch)
				wantPhrases(t, report.String(), "ranks 0-2,4-5 called AllGather[float64] at collective_mismatch_test.go:", "rank 3 called AllGather[int64] at collective_mismatch_test.go:")
				if report.Calls[0].Site == report.Calls[1].Site {
					t.Errorf("round %d: both calls are at %s", round, report.Calls[0].Site)
				}
			}
			wantOneReport(t, j, "sluice watchdog: cause=collective-mismatch culprit=3")
			j.all(func(rt *Runtime) error { return rt.World().Barrier(bg) })
		}
		check(t, errors.Join(j.close()...))
	})
}

func TestLargeMismatchThatEndsTheJobShowsBothCalls(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		for _, err := range j.each(func(rank int) error {
			rt, r := j.ranks[rank], regionAt[float32](j, location{rank, allocated}, 1<<16+rank)
			return rt.Wait(bg, rt.World().AllReduce(bg, r, r, Sum))
		}) {
			wantError(t, err, ErrMismatch, "rank 0 called Group.AllReduce[65536 x", "rank 1 called Group.AllReduce[65537 x")
		}
		j.close()
	})
}

func TestCloseShowsTheRefusedCallThatLedToAMismatch(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		errs := j.each(func(rank int) error {
			rt, r := j.ranks[rank], regionAt[float32](j, location{rank, allocated}, 10)
			rt.World().AllReduce(bg, r.Rows(rank, 10), r, Sum)
			return rt.Close()
		})
		verdictOf(t, errs[1], watchdog.CollectiveMismatch)
		wantError(t, errs[1], ErrMismatch, "nobody waited for this failure: Group.AllReduce", "their shapes must match")
		j.close()
	})
}

func TestRankThatClosesEarlyIsAMismatch(t *testing.T) {
	for ranks := 2; ranks <= 7; ranks++ {
		for early := range ranks {
			simulate(t, spec{ranks: ranks + 1}, func(t *testing.T, j *job) {
				members := j.ranks[0].World().Ranks()[:ranks]
				for rank, err := range j.each(func(rank int) error {
					if rt := j.ranks[rank]; rank != early && rank < ranks {
						return errors.Join(must(rt.Group("most", members...)).Barrier(bg), rt.Close())
					}
					return j.ranks[rank].Close()
				}) {
					wantPhrases(t, verdictOf(t, err, watchdog.CollectiveMismatch).String(),
						fmt.Sprintf(`rank %d called Close at collective_mismatch_test.go:`, early), `in group "most"`, "inside Close")
					if rank < ranks && rank != early {
						wantError(t, err, ErrMismatch)
					}
				}
				j.close()
			})
		}
	}
}

func TestTheRankThatLeftACollectiveIsTheCulprit(t *testing.T) {
	for _, c := range []struct{ ranks, leavers int }{{2, 1}, {4, 2}, {5, 3}} {
		simulate(t, spec{ranks: c.ranks}, func(t *testing.T, j *job) {
			errs := j.asProgram(func(rt *Runtime) (err error) {
				if rt.Rank() >= c.leavers {
					err = rt.World().Barrier(bg)
				}
				return closeAfter(rt, err)
			})
			wantCulprits(t, verdictOf(t, errs[c.ranks-1], watchdog.CollectiveMismatch), j.ranks[0].World().Ranks()[:c.leavers]...)
		})
	}
}

func TestRankThatClosesAfterALossIsNoMismatch(t *testing.T) {
	t.Run("world", func(t *testing.T) { closeAfterALoss(t, (*Runtime).World) })
	t.Run("group", func(t *testing.T) {
		closeAfterALoss(t, func(rt *Runtime) *Group { return must(rt.Group("others", 1, 0, 2)) })
	})
}

func closeAfterALoss(t *testing.T, group func(*Runtime) *Group) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(2)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		// Rank 1 learns of the loss only after rank 0 has acted on it.
		j.control[1].Hold(true)
		barrier, dst := make(chan error), j.zeros(2, 8)
		go func() { barrier <- group(j.ranks[1]).Barrier(bg) }()
		j.kill(2)
		rt := j.ranks[0]
		verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, j.zeros(0, 8))), watchdog.PeerLost)
		go func() { _ = rt.Close() }()
		time.Sleep(100 * time.Millisecond)
		j.control[1].Hold(false)

		if err := <-barrier; err == nil || err.Error() != "Barrier: peer-lost: rank 2" {
			t.Errorf("the barrier gave %v", err)
		}
		time.Sleep(5 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=2")
		verdictOf(t, j.ranks[1].Close(), watchdog.PeerLost)
	})
}
