package runtime

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestEveryKindOfCopyFailsWhenAnEndIsLost(t *testing.T) {
	eachCopyKind(t, streamedPlacements(allocated), func(t *testing.T, c copyKind, p placement) {
		for lost := range 2 {
			if lost == p.requester {
				continue
			}
			simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(lost)}, func(t *testing.T, j *job) {
				defer j.abandon()
				const n = 100_000
				check(t, errors.Join(j.allToAll(8, false)...))
				rt := j.ranks[p.requester]
				dst, src := j.ends(p, n)
				j.data[1].LimitReads(500)
				e := c.submit(rt, dst, src)
				time.Sleep(time.Second)
				j.kill(lost)
				err := rt.Wait(bg, e)
				verdictOf(t, err, watchdog.PeerLost)
				j.data[1].LimitReads(-1)
				check(t, rt.Wait(bg, MemorySafe(err)))
				j.store(dst, testenv.Noise(2, n))
				time.Sleep(time.Second)
				j.want(dst, testenv.Noise(2, n))
				verdictOf(t, rt.Wait(bg, c.submit(rt, dst, src)), watchdog.PeerLost)
			})
		}
	})
}

func TestGatherWhoseIndexNeverArrivesMovesNoByte(t *testing.T) {
	for _, ending := range []string{"cancel", "verdict"} {
		simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt, dst := j.ranks[0], j.zeros(2, 2)
			j.hold(1, true)
			gather := rt.Gather(bg, dst, j.filled(0, 1, 2), indexAt[int](j, location{1, allocated}, []int{1, 0}))
			time.Sleep(time.Second)
			if ending == "cancel" {
				check(t, rt.Wait(bg, rt.Cancel(gather)))
				wantError(t, rt.Wait(bg, gather), ErrCanceled)
			} else {
				wantCulprits(t, verdictOf(t, rt.Wait(bg, gather), watchdog.PeerStalled), 1)
			}
			j.hold(1, false)
			time.Sleep(time.Second)
			j.want(dst, make([]byte, 2))
		})
	}
}

func TestLostSourceIsNotSafeWhileItsBytesWaitForAGPU(t *testing.T) {
	t.Parallel()
	for _, c := range copyKinds[:2] {
		cuda := gputest.Library(t)
		j := newJob(t, spec{ranks: 3, nodes: 3, simBytes: 16 << 10, cuda: cuda, args: "-wd:action error", adjust: victim(0)})
		gpu, dsts, src := gputest.Attach(t, cuda), []dma.Region{j.onGPU(1, 1000), j.onGPU(1, 1000)}, j.filled(0, 1, 1000)
		j.drain(placement{"sim", location{0, allocated}, location{1, allocated}, 2})
		gpu.Pause()
		before := j.ranks[1].core.Ledger.View(0).Received
		events := []Event{c.submit(j.ranks[1], dsts[0], src), c.submit(j.ranks[2], dsts[1], src)}
		eventually(t, "the bytes arriving", func() bool { return j.ranks[1].core.Ledger.View(0).Received > before+2000 })
		j.kill(0)
		var safe []Event
		for i, e := range events {
			err := j.ranks[1+i].Wait(bg, e)
			verdictOf(t, err, watchdog.PeerLost)
			safe = append(safe, MemorySafe(err))
			if !pending(j.ranks[1+i], safe[i], 10*time.Millisecond) {
				t.Errorf("rank %d called the destination of a %s safe while the GPU could still write it", 1+i, c.name)
			}
		}
		gpu.Resume()
		check(t, j.ranks[1].Wait(bg, safe...))
		j.abandon()
	}
}

