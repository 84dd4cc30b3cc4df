package runtime

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

// endsSoon returns the first failure of some events, which must fire within two seconds.
func endsSoon(t *testing.T, rt *Runtime, events ...Event) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(bg, 2*time.Second)
	defer cancel()
	err := rt.Wait(ctx, events...)
	if errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("rank %d still waits: %v", rt.Rank(), err)
	}
	return err
}

// A parting is a fault that parts a rank from a peer.
type parting struct {
	cause  watchdog.Cause
	strike func(j *job, rank, peer int)
}

var partings = []parting{
	{watchdog.LinkStalled, func(j *job, rank, peer int) { j.data[rank].Ignore(peer) }},
	{watchdog.LinkFailed, func(j *job, rank, peer int) { j.data[rank].Sever(peer) }},
	{watchdog.PeerStalled, func(j *job, rank, _ int) { j.hold(rank, true) }},
}

// part runs a test on three connected ranks. Its fault strikes one of them.
func (p parting) part(t *testing.T, rank int, test func(t *testing.T, j *job)) {
	t.Helper()
	s := spec{ranks: 3, args: "-wd:action error -wd:timeout 2"}
	if p.cause == watchdog.PeerStalled {
		s.adjust = victim(rank)
	}
	simulate(t, s, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		test(t, j)
		time.Sleep(10 * time.Second)
		wantOneReport(t, j, "")
	})
}

func TestCopiesEndAfterAVerdict(t *testing.T) {
	eachChore(t, streamedRoutes(attached), func(t *testing.T, c chore, r route) {
		// The fault lies between the two ends, or between the requester and the source.
		for _, pair := range [][2]int{{1, 0}, {0, 1}, {0, 2}} {
			rank, peer := pair[0], pair[1]
			for _, p := range partings {
				if peer == 2 && r.requester != 2 || p.cause == watchdog.PeerStalled && rank == r.requester {
					continue
				}
				p.part(t, rank, func(t *testing.T, j *job) {
					const n = 40_000
					rt := j.ranks[r.requester]
					dst, src := j.ends(r, n)
					p.strike(j, rank, peer)
					first, second := c.submit(rt, dst, src), c.submit(rt, dst, src)
					time.Sleep(time.Millisecond)
					canceled := rt.Cancel(second)
					err := rt.Wait(bg, first)
					verdictOf(t, err, p.cause)
					check(t, endsSoon(t, rt, MemorySafe(err), canceled, rt.Cancel(first)))
					verdictOf(t, endsSoon(t, rt, c.submit(rt, dst, src)), p.cause)
					for _, end := range []dma.Region{src, dst} {
						if owner := end.Memory().Rank(); owner != rank || p.cause != watchdog.PeerStalled {
							check(t, j.ranks[owner].Detach(bg, end))
						}
					}
				})
			}
		}
	})
}

func TestFailedRequestsKeepNoCreditFromLaterOnes(t *testing.T) {
	for _, p := range partings {
		p.part(t, 2, func(t *testing.T, j *job) {
			rt, dst, src := j.ranks[0], j.zeros(2, 8), j.zeros(1, 8)
			burst := func(dst dma.Region) (events []Event) {
				for range 1500 {
					events = append(events, rt.Copy(bg, dst, src))
				}
				return events
			}
			p.strike(j, 2, 1)
			verdictOf(t, rt.Wait(bg, burst(dst)...), p.cause)
			verdictOf(t, endsSoon(t, rt, burst(dst)...), p.cause)
			check(t, endsSoon(t, rt, burst(j.zeros(0, 8))...))
		})
	}
}

func linkVerdict(a, b int) *watchdog.Report {
	return &watchdog.Report{Cause: watchdog.LinkStalled, Culprits: []int{a, b}}
}

// An answer that has overtaken its verdict waits for it, so its credit is dealt with first.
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
			rt, dst, src := j.ranks[requester], j.zeros(1, 1000), must(Attach(j.ranks[0], noise(1, 1000)))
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
				r := route{"mapped", site{0, attached}, site{1, allocated}, requester}
				rt := j.ranks[requester]
				dst, src := j.ends(r, 1000)
				j.drain(r)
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

func TestTasksEndAfterAVerdict(t *testing.T) {
	for _, p := range partings {
		for _, pair := range [][2]int{{1, 0}, {0, 1}} {
			if p.cause == watchdog.PeerStalled && pair[0] == 0 {
				continue
			}
			p.part(t, pair[0], func(t *testing.T, j *job) {
				rt := j.ranks[0]
				spawn := func() (events []Event) {
					// The later ones have no credit.
					for range 5 {
						events = append(events, zerosTask.Spawn(bg, rt, 1, 1<<20).Event(), emptyTask.Spawn(bg, rt, 1, none{}).Event(),
							simErrandTask.Spawn(bg, rt, 1, simErrand{Payload: simNoise}).Event())
					}
					return events
				}
				p.strike(j, pair[0], pair[1])
				events := spawn()
				err := rt.Wait(bg, events...)
				verdictOf(t, err, p.cause)
				check(t, endsSoon(t, rt, MemorySafe(err), rt.Cancel(events...)))
				verdictOf(t, endsSoon(t, rt, spawn()...), p.cause)
			})
		}
	}
}

func TestTaskAcrossACutLinkIsSafeOnlyOnceItHasReturned(t *testing.T) {
	partings[1].part(t, 1, func(t *testing.T, j *job) {
		rt, release := j.ranks[0], make(chan none)
		running := spawnFunc(bg, rt, 1, func(context.Context, *Runtime) error { <-release; return nil })
		time.Sleep(time.Second)
		j.data[1].Sever(0)
		safe := MemorySafe(rt.Wait(bg, running))
		if !pending(rt, safe, time.Minute) {
			t.Error("a task that was running was said to have returned")
		}
		close(release)
		check(t, endsSoon(t, rt, safe))
	})
}

