package runtime

import (
	"context"
	"errors"
	"flag"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

var (
	bounced      atomic.Int64
	bounceTask   *Task[[]byte, none]
	multiplyTask *Task[bool, none]
	recurseTask  *Task[int, none]
)

func init() {
	bounceTask = Register("bounce", func(ctx context.Context, load []byte) (none, error) {
		bounced.Add(1)
		if load[0]&1 == 0 {
			return none{}, nil
		}
		rt := FromContext(ctx)
		load[0]--
		back := bounceTask.Spawn(ctx, rt, 1-rt.Rank(), load)
		if load[0] == 2 {
			return back.Wait(ctx)
		}
		return none{}, nil
	})
	multiplyTask = Register("breed", func(ctx context.Context, waits bool) (none, error) {
		rt := FromContext(ctx)
		a, b := multiplyTask.Spawn(ctx, rt, rt.Rank(), waits), multiplyTask.Spawn(ctx, rt, (rt.Rank()+1)%rt.Size(), waits)
		if waits {
			return none{}, rt.Wait(ctx, a.Event(), b.Event())
		}
		return none{}, nil
	})
	recurseTask = Register("dive", func(ctx context.Context, depth int) (none, error) {
		if rt := FromContext(ctx); depth > 0 {
			return recurseTask.Spawn(ctx, rt, rt.Rank(), depth-1).Wait(ctx)
		}
		return none{}, nil
	})
}

func TestRanksThatFloodEachOtherWithTasksFinish(t *testing.T) {
	shareCores(t)
	// A first byte of 1 makes the task spawn another on the sending rank. With 3, it also waits for that task.
	for _, first := range []byte{1, 3} {
		onEveryNetwork(t, spec{ranks: 2, args: "-gex:obcount 1 -gex:obsize 4k -ll:cpu 1 -ll:inflight 256"}, func(t *testing.T, j *job) {
			const each = 3000
			bounced.Store(0)
			j.all(func(rt *Runtime) error {
				for i := range each {
					load := make([]byte, 1+i%3*3000)
					load[0] = first
					bounceTask.Spawn(bg, rt, 1-rt.Rank(), load)
				}
				return rt.Close()
			})
			if bounced.Load() != 4*each {
				t.Errorf("%d of %d tasks ran", bounced.Load(), 4*each)
			}
		})
	}
}

func TestTasksThatMultiplyWithoutEndGetTheLimitsError(t *testing.T) {
	for _, waits := range []bool{true, false} {
		for _, ranks := range []int{1, 2} {
			j := newJob(t, spec{ranks: ranks, args: "-ll:inflight 512"})
			_, err := multiplyTask.Spawn(bg, j.ranks[0], 0, waits).Wait(bg)
			if waits {
				// Unrelated work still succeeds.
				check(t, j.ranks[0].Wait(bg, fibTask.Spawn(bg, j.ranks[0], ranks-1, 10).Event()))
			}
			wantError(t, errors.Join(append(j.close(), err)...), ErrLimit, "-ll:inflight 512")
		}
	}
}

func TestDeepRecursionFitsTheLimitAndItsReserve(t *testing.T) {
	rt := newJob(t, spec{ranks: 1, args: "-ll:inflight 64 -ll:cpu 1"}).ranks[0]
	check(t, rt.Wait(bg, recurseTask.Spawn(bg, rt, 0, 1000).Event()))
	err := rt.Wait(bg, recurseTask.Spawn(bg, rt, 0, 2000).Event())
	wantError(t, err, ErrLimit, "raise -ll:inflight")
	if len(err.Error()) > 4096 {
		t.Errorf("the error has grown to %d B on its way up", len(err.Error()))
	}
}

func TestLimitFullOfUntriggeredWorkIsAnError(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 8"}, func(t *testing.T, j *job) {
		rt, gate := j.ranks[0], j.ranks[0].NewUserEvent("gate")
		var events []Event
		for range 8 {
			events = append(events, emptyTask.Spawn(bg, rt, 0, none{}, After(gate.Event())).Event())
		}
		wantError(t, rt.Wait(bg, emptyTask.Spawn(bg, rt, 0, none{}).Event()), ErrLimit, "-ll:inflight 8", "user events", `after user event 0:1 "gate"`)

		// A trigger does not count against the limit. This one makes room for the submit that is waiting.
		time.AfterFunc(300*time.Millisecond, func() { rt.Trigger(bg, gate) })
		check(t, rt.Wait(bg, append(events, emptyTask.Spawn(bg, rt, 1, none{}).Event())...))
	})
}

func TestALoopOfSubmitsPastUntriggeredWorkEndsSoon(t *testing.T) {
	simulate(t, spec{ranks: 1, args: "-ll:inflight 8"}, func(t *testing.T, j *job) {
		rt, gate := j.ranks[0], j.ranks[0].NewUserEvent("gate")
		began, events := time.Now(), make([]Event, 1000)
		for i := range events {
			events[i] = emptyTask.Spawn(bg, rt, 0, none{}, After(gate.Event())).Event()
		}
		if took := time.Since(began); took > 7*time.Second {
			t.Errorf("the refusals took %v of simulated time", took)
		}
		for _, refused := range events[8:] {
			wantError(t, rt.Wait(bg, refused), ErrLimit, "user events")
		}
		rt.Trigger(bg, gate)
		check(t, rt.Wait(bg, append(events[:8], emptyTask.Spawn(bg, rt, 0, none{}).Event())...))
	})
}

var submits = flag.Int("submits", 1_000_000, "how many operations TestSubmittingWithoutWaitingStaysInBoundedMemory submits")

func TestSubmittingWithoutWaitingStaysInBoundedMemory(t *testing.T) {
	total := *submits / 80 * 80
	if testenv.Race {
		total /= 10
	}
	j := newJob(t, spec{ranks: 2, nodes: 2})
	rt, src, dst := j.ranks[0], j.filled(0, 1, 8), j.zeros(1, 8)
	before, most := liveBytes(), uint64(0)
	var last Event
	for i := range total {
		switch i % 8 {
		case 0:
			last = emptyTask.Spawn(bg, rt, i/8%2, none{}).Event()
		case 1:
			rt.Copy(bg, dst, src, After(last))
		default:
			rt.Copy(bg, dst, src)
		}
		if i%(total/10) == total/20 {
			most = max(most, liveBytes())
		}
	}
	check(t, errors.Join(j.close()...))
	if done := rt.Stats().Completed; done != uint64(total/8*7) || most > before+48<<20 {
		t.Errorf("%d copies completed, and the live heap went from %d to %d B", done, before, most)
	}
}
