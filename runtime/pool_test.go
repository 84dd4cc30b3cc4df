package runtime

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestOneBufferIsReclaimedAmongFullLinks(t *testing.T) {
	simulate(t, spec{ranks: 6, nodes: 3, args: "-gex:obcount 1 -gex:obsize 4k", simBytes: 1009}, func(t *testing.T, j *job) {
		// No rank reads until every link is full, so the order in which the links connect does not matter.
		for _, endpoint := range j.data {
			endpoint.LimitReads(0)
			time.AfterFunc(10*time.Millisecond, func() { endpoint.LimitReads(-1) })
		}
		check(t, errors.Join(j.allToAll(20_000, false)...))
		if reclaims := j.ranks[0].Stats().Pool.Reclaims; reclaims == 0 {
			t.Error("one buffer served four full links without being reclaimed")
		}
		check(t, errors.Join(j.allToAll(1<<20+1, false)...))
	})
}

func TestSmallestBufferCarriesHugeOperations(t *testing.T) {
	j := newJob(t, spec{ranks: 2, nodes: 2, args: "-gex:obcount 1 -gex:obsize 4k"})
	const rows = 100_000
	rt, data := j.ranks[0], testenv.Noise(1, rows*2)
	src, dst := j.store(must(Alloc[byte](rt, rt.HostMemory(), rows, 2)), data), j.zeros(1, rows)
	check(t, rt.Wait(bg, rt.Copy(bg, dst, must(src.Sub([]int{0, 0}, []int{rows, 1})))))
	for i := range rows {
		data[i] = data[2*i]
	}
	j.want(dst, data[:rows])

	j.all(func(rt *Runtime) error {
		got, err := AllGather(bg, rt.World(), testenv.Noise(uint64(rt.Rank()), 10<<20))
		if other := 1 - rt.Rank(); err == nil && string(got[other]) != string(testenv.Noise(uint64(other), 10<<20)) {
			err = errors.New("a value of 10 MiB was damaged")
		}
		return err
	})
}

func TestBurstCompletesAfterALongIdlePeriod(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-gex:obcount 2"}, func(_ *testing.T, j *job) {
		const copies = 10_000
		for round := range uint64(2) {
			src, dst := j.filled(0, round, 8*copies), j.zeros(1, 8*copies)
			var events [3][]Event
			for i := range copies {
				events[i%3] = append(events[i%3], j.ranks[i%3].Copy(bg, span(dst, 8*i, 8*i+8), span(src, 8*i, 8*i+8)))
			}
			j.all(func(rt *Runtime) error { return rt.Wait(bg, events[rt.Rank()]...) })
			j.want(dst, testenv.Noise(round, 8*copies))
			time.Sleep(3 * time.Minute)
		}
	})
}

// flood submits copies to rank 1 until the rank admits no more, and returns them.
func flood(rt *Runtime, dst, src dma.Region) (events []Event) {
	for {
		ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
		event := rt.Copy(ctx, dst, src)
		refused := ctx.Err() != nil && errors.Is(rt.Wait(ctx, event), ErrNotSubmitted)
		cancel()
		if refused {
			return events
		}
		events = append(events, event)
	}
}

func TestStoppedReceiverKeepsNothingFromTheOthers(t *testing.T) {
	for _, buffers := range []int{1, 2} {
		simulate(t, spec{ranks: 4, args: fmt.Sprintf("-gex:obcount %d -ll:inflight 4000", buffers)}, func(t *testing.T, j *job) {
			src, stuck := j.filled(0, 1, 7200), j.zeros(1, 7200)
			check(t, errors.Join(j.allToAll(8, false)...))
			j.hold(1, true)
			// Rank 3's copies are third-party copies, so their requests use up its credit at rank 0.
			floods := map[int][]Event{0: flood(j.ranks[0], stuck, src), 3: flood(j.ranks[3], stuck, src)}
			for rank, events := range floods {
				if len(events) < 3000 || len(events) > 3500 {
					t.Errorf("rank %d admitted %d copies to the stopped rank, want just over three quarters of 4000", rank, len(events))
				}
				rt, dst := j.ranks[rank], j.zeros(2, 7200)
				var healthy []Event
				for range 2000 {
					healthy = append(healthy, rt.Copy(bg, dst, src))
				}
				check(t, rt.Wait(bg, healthy...))
				j.want(dst, testenv.Noise(1, 7200))
			}
			j.hold(1, false)
			for rank, events := range floods {
				check(t, j.ranks[rank].Wait(bg, events...))
			}
			j.want(stuck, testenv.Noise(1, 7200))
		})
	}
}

