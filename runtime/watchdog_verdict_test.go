package runtime

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestStalledRankWarnsAndThenFails(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		rt, src := j.ranks[0], j.filled(0, 1, 3<<20)
		begun, queued := j.zeros(1, 3<<20), j.zeros(1, 3<<20)
		j.hold(1, true)
		began := time.Now()
		first, second := rt.Copy(bg, begun, src), rt.Copy(bg, queued, src)
		time.Sleep(12 * time.Second)
		if printed := j.stderr.String(); !strings.HasPrefix(printed, "sluice: warning:") || !strings.Contains(printed, "rank 1 does not answer") {
			t.Errorf("want a warning, got:\n%s", printed)
		}

		err := rt.Wait(bg, first)
		wantCulprits(t, verdictOf(t, err, watchdog.PeerStalled), 1)
		if took := time.Since(began); took < time.Minute || took > 62*time.Second {
			t.Errorf("the verdict came after %v", took)
		}
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=1")
		if both := rt.Wait(bg, second, first); MemorySafe(both) != (Event{}) || rt.Stats().Pool.InUse != 0 {
			t.Errorf("copies streamed to a rank that is out of the job should hold nothing: %v", both)
		}

		j.hold(1, false)
		time.Sleep(time.Second)
		j.want(queued, make([]byte, 3<<20))
		j.want(span(begun, 1<<20, 3<<20), make([]byte, 2<<20))
	})
}

func TestPauseThatHealsIsNoVerdict(t *testing.T) {
	for args, pause := range map[string]time.Duration{"": 30 * time.Second, "-wd:action warn": 5 * time.Minute} {
		simulate(t, spec{ranks: 2, args: args, adjust: victim(1)}, func(t *testing.T, j *job) {
			rt, dst := j.ranks[0], j.zeros(1, 8)
			j.hold(1, true)
			copied := rt.Copy(bg, dst, j.filled(0, 1, 8))
			time.Sleep(pause)
			j.hold(1, false)
			check(t, rt.Wait(bg, copied))
			time.Sleep(time.Second)
			check(t, errors.Join(j.close()...))
			if printed := j.stderr.String(); strings.Count(printed, "\n") != 2 {
				t.Errorf("want a warning and its end:\n%s", printed)
			}
			wantPhrases(t, j.stderr.String(), "sluice: warning:", "sluice: cleared:")
		})
	}
}

type blockedWriter chan struct{}

func (w blockedWriter) Write([]byte) (int, error) {
	<-w
	return 0, os.ErrClosed
}

func TestVerdictAndExitComeThoughStderrIsBlocked(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		blocked := make(blockedWriter)
		defer close(blocked)
		j := newJob(t, spec{ranks: 3, nodes: 3, simBytes: 4096, args: "-gex:reclaim 0 -gex:obcount 1", adjust: func(_ int, env *environment) { env.stderr = blocked }})
		verdictOf(t, errors.Join(j.allToAll(8, false)...), watchdog.OBCount)
		j.close()
		time.Sleep(3 * time.Second)
		if len(j.exits) != 3 {
			t.Errorf("%d of 3 ranks exited", len(j.exits))
		}
	})
}

func TestFreezeHoldsTheRanksBeforeAnythingFails(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		stopped, resume := make(chan int, 2), make(chan struct{})
		j := newJob(t, spec{ranks: 2, nodes: 2, simBytes: 4096, args: "-wd:action freeze", adjust: func(rank int, env *environment) {
			env.stop = func() { stopped <- rank; <-resume }
		}})
		check(t, errors.Join(j.allToAll(8, false)...))
		j.breakLinkToRank0(1)
		copied := j.ranks[0].Copy(bg, j.zeros(1, 8), j.zeros(0, 8))
		if !pending(j.ranks[0], copied, time.Minute) || len(stopped) != 2 || len(j.exits) != 0 {
			t.Errorf("%d ranks stopped and %d exited", len(stopped), len(j.exits))
		}
		close(resume)
		verdictOf(t, j.ranks[0].Wait(bg, copied), watchdog.LinkFailed)
		j.close()
		first, second := <-j.exits, <-j.exits
		if first != 70 || second != 70 {
			t.Error("the ranks did not exit with 70 once continued")
		}
	})
}

// A goroutine that waits for a mutex stops the fake clock, so this test uses the real clock.
func TestARankWhoseLockStaysHeldIsNamedAndTheLinkIsNot(t *testing.T) {
	t.Parallel()
	j := newJob(t, spec{ranks: 2, nodes: 2, args: "-wd:warn 2 -wd:timeout 4 -wd:action error"})
	defer j.abandon()
	rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
	check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
	j.ranks[1].node.Lock()
	defer j.ranks[1].node.FlushAndUnlock()
	report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.LockHeld)
	wantCulprits(t, report, 1)
	wantPhrases(t, report.String(), "the lock that guards its operations stays held", "oldest stuck: copy 0:")
	if printed := j.stderr.String(); !strings.Contains(printed, "looks like lock-held") || strings.Contains(printed, "link-") {
		t.Errorf("the job printed:\n%s", printed)
	}
}
