package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestCollectivesAmongAnyNumberOfRanks(t *testing.T) {
	for ranks := 1; ranks <= 13; ranks++ {
		simulate(t, spec{ranks: ranks}, func(t *testing.T, j *job) {
			j.all(func(rt *Runtime) error {
				g, rank := rt.World(), rt.Rank()
				for root := range ranks {
					if got, err := Broadcast(bg, g, root, fmt.Sprint("from ", rank)); got != fmt.Sprint("from ", root) {
						return fmt.Errorf("Broadcast from rank %d gave %q, %w", root, got, err)
					}
				}
				values := []int8{int8(rank), int8(-rank)}
				sum, err1 := AllReduce(bg, g, uint64(1)<<rank, Sum)
				least, err2 := AllReduce(bg, g, float32(rank)+0.5, Min)
				err := errors.Join(err1, err2, AllReduceSlice(bg, g, values, Max), AllReduceSlice[int](bg, g, nil, Sum), g.Barrier(bg))
				if sum != 1<<ranks-1 || least != 0.5 || !slices.Equal(values, []int8{int8(ranks - 1), 0}) {
					t.Errorf("%d ranks reduced to %b, %v and %v", ranks, sum, least, values)
				}
				return err
			})
			for _, rt := range j.ranks {
				if links := len(rt.core.Ledger.Snapshot().Links); links > bits.Len(uint(ranks)) {
					t.Errorf("rank %d of %d exchanged steps with %d others", rt.Rank(), ranks, links)
				}
			}
		})
	}
}

func TestFloatSumsDoNotDependOnTiming(t *testing.T) {
	simulate(t, spec{ranks: 7}, func(t *testing.T, j *job) {
		var results sync.Map
		j.all(func(rt *Runtime) error {
			for range 50 {
				time.Sleep(rand.N(time.Second))
				sum, err := AllReduce(bg, rt.World(), math.Pow(-10, float64(rt.Rank()*5%17))/3, Sum)
				results.Store(math.Float64bits(sum), true)
				if err != nil {
					return err
				}
			}
			return nil
		})
		distinct := 0
		for range results.Range {
			distinct++
		}
		if distinct != 1 {
			t.Errorf("the same sum came out in %d ways", distinct)
		}
	})
}

func TestCollectivesOnSmallValuesNeedNoBuffer(t *testing.T) { testValuesOfSize(t, starving, 6000) }

func TestCollectivesOnLargeValuesNeedOneBuffer(t *testing.T) {
	testValuesOfSize(t, "-gex:obcount 1", 400_000)
}

func testValuesOfSize(t *testing.T, args string, size int) {
	onEveryNetwork(t, spec{ranks: 5, args: args}, func(t *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			noise := testenv.Noise(uint64(rt.Rank()), rt.Rank()*size)
			third, err := Broadcast(bg, rt.World(), 3, noise)
			if err != nil || !bytes.Equal(third, testenv.Noise(3, 3*size)) {
				t.Errorf("rank %d got other bytes than the root gave: %v", rt.Rank(), err)
			}
			all, err := AllGather(bg, rt.World(), noise)
			for rank, got := range all {
				if !bytes.Equal(got, testenv.Noise(uint64(rank), rank*size)) {
					t.Errorf("rank %d got other bytes than rank %d gave", rt.Rank(), rank)
				}
			}
			ones := slices.Repeat([]int32{1}, size)
			err = errors.Join(err, AllReduceSlice(bg, rt.World(), ones, Sum))
			if slices.Min(ones) != 5 || slices.Max(ones) != 5 {
				t.Errorf("five ones add up to between %d and %d", slices.Min(ones), slices.Max(ones))
			}
			return err
		})
	})
}

func TestCollectivesRepeatInFlatMemory(t *testing.T) {
	j := newJob(t, spec{ranks: 3})
	repeat := func(times int) uint64 {
		j.all(func(rt *Runtime) error {
			for i := range times {
				if sum, err := AllReduce(bg, must(rt.Group(fmt.Sprint("group ", i), 2, 0, 1)), i, Sum); sum != 3*i {
					return fmt.Errorf("round %d gave %d, %w", i, sum, err)
				}
			}
			return nil
		})
		return liveBytes()
	}
	if early, late := repeat(500), repeat(5000); late > early+256<<10 {
		t.Errorf("the live heap grew from %d to %d B", early, late)
	}
}