func TestAdvisedBufferCountIsEnoughForEveryJobShape(t *testing.T) {
	for _, shape := range []struct{ ranks, nodes, buffers int }{{3, 3, 1}, {8, 2, 2}, {8, 8, 6}, {7, 3, 4}, {17, 17, 15}} {
		t.Run(fmt.Sprintf("%+v", shape), func(t *testing.T) {
			s := spec{ranks: shape.ranks, nodes: shape.nodes, args: "-gex:reclaim 0 -gex:obcount " + strconv.Itoa(shape.buffers)}
			var rerun string
			simulate(t, s, func(t *testing.T, j *job) {
				began := time.Now()
				err := errors.Join(j.allToAll(7200, false)...)
				report := verdictOf(t, err, watchdog.OBCount)
				if took := time.Since(began); took > 2*time.Second || ExitStatus(err) != 70 {
					t.Errorf("the verdict took %v, and gives status %d", took, ExitStatus(err))
				}
				if stuck := report.Stuck[0]; stuck.Label != "exchange" || stuck.Wait != watchdog.WaitBuffer || report.Completed >= report.Started {
					t.Errorf("the report names no stuck copy:\n%v", report)
				}
				for range j.ranks {
					status := <-j.exits
					if status != 70 || time.Since(began) > 5*time.Second {
						t.Errorf("a rank exited with %d after %v", status, time.Since(began))
					}
				}
				for _, err := range j.close() {
					verdictOf(t, err, watchdog.OBCount)
				}
				if printed := j.stderr.String(); strings.Count(printed, "sluice watchdog: cause=") != 1 || strings.Count(printed, "prints the report") != shape.ranks-1 {
					t.Errorf("want one report, and a line from each other rank:\n%s", printed)
				}
				rerun = report.Rerun
			})
			s.args += " " + rerun
			simulate(t, s, func(t *testing.T, j *job) { check(t, errors.Join(j.allToAll(1<<17, false)...)) })
		})
	}
}

func TestStarvedFlowsFailAloneUnderActionError(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1 -wd:action error"}, func(t *testing.T, j *job) {
		src, fed, starved := j.filled(0, 1, 8), j.zeros(1, 8), j.zeros(2, 8)
		for _, rt := range j.ranks {
			check(t, rt.Wait(bg, rt.Copy(bg, fed, src)))
			err := rt.Wait(bg, rt.Copy(bg, starved, src))
			if report := verdictOf(t, err, watchdog.OBCount); fmt.Sprint(report.Culprits) != "[0]" || MemorySafe(err) != (Event{}) {
				t.Errorf("%v, from:\n%v", err, report)
			}
		}
		j.want(starved, make([]byte, 8))
		check(t, errors.Join(j.close()...))
	})
}

// A rank that receives a verdict closes its links, possibly before its peers have taken their snapshots.
func TestStarvedCopyStillShowsItsWaitAfterItsLinkEnds(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-gex:reclaim 0 -gex:obcount 1"}, func(t *testing.T, j *job) {
		rt := j.ranks[0]
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 100), j.zeros(0, 100))))
		rt.Copy(bg, j.zeros(2, 100), j.zeros(0, 100))
		time.Sleep(50 * time.Millisecond)
		j.breakLinkToRank0(2)
		time.Sleep(100 * time.Millisecond)
		starved := rt.core.Ledger.Oldest(1, func(op *watchdog.Operation) bool { return op.Wait == watchdog.WaitBuffer })
		if link := rt.core.Ledger.View(2); link.Failure == "" || len(starved) != 1 {
			t.Errorf("%d copies wait for a buffer, on the link %+v", len(starved), link)
		}
		j.abandon()
	})
}
