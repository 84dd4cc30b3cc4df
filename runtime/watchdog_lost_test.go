package runtime

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

const cannotTell = "cannot tell a dead process from a firewall"

func TestIdleJobOutlivesABurstOfResets(t *testing.T) {
	simulate(t, spec{ranks: 4}, func(t *testing.T, j *job) {
		time.Sleep(time.Second)
		j.firewall(0, true)
		time.Sleep(3 * time.Second)
		j.firewall(0, false)
		time.Sleep(2 * time.Minute)
		check(t, errors.Join(j.allToAll(8, false)...))
	})
}

func TestLongerTimeoutAllowsALongerBurstOfResets(t *testing.T) {
	simulate(t, spec{ranks: 4, args: "-wd:timeout 1h"}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Second)
		j.firewall(1, true)
		time.Sleep(4 * time.Minute)
		wantNoPhrase(t, j.stderr.String(), "sluice watchdog:")
		time.Sleep(70 * time.Second)
		wantPhrases(t, j.stderr.String(), "sluice watchdog: cause=peer-stalled culprit=1")
	})
}

func TestResetsAndRefusalsAreNoDeath(t *testing.T) {
	for _, burst := range []time.Duration{500 * time.Millisecond, 4 * time.Second, time.Hour} {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			defer j.abandon()
			check(t, errors.Join(j.allToAll(8, false)...))
			j.firewall(1, true)
			defer time.AfterFunc(burst, func() { j.firewall(1, false) }).Stop()
			rt, began := j.ranks[0], time.Now()
			err := rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)))
			if took := time.Since(began); took > min(burst, 6*time.Second)+time.Second {
				t.Errorf("the copy took %v", took)
			}
			if burst == time.Hour {
				wantPhrases(t, verdictOf(t, err, watchdog.PeerStalled).String(), "dial "+j.control[1].Addr()+": connection refused", cannotTell)
			} else {
				check(t, err)
			}
			time.Sleep(10 * time.Second)
			wantNoPhrase(t, j.stderr.String(), "peer-lost")
		})
	}
}

func TestDeathThatNothingProvesEndsTheJobAndSaysSo(t *testing.T) {
	simulate(t, spec{ranks: 3, adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Second)
		j.control[1].Cut()
		j.kill(1)
		time.Sleep(7 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-stalled culprit=1")
		wantPhrases(t, j.stderr.String(), "dial "+j.control[1].Addr()+": connection refused", cannotTell)
	})
}

func TestRefusalsBesideAnOpenConnectionGetTheWholeTimeout(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		time.Sleep(time.Second)
		j.control[1].DropPackets()
		j.control[1].Refuse(true)
		time.Sleep(50 * time.Second)
		j.control[1].Refuse(false)
		time.Sleep(time.Minute)
		check(t, errors.Join(j.close()...))
		wantPhrases(t, j.stderr.String(), "sluice: warning:", cannotTell, "sluice: cleared:")
		wantNoPhrase(t, j.stderr.String(), "sluice watchdog:")
	})
}