func TestGroupsAreIndependent(t *testing.T) {
	simulate(t, spec{ranks: 5}, func(t *testing.T, j *job) {
		groups := map[string][]int{"odd": {3, 1}, "even": {4, 0, 2}, "again": {4, 0, 2}, "all": {0, 1, 2, 3, 4}}
		j.all(func(rt *Runtime) error {
			var wg sync.WaitGroup
			defer wg.Wait()
			for name, ranks := range groups {
				if !slices.Contains(ranks, rt.Rank()) {
					continue
				}
				wg.Go(func() {
					g := must(rt.Group(name, ranks...))
					for range 10 {
						time.Sleep(rand.N(time.Second))
						if got, err := AllGather(bg, g, rt.Rank()); !slices.Equal(got, g.Ranks()) || !slices.Equal(got, ranks) {
							t.Errorf("group %s gathered %v, %v", name, got, err)
						}
					}
				})
			}
			return nil
		})
	})
}

func TestTasksCanCallCollectives(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-ll:cpu 1"}, func(t *testing.T, j *job) {
		sums := make([]int, 3)
		// The last task starts only once its rank is inside Close.
		for rank := range 3 {
			pause := spawnFunc(bg, j.ranks[0], 0, sleepFor(time.Second))
			spawnFunc(bg, j.ranks[0], rank, func(ctx context.Context, rt *Runtime) (err error) {
				sums[rank], err = AllReduce(ctx, rt.World(), rank+1, Product)
				return err
			}, After(pause))
		}
		check(t, errors.Join(j.close()...))
		if !slices.Equal(sums, []int{6, 6, 6}) {
			t.Errorf("the tasks got %v", sums)
		}
	})
}

func TestBadCollectivesAreRefused(t *testing.T) {
	rt := newJob(t, spec{ranks: 3}).ranks[1]
	for phrase, ranks := range map[string][]int{"only its members": {0, 2}, "from 0 to 2": {1, 3}, "each once": {1, 0, 1}, "is not among": nil} {
		_, err := rt.Group("g", ranks...)
		wantError(t, err, ErrInvalid, phrase)
	}
	_, err := rt.Group("", 1)
	wantError(t, err, ErrInvalid, "no name")
	_, err = AllGather(bg, rt.World(), map[int]int{})
	wantError(t, err, ErrInvalid, "map[int]int")
	alone := must(rt.Group("alone", 1))
	_, err = Broadcast(bg, alone, 0, 1)
	wantError(t, err, ErrInvalid, "not in the group")
	_, err = AllReduce(bg, alone, 1i, Max)
	wantError(t, err, ErrInvalid, "complex")
	_, err = AllReduce(bg, alone, 1, Operator(0))
	wantError(t, err, ErrInvalid)
	_, err = AllGather(bg, alone, make([]byte, 64<<20+1))
	wantError(t, err, ErrInvalid, "put the data in a region")
	check(t, AllReduceSlice(bg, alone, make([]byte, 64<<20+1), Sum))
}

func TestAllGatherCarriesStructsAmongAnyNumberOfRanks(t *testing.T) {
	shareCores(t)
	type value struct {
		name   string
		region dma.Region
		counts []int
	}
	for _, ranks := range []int{1, 2, 3, 5, 8, 13} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			j := newJob(t, spec{ranks: ranks, nodes: min(ranks, 3)})
			want := make([]value, ranks)
			for rank := range want {
				want[rank] = value{strings.Repeat("x", rank*1023), j.zeros(rank, 8), []int{rank, -1}}
			}
			j.all(func(rt *Runtime) error {
				for range 100 {
					if got, err := AllGather(bg, rt.World(), want[rt.Rank()]); err != nil || !reflect.DeepEqual(got, want) {
						return fmt.Errorf("rank %d got other values: %w", rt.Rank(), err)
					}
				}
				return nil
			})
		})
	}
}

func TestBarrierWaitsForAllAndSurvivesItsContext(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(_ *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			if rt.Rank() == 2 {
				// A rank that is late for a barrier by several minutes is not a hang.
				time.Sleep(9 * time.Minute)
				return rt.World().Barrier(bg)
			}
			ctx, cancel := context.WithTimeout(bg, time.Minute)
			defer cancel()
			if err := rt.World().Barrier(ctx); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("the barrier ended early: %w", err)
			}
			return nil
		})
		j.all(func(rt *Runtime) error {
			_, err := AllGather(bg, rt.World(), rt.Rank())
			return err
		})
	})
}