func TestEventThatOnlyAPartedRankWaitedForIsNoStall(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error -wd:idle 5"}, func(t *testing.T, j *job) {
		event := j.ranks[1].NewUserEvent("request").Event()
		defer time.AfterFunc(time.Second, func() { j.data[1].Sever(0) }).Stop()
		verdictOf(t, j.ranks[0].Wait(bg, event), watchdog.LinkFailed)
		verdictOf(t, endsSoon(t, j.ranks[0], j.ranks[0].Cancel(event)), watchdog.LinkFailed)
		time.Sleep(time.Minute)
		j.close()
		wantOneReport(t, j, "sluice watchdog: cause=link-failed culprit=0,1")
	})
}

func TestEventWhoseWaitWasCanceledIsNoStall(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:idle 5"}, func(t *testing.T, j *job) {
		rt, u := j.ranks[0], j.ranks[1].NewUserEvent("request")
		waiters := []Event{rt.Merge(bg, u.Event()), awaitTask.Spawn(bg, rt, 0, u.Event()).Event()}
		time.Sleep(time.Second)
		check(t, rt.Wait(bg, rt.Cancel(waiters...)))
		time.Sleep(time.Minute)
		again := rt.Merge(bg, u.Event())
		j.ranks[1].Trigger(bg, u)
		check(t, rt.Wait(bg, again))
	})
}

func TestEndlessTaskKeepsNoOtherFromReturningAfterItsVerdict(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-wd:action error -wd:idle 5 -ll:cpu 1"}, func(t *testing.T, j *job) {
		rt, release := j.ranks[0], make(chan none)
		defer j.abandon()
		defer close(release)
		parent := spawnFunc(bg, rt, 0, func(ctx context.Context, rt *Runtime) error {
			endless := spawnFunc(ctx, rt, 0, func(context.Context, *Runtime) error { <-release; return nil })
			return rt.Wait(ctx, endless)
		})
		err := rt.Wait(bg, parent)
		verdictOf(t, err, watchdog.AppStalled)
		check(t, endsSoon(t, rt, MemorySafe(err)))
	})
}

func TestEndlessTaskOfALostRankIsBlamedForTheWorkerThatItKeeps(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error -wd:idle 5 -ll:cpu 1", adjust: victim(2)}, func(t *testing.T, j *job) {
		rt, release := j.ranks[0], make(chan none)
		defer j.abandon()
		defer close(release)
		spawnFunc(bg, j.ranks[2], 1, func(context.Context, *Runtime) error { <-release; return nil })
		time.Sleep(time.Second)
		j.kill(2)
		wantCulprits(t, verdictOf(t, rt.Wait(bg, spawnFunc(bg, rt, 1, nothing)), watchdog.AppStalled), 1)
	})
}

func TestCanceledWaitForAnotherRanksEventSaysWhatItWas(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:idle 5"}, func(t *testing.T, j *job) {
		ctx, cancel := context.WithCancel(bg)
		defer time.AfterFunc(time.Second, cancel).Stop()
		wantError(t, j.ranks[0].Wait(ctx, j.ranks[1].NewUserEvent("request").Event()), context.Canceled, "while waiting for event 1:")
		time.Sleep(time.Minute)
	})
}

func TestSharedGPUMemoryIsReleasedAcrossACutLink(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJobOf(t, spec{ranks: 3, nodes: 1, simBytes: 16 << 10, args: "-wd:action error"})
	rt, src, dst := j.ranks[0], j.onGPU(0, aloneBytes), j.onGPU(1, aloneBytes)
	j.copiesBy("gpu-ipc", dst, src)
	gpus[1].Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "work on the GPU's stream", func() bool { return gpus[1].Counts().Queued > 0 })
	j.data[1].Sever(0)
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

// A slowEndpoint holds up Close between its wait for the tasks and its wait for the GPUs, as
// a slow disk or collector does.
type slowEndpoint struct{ transport.Endpoint }

func (e slowEndpoint) Close() error {
	time.Sleep(closeStepTimeout)
	return e.Endpoint.Close()
}

func TestSlowStepOfCloseLeavesAGPUItsTime(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJobOf(t, spec{ranks: 1, simBytes: 4096, adjust: func(_ int, env *environment) {
		listen := env.listen
		env.listen = func(config networks.Config) (networks.Listeners, error) {
			l, err := listen(config)
			l.Watchdog = slowEndpoint{l.Watchdog}
			return l, err
		}
	}})
	j.store(j.onGPU(0, 100), noise(1, 100))
	j.closesWith(gpus)
}

func TestPiecesCountAsOneCopy(t *testing.T) {
	eachChore(t, streamedRoutes(allocated), func(t *testing.T, c chore, r route) {
		simulate(t, spec{ranks: 3, args: "-wd:action error -wd:timeout 2 -level dma=info"}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt := j.ranks[r.requester]
			dst, src := j.ends(r, 100_000)
			check(t, rt.Wait(bg, c.submit(rt, dst, src)))
			for rank, other := range j.ranks {
				if past := other.core.Ledger.Past(false, 0); len(past) > 1 || rank == r.requester && len(past) == 0 {
					t.Errorf("rank %d remembers %d copies", rank, len(past))
				}
			}
			j.data[1].Ignore(0)
			stuck := c.submit(rt, dst, src)
			time.Sleep(time.Second)
			// It waits on its requester and on its source.
			waitsOn := map[int]int{r.requester: 1, 0: 1}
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
			if said := j.stderr.String(); strings.Count(said, "dma request") != 4 {
				t.Errorf("want a start and an end for each of two copies:\n%s", said)
			}
		})
	})
}
