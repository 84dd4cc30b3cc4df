package runtime

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

func TestATaskReturnsOnAnEvictedRankWhoseWorkerIsStuck(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-ll:cpu 1 -wd:warn 1 -wd:timeout 2 -wd:action error", adjust: victim(2)}, func(t *testing.T, j *job) {
		rt, release := j.ranks[2], make(chan none)
		never := rt.NewUserEvent("never")
		waiting := spawnFunc(bg, rt, 2, func(ctx context.Context, rt *Runtime) error { return rt.Wait(ctx, never.Event()) })
		time.Sleep(100 * time.Millisecond)
		spawnFunc(bg, rt, 2, func(context.Context, *Runtime) error { <-release; return nil })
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
