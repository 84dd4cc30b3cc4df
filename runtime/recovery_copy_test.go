package runtime

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/watchdog"
)

func TestEveryChoreNoticesALostEnd(t *testing.T) {
	eachChore(t, streamedRoutes(allocated), func(t *testing.T, c chore, r route) {
		for lost := range 2 {
			if lost == r.requester {
				continue
			}
			simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(lost)}, func(t *testing.T, j *job) {
				defer j.abandon()
				const n = 100_000
				check(t, errors.Join(j.allToAll(8, false)...))
				rt := j.ranks[r.requester]
				dst, src := j.ends(r, n)
				j.data[1].Ration(500)
				e := c.submit(rt, dst, src)
				time.Sleep(time.Second)
				j.kill(lost)
				err := rt.Wait(bg, e)
				verdictOf(t, err, watchdog.PeerLost)
				j.data[1].Ration(-1)
				check(t, rt.Wait(bg, MemorySafe(err)))
				j.store(dst, noise(2, n))
				time.Sleep(time.Second)
				j.want(dst, noise(2, n))
				verdictOf(t, rt.Wait(bg, c.submit(rt, dst, src)), watchdog.PeerLost)
			})
		}
	})
}

func TestGatherWhoseIndexNeverComes(t *testing.T) {
	for _, ending := range []string{"cancel", "verdict"} {
		simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt, dst := j.ranks[0], j.zeros(2, 2)
			j.hold(1, true)
			gather := rt.Gather(bg, dst, j.filled(0, 1, 2), indexAt[int](j, site{1, allocated}, []int{1, 0}))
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
	for _, c := range chores[:2] {
		cuda := gputest.Library(t)
		j := newJob(t, spec{ranks: 3, nodes: 3, simBytes: 16 << 10, cuda: cuda, args: "-wd:action error", adjust: victim(0)})
		gpu, dsts, src := gputest.Attach(t, cuda), []dma.Region{j.onGPU(1, 1000), j.onGPU(1, 1000)}, j.filled(0, 1, 1000)
		j.drain(route{"sim", site{0, allocated}, site{1, allocated}, 2})
		gpu.Pause()
		before := j.ranks[1].core.Ledger.View(0).Received
		events := []Event{c.submit(j.ranks[1], dsts[0], src), c.submit(j.ranks[2], dsts[1], src)}
		eventually(t, "the bytes arriving", func() bool { return j.ranks[1].core.Ledger.View(0).Received > before+2000 })
		j.kill(0)
		var safe []Event
		for i, e := range events {
			err := j.ranks[1+i].Wait(bg, e)
			verdictOf(t, err, watchdog.PeerLost)
			if safe = append(safe, MemorySafe(err)); !pending(j.ranks[1+i], safe[i], 10*time.Millisecond) {
				t.Errorf("rank %d called the destination of a %s safe while the GPU could still write it", 1+i, c.name)
			}
		}
		gpu.Resume()
		check(t, j.ranks[1].Wait(bg, safe...))
		j.abandon()
	}
}

func TestCloseOutlastsWhatAStoppedGPULeftUndone(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:timeout 200ms -wd:action error")
	rt := j.ranks[0]
	dst, src := j.ends(route{src: site{0, allocated}, dst: site{0, onDevice}}, 1000)
	gpus[0].Pause()
	var events []Event
	for _, c := range slices.Concat(chores[1:], chores) {
		events = append(events, c.submit(rt, dst, src))
	}
	for _, e := range append(events, Fill(bg, rt, dst, uint8(1))) {
		verdictOf(t, rt.Wait(bg, e), watchdog.GPUStalled)
	}
	// The first reduction is then halfway, and its GPU takes no more work.
	defer time.AfterFunc(100*time.Millisecond, gpus[0].Resume).Stop()
	j.close()
	if work := &rt.core.Ledger.GPU; work.Finished.Load() != work.Given.Load() {
		t.Error("Close unmapped the rank's memory while a reduction still had a step to take")
	}
}

func TestCloseFinishesChoresThatNobodyWaitsFor(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3})
	src, memories := j.filled(0, 1, 100_000), make([][]byte, len(chores))
	for i, c := range chores {
		memories[i] = make([]byte, 100_000)
		c.submit(j.ranks[2], must(Attach(j.ranks[1], memories[i])), src)
	}
	check(t, errors.Join(j.close()...))
	for i, c := range chores {
		if !bytes.Equal(memories[i], noise(1, 100_000)) {
			t.Errorf("the %s was not finished", c.name)
		}
	}
}
