package runtime

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestOversubscribedCollectivesTakeOneRoundAndGiveTheSameResults(t *testing.T) {
	const ranks = 9
	// sums[n] has the bits of a sum over the group of the first n ranks.
	sums := func(cores, wantLinks int) (sums [ranks + 1]uint64) {
		j := newJob(t, spec{ranks: ranks, adjust: withCores(cores)})
		for size := 3; size <= ranks; size++ {
			j.all(func(rt *Runtime) error {
				if rt.Rank() >= size {
					return nil
				}
				g := must(rt.Group("first", rt.World().Ranks()[:size]...))
				sum, err := AllReduce(bg, g, math.Pow(-10, float64(rt.Rank()*5%17))/3, Sum)
				if rt.Rank() == size-1 {
					sums[size] = math.Float64bits(sum)
				}
				// If one rank's value is too long for a single round, all ranks fall back to the usual steps.
				var kept [][][]byte
				value := func(rank, longest int) []byte { return testenv.Noise(uint64(rank+longest), max(rank, rank%2*longest)) }
				lengths := []int{0, 1000, 1100, 10_000, 1}
				for _, longest := range lengths {
					all, failed := AllGather(bg, g, value(rt.Rank(), longest))
					kept, err = append(kept, all), errors.Join(err, failed)
				}
				for i, all := range kept {
					for rank := range size {
						if len(all) != size || !bytes.Equal(all[rank], value(rank, lengths[i])) {
							return fmt.Errorf("rank %d of %d got other bytes than rank %d gave: %w", rt.Rank(), size, rank, err)
						}
					}
				}
				got, failed := Broadcast(bg, g, 1, rt.Rank())
				if got != 1 {
					t.Errorf("Broadcast gave %d", got)
				}
				return errors.Join(err, failed)
			})
		}
		if links := len(j.ranks[ranks-1].core.Ledger.Snapshot().Links); links > wantLinks || wantLinks == ranks-1 && links < wantLinks {
			t.Errorf("on %d cores the last rank has links to %d others", cores, links)
		}
		return sums
	}
	if oversubscribed, enough := sums(1, ranks-1), sums(ranks, 3); oversubscribed != enough {
		t.Errorf("the sums have the bits %x when oversubscribed, and otherwise %x", oversubscribed, enough)
	}
}

func TestMismatchReachesEveryOversubscribedRank(t *testing.T) {
	j := newJob(t, spec{ranks: 5, args: "-wd:action error", adjust: withCores(1)})
	for _, length := range []int{2, 5000} {
		for _, err := range j.each(func(rank int) error {
			if rank == 3 {
				return AllReduceSlice(bg, j.ranks[rank].World(), make([]int64, length), Sum)
			}
			return AllReduceSlice(bg, j.ranks[rank].World(), make([]int64, 1), Sum)
		}) {
			wantError(t, err, ErrMismatch, "rank 3 called AllReduce[")
		}
		j.all(func(rt *Runtime) error { return rt.World().Barrier(bg) })
	}
	check(t, errors.Join(j.close()...))
}

func TestOversubscribedRankThatClosesEarlyIsAMismatch(t *testing.T) {
	j := newJob(t, spec{ranks: 4, args: "-wd:action error", adjust: withCores(1)})
	errs := j.each(func(rank int) (err error) {
		if rank != 2 {
			err = j.ranks[rank].World().Barrier(bg)
		}
		_ = j.ranks[rank].Close()
		return err
	})
	for _, err := range slices.Delete(errs, 2, 3) {
		wantError(t, err, ErrMismatch, "rank 2 called Close")
		verdictOf(t, err, watchdog.CollectiveMismatch)
	}
	j.close()
}

// A goroutine that waits for a barrier may read a copy that arrives with the barrier's last step. The copy must be
// acknowledged even if that rank makes no further call.
func TestOversubscribedRanksReturnCreditWithoutAnotherCall(t *testing.T) {
	for _, nodes := range []int{1, 3} {
		j := newJob(t, spec{ranks: 3, nodes: nodes, args: "-wd:journal off -level net=error", adjust: func(rank int, env *environment) {
			unmappable(rank, env)
			env.cores.Count, env.ownsProcess = 1, true
		}})
		for round := range uint64(50) {
			src, dst := j.filled(0, round, 7200), j.zeros(1+int(round%2), 7200)
			j.all(func(rt *Runtime) error {
				if err := rt.World().Barrier(bg); err != nil || rt.Rank() != 0 {
					return err
				}
				return rt.Wait(bg, rt.Copy(bg, dst, src))
			})
			j.want(dst, testenv.Noise(round, 7200))
		}
		check(t, errors.Join(j.close()...))
	}
}