func TestCopiesEndAfterAVerdict(t *testing.T) {
	eachCopyKind(t, streamedPlacements(attached), func(t *testing.T, c copyKind, p placement) {
		// The fault lies between the two ends, or between the requester and the source.
		for _, pair := range [][2]int{{1, 0}, {0, 1}, {0, 2}} {
			rank, peer := pair[0], pair[1]
			for _, fault := range separations {
				if peer == 2 && p.requester != 2 || fault.cause == watchdog.PeerStalled && rank == p.requester {
					continue
				}
				fault.run(t, rank, func(t *testing.T, j *job) {
					const n = 40_000
					rt := j.ranks[p.requester]
					dst, src := j.ends(p, n)
					fault.inject(j, rank, peer)
					first, second := c.submit(rt, dst, src), c.submit(rt, dst, src)
					time.Sleep(time.Millisecond)
					canceled := rt.Cancel(second)
					err := rt.Wait(bg, first)
					verdictOf(t, err, fault.cause)
					check(t, endsSoon(t, rt, MemorySafe(err), canceled, rt.Cancel(first)))
					verdictOf(t, endsSoon(t, rt, c.submit(rt, dst, src)), fault.cause)
					for _, end := range []dma.Region{src, dst} {
						if owner := end.Memory().Rank(); owner != rank || fault.cause != watchdog.PeerStalled {
							check(t, j.ranks[owner].Detach(bg, end))
						}
					}
				})
			}
		}
	})
}

func TestFailedRequestsKeepNoCreditFromLaterOnes(t *testing.T) {
	for _, fault := range separations {
		fault.run(t, 2, func(t *testing.T, j *job) {
			rt, dst, src := j.ranks[0], j.zeros(2, 8), j.zeros(1, 8)
			burst := func(dst dma.Region) (events []Event) {
				for range 1500 {
					events = append(events, rt.Copy(bg, dst, src))
				}
				return events
			}
			fault.inject(j, 2, 1)
			verdictOf(t, rt.Wait(bg, burst(dst)...), fault.cause)
			verdictOf(t, endsSoon(t, rt, burst(dst)...), fault.cause)
			check(t, endsSoon(t, rt, burst(j.zeros(0, 8))...))
		})
	}
}

func linkVerdict(a, b int) *watchdog.Report {
	return &watchdog.Report{Cause: watchdog.LinkStalled, Culprits: []int{a, b}}
}

// A reply that arrives before its verdict waits for the verdict, so its credit returns before its copy ends.
func TestQueuedRequestsStartWhenOneEndsAfterItsCreditCame(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.ranks[1].core.ApplyVerdict(linkVerdict(1, 2), false)
		rt, dst, src := j.ranks[0], j.zeros(2, 8), j.zeros(1, 8)
		events := make([]Event, 2000)
		for i := range events {
			events[i] = rt.Copy(bg, dst, src)
		}
		time.Sleep(8 * time.Second)
		if failed := rt.Stats().Failed; failed != uint64(len(events)) {
			t.Errorf("%d of %d copies have ended", failed, len(events))
		}
	})
}

func TestDestinationIsSafeOnlyOnceItHasClosedItsEnd(t *testing.T) {
	for _, requester := range []int{0, 2} {
		simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
			defer j.abandon()
			check(t, errors.Join(j.allToAll(8, false)...))
			rt, dst, src := j.ranks[requester], j.zeros(1, 1000), must(Attach(j.ranks[0], testenv.Noise(1, 1000)))
			j.data[1].Hold(true)
			copied := rt.Copy(bg, dst, src)
			time.Sleep(time.Second)
			j.ranks[0].core.ApplyVerdict(linkVerdict(0, 1), false)
			j.ranks[2].core.ApplyVerdict(linkVerdict(0, 1), false)
			safe := MemorySafe(rt.Wait(bg, copied))
			check(t, j.ranks[0].Detach(bg, src))
			if !pending(rt, safe, 5*time.Second) {
				t.Error("the destination was called safe with the bytes in a socket that it still reads")
			}
			j.ranks[1].core.ApplyVerdict(linkVerdict(0, 1), false)
			check(t, endsSoon(t, rt, safe))
			j.data[1].Hold(false)
			time.Sleep(time.Second)
			j.want(dst, make([]byte, 1000))
		})
	}
}