func TestRankThatDiesWithUnreadBytesIsProvedDead(t *testing.T) {
	simulate(t, spec{ranks: 3, adjust: victim(1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		time.Sleep(time.Second)
		j.hold(1, true)
		time.Sleep(20 * time.Second)
		j.kill(1)
		time.Sleep(2 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=1")
	})
}

func TestRankThatDiesAsSoonAsInitReturnsIsProvedDead(t *testing.T) {
	for lost := range 3 {
		simulate(t, spec{ranks: 3, adjust: victim(lost)}, func(t *testing.T, j *job) {
			defer j.abandon()
			j.kill(lost)
			time.Sleep(2 * time.Second)
			wantOneReport(t, j, fmt.Sprint("sluice watchdog: cause=peer-lost culprit=", lost))
		})
	}
}

// The reporter has no connection to most of the lost ranks, and some of them lose their neighbors too.
func TestEveryRankOfAHostThatDiesIsNamed(t *testing.T) {
	for want, lost := range map[string][]int{"4,5,6,7": {4, 5, 6, 7}, "2,3,4": {2, 3, 4}, "0,1,2,3": {0, 1, 2, 3}} {
		simulate(t, spec{ranks: 8, adjust: victim(lost...)}, func(t *testing.T, j *job) {
			defer j.abandon()
			time.Sleep(time.Minute)
			for _, rank := range lost {
				j.kill(rank)
			}
			time.Sleep(2 * time.Second)
			wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit="+want)
		})
	}
}

// A reportingLauncher reports that rank 1 has died, once killed is set.
type reportingLauncher struct {
	rendezvous.Launcher
	killed *atomic.Bool
}

func (l reportingLauncher) Fate(rank int) (string, bool) {
	if rank == 1 && l.killed.Load() {
		return "was killed by SIGKILL", true
	}
	return "", false
}

func TestLauncherProvesADeathThatClosesNoConnection(t *testing.T) {
	var killed atomic.Bool
	adjust := func(rank int, env *environment) {
		victim(1)(rank, env)
		if rank != 1 {
			env.job.Launcher = reportingLauncher{env.job.Launcher, &killed}
		}
	}
	simulate(t, spec{ranks: 3, adjust: adjust}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.Sleep(time.Minute)
		j.hold(1, true)
		killed.Store(true)
		time.Sleep(2 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=1")
		wantPhrases(t, j.stderr.String(), "its launcher says that it has ended", "was killed by SIGKILL")
	})
}

func TestRanksLostTogetherAreNamedTogether(t *testing.T) {
	simulate(t, spec{ranks: 3, adjust: victim(0, 1)}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt := j.ranks[2]
		for lost := range 2 {
			j.hold(lost, true)
			rt.Copy(bg, j.zeros(lost, 8), j.zeros(2, 8))
		}
		time.Sleep(time.Second)
		j.kill(0)
		j.kill(1)
		time.Sleep(5 * time.Second)
		wantOneReport(t, j, "sluice watchdog: cause=peer-lost culprit=0,1")
	})
}

func TestIdleJobDetectsAnyLostRank(t *testing.T) {
	for lost := range 5 {
		simulate(t, spec{ranks: 5, adjust: victim(lost)}, func(t *testing.T, j *job) {
			defer j.abandon()
			time.Sleep(time.Minute)
			j.kill(lost)
			time.Sleep(2 * time.Second)
			wantOneReport(t, j, fmt.Sprintf("sluice watchdog: cause=peer-lost culprit=%d", lost))
			time.Sleep(time.Second)
			if len(j.exits) != 4 {
				t.Errorf("%d of the 4 other ranks exited", len(j.exits))
			}
		})
	}
}

func TestThirdPartyCopyFailsWhenAnEndIsLost(t *testing.T) {
	for lost, name := range []string{"source", "destination"} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4, args: "-wd:action error", adjust: victim(lost)}, func(t *testing.T, j *job) {
				defer j.abandon()
				check(t, errors.Join(j.allToAll(8, false)...))
				rt, src, dst := j.ranks[2], j.filled(0, 1, 1<<20), j.zeros(1, 1<<20)
				j.data[1].Hold(true)
				ctx := trace.ContextWithSpanContext(bg, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{0xab}}))
				copied := rt.Copy(ctx, dst, src, Label("halo"))
				dependent := j.ranks[3].Merge(bg, copied)
				time.Sleep(time.Second)
				j.kill(lost)

				err := rt.Wait(bg, copied)
				wantPhrases(t, err.Error(), fmt.Sprintf(`"halo" (requested by rank 2), rank 0 host -> rank 1 host: peer-lost: rank %d`, lost))
				report := verdictOf(t, err, watchdog.PeerLost)
				wantCulprits(t, report, lost)
				wantPhrases(t, report.String(), `oldest stuck: copy 2:`, `"halo"`, "trace ab00")
				verdictOf(t, j.ranks[3].Wait(bg, dependent), watchdog.PeerLost)

				// A dead source's bytes are still in the destination's socket, which it must not read.
				check(t, rt.Wait(bg, MemorySafe(err)))
				j.store(dst, testenv.Noise(2, 1<<20))
				j.data[1].Hold(false)
				time.Sleep(time.Second)
				j.want(dst, testenv.Noise(2, 1<<20))

				// Operations that need the lost rank fail at once, and others still succeed.
				verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.PeerLost)
				verdictOf(t, rt.World().Barrier(bg), watchdog.PeerLost)
				check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(3, 8), j.zeros(1-lost, 8))))
				wantOneReport(t, j, fmt.Sprintf("cause=peer-lost culprit=%d", lost))
			})
		})
	}
}

func TestCloseIsPromptDespiteABriefRefusalAtAnyStep(t *testing.T) {
	for writes, cut := 0, true; cut; writes++ {
		t.Run(fmt.Sprint(writes), func(t *testing.T) {
			simulate(t, spec{ranks: 2, args: "-wd:timeout 5 -wd:action error"}, func(t *testing.T, j *job) {
				check(t, errors.Join(j.allToAll(8, false)...))
				time.Sleep(time.Second)
				cut = false
				j.network.AfterWrites(writes, func() {
					cut = true
					j.data[1].Refuse(true)
					j.data[1].Cut()
					time.AfterFunc(20*time.Millisecond, func() { j.data[1].Refuse(false) })
				})
				began := time.Now()
				err := errors.Join(j.close()...)
				if took := time.Since(began); took > time.Second || err != nil {
					t.Errorf("Close took %v, returned %.200v and printed:\n%.500s", took, err, j.stderr.String())
				}
			})
		})
	}
}

// A rank that knows the job to be quiet must not take the refusal for the exit of one that has yet to learn that.
func TestCloseOutlivesABriefFirewallAtAnyStep(t *testing.T) {
	for _, ranks := range []int{2, 5} {
		for writes, cut := 0, true; cut; writes++ {
			simulate(t, spec{ranks: ranks}, func(t *testing.T, j *job) {
				check(t, errors.Join(j.allToAll(8, false)...))
				time.Sleep(time.Second)
				cut = false
				j.network.AfterWrites(writes, func() {
					cut = true
					j.firewall(1, true)
					time.AfterFunc(2*time.Second, func() { j.firewall(1, false) })
				})
				began := time.Now()
				if err := errors.Join(j.close()...); err != nil || time.Since(began) > 8*time.Second {
					t.Errorf("%d ranks, after %d writes: Close took %v, and returned %v", ranks, writes, time.Since(began), err)
				}
				wantNoPhrase(t, j.stderr.String(), "sluice watchdog:")
			})
		}
	}
}
