package runtime

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// A separation is a fault that keeps a rank from reaching a peer.
type separation struct {
	cause  watchdog.Cause
	inject func(j *job, rank, peer int)
}

var separations = []separation{
	{watchdog.LinkStalled, func(j *job, rank, peer int) { j.data[rank].Ignore(peer) }},
	{watchdog.LinkFailed, func(j *job, rank, peer int) { j.data[rank].Sever(peer) }},
	{watchdog.PeerStalled, func(j *job, rank, _ int) { j.hold(rank, true) }},
}

// run runs a test on three connected ranks, and checks that the job prints one report. The test injects the fault at
// the given rank.
func (fault separation) run(t *testing.T, rank int, test func(t *testing.T, j *job)) {
	t.Helper()
	s := spec{ranks: 3, args: "-wd:action error -wd:timeout 2"}
	if fault.cause == watchdog.PeerStalled {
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

func TestTasksEndAfterAVerdict(t *testing.T) {
	for _, fault := range separations {
		for _, pair := range [][2]int{{1, 0}, {0, 1}} {
			if fault.cause == watchdog.PeerStalled && pair[0] == 0 {
				continue
			}
			fault.run(t, pair[0], func(t *testing.T, j *job) {
				rt := j.ranks[0]
				spawn := func() (events []Event) {
					// The later tasks have no credit.
					for range 5 {
						events = append(events, zerosTask.Spawn(bg, rt, 1, 1<<20).Event(), emptyTask.Spawn(bg, rt, 1, none{}).Event(),
							nestedTask.Spawn(bg, rt, 1, nestedCall{Payload: simNoise}).Event())
					}
					return events
				}
				fault.inject(j, pair[0], pair[1])
				events := spawn()
				err := rt.Wait(bg, events...)
				verdictOf(t, err, fault.cause)
				check(t, endsSoon(t, rt, MemorySafe(err), rt.Cancel(events...)))
				verdictOf(t, endsSoon(t, rt, spawn()...), fault.cause)
			})
		}
	}
}

func TestTaskAcrossACutLinkIsSafeOnlyOnceItHasReturned(t *testing.T) {
	separations[1].run(t, 1, func(t *testing.T, j *job) {
		rt, release := j.ranks[0], make(chan none)
		running := spawnFunc(bg, rt, 1, blockOn(release))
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

func TestEventAwaitedOnlyAcrossAFailedLinkIsNoStall(t *testing.T) {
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

func TestEndlessTaskKeepsNoOtherFromReturningAfterItsVerdict(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-wd:action error -wd:idle 5 -ll:cpu 1"}, func(t *testing.T, j *job) {
		rt, release := j.ranks[0], make(chan none)
		defer j.abandon()
		defer close(release)
		parent := spawnFunc(bg, rt, 0, func(ctx context.Context, rt *Runtime) error {
			endless := spawnFunc(ctx, rt, 0, blockOn(release))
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
		spawnFunc(bg, j.ranks[2], 1, blockOn(release))
		time.Sleep(time.Second)
		j.kill(2)
		wantCulprits(t, verdictOf(t, rt.Wait(bg, spawnFunc(bg, rt, 1, nothing)), watchdog.AppStalled), 1)
	})
}

func TestATaskReturnsOnAnEvictedRankWhoseWorkerIsStuck(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-ll:cpu 1 -wd:warn 1 -wd:timeout 2 -wd:action error", adjust: victim(2)}, func(t *testing.T, j *job) {
		rt, release := j.ranks[2], make(chan none)
		never := rt.NewUserEvent("never")
		waiting := spawnFunc(bg, rt, 2, func(ctx context.Context, rt *Runtime) error { return rt.Wait(ctx, never.Event()) })
		time.Sleep(100 * time.Millisecond)
		spawnFunc(bg, rt, 2, blockOn(release))
		j.hold(2, true)
		verdictOf(t, j.ranks[0].Wait(bg, emptyTask.Spawn(bg, j.ranks[0], 2, none{}).Event()), watchdog.PeerStalled)
		j.hold(2, false)
		if pending(rt, MemorySafe(rt.Wait(bg, waiting)), time.Minute) {
			t.Error("a task whose wait has failed cannot return while another keeps the only worker")
		}
		close(release)
		j.abandon()
	})
}

func TestServiceOutlivesAnyLostRank(t *testing.T) {
	shareCores(t)
	for lost := range 4 {
		testenv.Bubble(t, func(t *testing.T) {
			reports := make(chan *watchdog.Report, 8)
			j := newJob(t, spec{
				ranks: 4, nodes: 4, simBytes: 4096, args: "-wd:action error -wd:idle 20", adjust: victim(lost),
				options: []Option{OnReport(func(r *watchdog.Report) { reports <- r })},
			})
			defer j.abandon()
			var others []int
			for rank := range 4 {
				if rank != lost {
					others = append(others, rank)
				}
			}
			doomed := awaitTask.Spawn(bg, j.ranks[others[0]], lost, j.ranks[lost].NewUserEvent("").Event()).Event()
			time.Sleep(time.Second)
			j.kill(lost)
			for range others {
				wantCulprits(t, <-reports, lost)
			}
			verdictOf(t, j.ranks[others[0]].Wait(bg, doomed), watchdog.PeerLost)
			time.Sleep(time.Minute)
			check(t, errors.Join(j.each(func(rank int) error {
				rt := j.ranks[rank]
				if rank == lost {
					return nil
				}
				verdictOf(t, rt.World().Barrier(bg), watchdog.PeerLost)
				sum, err := AllReduce(bg, must(rt.Group("left", others...)), rank, Sum)
				if sum != 6-lost {
					t.Errorf("the ranks that are left add up to %d", sum)
				}
				err = errors.Join(err, rt.Wait(bg, emptyTask.Spawn(bg, rt, others[0], none{}).Event(), rt.Copy(bg, j.zeros(others[1], 8), j.zeros(others[2], 8))))
				verdictOf(t, rt.Close(), watchdog.PeerLost)
				return err
			})...))
			if len(reports) > 0 {
				t.Errorf("there was another verdict:\n%v", <-reports)
			}
		})
	}
}

func TestAnEventFailsWithTheRankThatSubmittedItsTrigger(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, doomed := j.ranks[0], j.ranks[1]
		orphan, withdrawn, kernel := rt.NewUserEvent("orphan"), rt.NewUserEvent("withdrawn"), doomed.NewUserEvent("kernel")
		doomed.Trigger(bg, orphan, After(kernel.Event()))
		doomed.Cancel(doomed.Trigger(bg, withdrawn, After(kernel.Event())))
		time.Sleep(time.Second)
		j.kill(1)
		wantCulprits(t, verdictOf(t, j.ranks[2].Wait(bg, orphan.Event()), watchdog.PeerLost), 1)
		check(t, rt.Wait(bg, j.ranks[2].Trigger(bg, withdrawn), withdrawn.Event()))
	})
}