func TestMappedMemoryWaitsForAStoppedSourceToWakeOrDie(t *testing.T) {
	for _, requester := range []int{1, 2} {
		for _, dies := range []bool{false, true} {
			simulate(t, spec{ranks: 3, nodes: 1, args: "-wd:action error -wd:timeout 2", adjust: victim(0)}, func(t *testing.T, j *job) {
				defer j.abandon()
				p := placement{"mapped", location{0, attached}, location{1, allocated}, requester}
				rt := j.ranks[requester]
				dst, src := j.ends(p, 1000)
				j.drain(p)
				j.hold(0, true)
				err := rt.Wait(bg, rt.Copy(bg, dst, src))
				verdictOf(t, err, watchdog.PeerStalled)
				if !pending(rt, MemorySafe(err), time.Minute) {
					t.Error("memory was called safe while a stopped rank could still write it")
				}
				if dies {
					j.kill(0)
				} else {
					j.hold(0, false)
				}
				check(t, endsSoon(t, rt, MemorySafe(err)))
			})
		}
	}
}

func TestSharedGPUMemoryIsReleasedAcrossACutLink(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJobOf(t, spec{ranks: 3, nodes: 1, simBytes: 16 << 10, args: "-wd:action error"})
	rt, src, dst := j.ranks[0], j.onGPU(0, dedicatedBytes), j.onGPU(1, dedicatedBytes)
	j.copiesBy("gpu-ipc", dst, src)
	gpus[1].Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "work on the GPU's stream", func() bool { return gpus[1].Counts().Queued > 0 })
	j.breakLinkToRank0(1)
	err := rt.Wait(bg, copied)
	verdictOf(t, err, watchdog.LinkFailed)
	if !pending(rt, MemorySafe(err), time.Second) {
		t.Error("the source was called safe while another rank's GPU could still read it")
	}
	gpus[1].Resume()
	check(t, rt.Wait(bg, MemorySafe(err)))
	before := gpus[0].Counts().Live
	check(t, rt.Free(src))
	eventually(t, "the driver getting the memory back", func() bool { return gpus[0].Counts().Live != before })
	j.close()
}

func TestPiecesCountAsOneCopy(t *testing.T) {
	eachCopyKind(t, streamedPlacements(allocated), func(t *testing.T, c copyKind, p placement) {
		simulate(t, spec{ranks: 3, args: "-wd:action error -wd:timeout 2 -level dma=info"}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt := j.ranks[p.requester]
			dst, src := j.ends(p, 100_000)
			check(t, rt.Wait(bg, c.submit(rt, dst, src)))
			for rank, other := range j.ranks {
				if past := other.core.Ledger.Past(false, 0); len(past) > 1 || rank == p.requester && len(past) == 0 {
					t.Errorf("rank %d remembers %d copies", rank, len(past))
				}
			}
			j.data[1].Ignore(0)
			stuck := c.submit(rt, dst, src)
			time.Sleep(time.Second)
			// The copy is unfinished on its requester and on its source.
			waitsOn := map[int]int{p.requester: 1, 0: 1}
			for rank, other := range j.ranks {
				if got := other.core.Ledger.Snapshot().Unfinished; got != waitsOn[rank] {
					t.Errorf("rank %d has %d operations unfinished", rank, got)
				}
			}
			report := verdictOf(t, rt.Wait(bg, stuck), watchdog.LinkStalled)
			backlog := 0
			for _, b := range report.Backlog {
				backlog += b.Count
			}
			if report.Started != 2 || report.Completed != 1 || backlog != len(waitsOn) || len(report.Stuck) != 1 {
				t.Errorf("the report counts pieces:\n%v", report)
			}
			stats := rt.Stats()
			if got := fmt.Sprint(stats.Started, stats.Completed, stats.Failed); got != "2 1 1" {
				t.Errorf("the copies started, completed and failed are %s", got)
			}
			time.Sleep(time.Second)
			if printed := j.stderr.String(); strings.Count(printed, "dma request") != 4 {
				t.Errorf("want a start and an end for each of two copies:\n%s", printed)
			}
		})
	})
}
