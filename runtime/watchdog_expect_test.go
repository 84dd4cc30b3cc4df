package runtime

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/watchdog"
)

// spinning makes every rank seem to use a whole core, as one that waits in NCCL does.
func spinning(_ int, env *environment) {
	began := time.Now()
	env.processorTime = func() time.Duration { return time.Since(began) }
}

func wantSilence(t *testing.T, j *job) {
	t.Helper()
	if printed := j.stderr.String(); printed != "" {
		t.Errorf("the watchdog printed:\n%s", printed)
	}
}

func TestOnlyAnExpectedCollectiveWarnsWhileRanksSpin(t *testing.T) {
	for name, options := range map[string][]OpOption{"plain": nil, "limit": {Expect(time.Hour)}, "no limit": {Expect(0)}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 3, adjust: spinning}, func(t *testing.T, j *job) {
				call := func(rank int, name string) Event { return j.ranks[rank].World().NamedBarrier(bg, name, options...) }
				j.all(func(rt *Runtime) error { return rt.Wait(bg, call(rt.Rank(), "broadcast")) })
				call(0, "all_reduce")
				call(2, "all_reduce")
				time.Sleep(59 * time.Second)
				wantSilence(t, j)
				time.Sleep(4 * time.Second)
				warning := j.stderr.String()
				time.Sleep(10 * time.Minute)
				call(1, "all_reduce")
				time.Sleep(time.Second)
				check(t, errors.Join(j.close()...))
				if options == nil {
					wantSilence(t, j)
					return
				}
				wantPhrases(t, warning, "looks like app-stalled of rank 1", "ranks 0,2 called all_reduce at watchdog_expect_test.go:",
					"absent: rank 1", "last known collective: broadcast at watchdog_expect_test.go:")
				if strings.Contains(warning, "once the operation has waited for 1h") != (name == "limit") {
					t.Errorf("the warning is wrong about the limit:\n%s", warning)
				}
				if rest := strings.TrimPrefix(j.stderr.String(), warning); rest != "sluice: cleared: the job is making progress again\n" {
					t.Errorf("the warning was followed by:\n%s", rest)
				}
			})
		})
	}
}

func TestAnOverdueOperationBlamesTheRankAtTheEndOfTheChain(t *testing.T) {
	const limit = 20 * time.Second
	for name, waitForRank2 := range map[string]func(rt *Runtime){
		"collective": func(rt *Runtime) { must(rt.Group("pair", 1, 2)).NamedBarrier(bg, "barrier", Expect(0)) },
		"receive":    func(rt *Runtime) { ReceiveValue(bg, rt, 2, 0, new(int), Expect(0)) },
		"send":       func(rt *Runtime) { SendValue(bg, rt, 2, 0, 1, Expect(0)) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 6, adjust: spinning}, func(t *testing.T, j *job) {
				// Ranks 4 and 5 go on working, and one of them is always a little late.
				for rank := 4; rank < 6; rank++ {
					go func() {
						rt := j.ranks[rank]
						for g := must(rt.Group("healthy", 4, 5)); rt.Wait(bg, g.StartBarrier(bg, Expect(limit))) == nil; {
							time.Sleep(time.Duration(rank-4) * 300 * time.Millisecond)
						}
					}()
				}
				call := func(rank int) Event {
					return must(j.ranks[rank].Group("stuck", 0, 1, 3)).StartBarrier(bg, Expect(limit))
				}
				waitForRank2(j.ranks[1])
				began, first := time.Now(), call(3)
				time.AfterFunc(limit-300*time.Millisecond, func() { call(0) }) // A late arrival must not restart the clock.
				report := verdictOf(t, j.ranks[3].Wait(bg, first), watchdog.AppStalled)
				if took := time.Since(began); took < limit || took > limit+time.Second {
					t.Errorf("the verdict came after %v", took)
				}
				wantCulprits(t, report, 2)
				wantPhrases(t, report.String(), "ranks 0,3 called Barrier", "absent: rank 1", "longer than its limit of 20s")
				j.close()
				time.Sleep(time.Second)
			})
		})
	}
}

func TestNeitherAQueueNorAnEarlyCloseCountsAgainstALimit(t *testing.T) {
	simulate(t, spec{ranks: 2, adjust: spinning}, func(t *testing.T, j *job) {
		check(t, errors.Join(j.asProgram(func(rt *Runtime) error {
			pause := time.Duration(rt.Rank()) * time.Second
			for range 30 {
				time.Sleep(pause)
				rt.World().StartBarrier(bg, Expect(5*time.Second))
			}
			time.Sleep(600 * pause)
			return rt.Close()
		})...))
		wantSilence(t, j)
	})
}

func TestAnExpectedMessageWhosePartnerHasFinishedGetsItsVerdictSoon(t *testing.T) {
	for name, start := range map[string]func(rt *Runtime) Event{
		"receive": func(rt *Runtime) Event { return ReceiveValue(bg, rt, 3, 0, new(int), Expect(time.Hour)) },
		"send":    func(rt *Runtime) Event { return SendValue(bg, rt, 3, 0, 1, Expect(time.Hour)) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 4}, func(t *testing.T, j *job) {
				go func() { _ = j.ranks[3].Close() }()
				began := time.Now()
				report := verdictOf(t, j.ranks[1].Wait(bg, start(j.ranks[1])), watchdog.AppStalled)
				if took := time.Since(began); took > 4*time.Second {
					t.Errorf("the verdict came after %v", took)
				}
				wantCulprits(t, report, 3)
				wantPhrases(t, report.String(), "rank 3 called Close without the send or the receive")
				j.close()
			})
		})
	}
}

func TestATaskOfARankInCloseMayStillSendWhatIsExpected(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt := j.ranks[0]
		spawnFunc(bg, rt, 1, func(ctx context.Context, rt *Runtime) error {
			time.Sleep(30 * time.Second)
			return rt.Wait(ctx, SendValue(ctx, rt, 0, 0, 1))
		})
		go func() { _ = j.ranks[1].Close() }()
		check(t, rt.Wait(bg, ReceiveValue(bg, rt, 1, 0, new(int), Expect(time.Hour))))
		check(t, errors.Join(j.close()...))
		wantSilence(t, j)
	})
}

func TestARankInCloseMayHaveAMessageThatAwaitsItsPrecondition(t *testing.T) {
	send := func(rt *Runtime, o OpOption) Event { return SendValue(bg, rt, 1-rt.Rank(), 0, 1, o) }
	receive := func(rt *Runtime, o OpOption) Event { return ReceiveValue(bg, rt, 1-rt.Rank(), 0, new(int), o) }
	for name, ends := range map[string][2]func(*Runtime, OpOption) Event{"send": {receive, send}, "receive": {send, receive}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
				rt := j.ranks[0]
				computed := spawnFunc(bg, rt, 0, func(context.Context, *Runtime) error {
					time.Sleep(30 * time.Second)
					return nil
				})
				ends[1](j.ranks[1], After(computed))
				go func() { _ = j.ranks[1].Close() }()
				check(t, rt.Wait(bg, ends[0](rt, Expect(time.Hour))))
				check(t, errors.Join(j.close()...))
				wantSilence(t, j)
			})
		})
	}
}

// The sender's snapshot can be from before the message was received, and the receiver's from after.
func TestAMessageThatIsReceivedDuringAnInquiryDrawsNoVerdict(t *testing.T) {
	const lag = 200 * time.Millisecond
	for received := time.Second; received < 4*time.Second; received += lag / 2 {
		simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
			rt := j.ranks[0]
			computed := spawnFunc(bg, rt, 0, func(context.Context, *Runtime) error {
				time.Sleep(received - lag)
				j.control[1].Suspend(true)
				time.Sleep(lag)
				time.AfterFunc(time.Millisecond, func() { j.control[1].Suspend(false) })
				return nil
			})
			ReceiveValue(bg, j.ranks[1], 0, 0, new(int), After(computed))
			go func() { _ = j.ranks[1].Close() }()
			check(t, rt.Wait(bg, SendValue(bg, rt, 1, 0, 1, Expect(time.Hour))))
			time.Sleep(3 * time.Second)
			check(t, errors.Join(j.close()...))
			wantSilence(t, j)
		})
	}
}

func TestBarriersWithDifferentNamesAreAMismatch(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		for _, bad := range []string{"Close", "two\nlines", strings.Repeat("x", 201)} {
			rt := j.ranks[0]
			wantError(t, rt.Wait(bg, rt.World().NamedBarrier(bg, bad)), ErrInvalid, "a barrier's name must be")
		}
		report := verdictOf(t, j.each(func(rank int) error {
			rt := j.ranks[rank]
			return rt.Wait(bg, rt.World().NamedBarrier(bg, []string{"sum[4]", "sum[5]", "sum[4]"}[rank]))
		})[0], watchdog.CollectiveMismatch)
		wantCulprits(t, report, 1)
		wantPhrases(t, report.String(), "ranks 0,2 called sum[4] at watchdog_expect_test.go:", "rank 1 called sum[5] at")
		j.close()
	})
}

func TestAnAbortThatADeathHasCausedIsReportedAsTheDeath(t *testing.T) {
	for aborter := range 3 {
		simulate(t, spec{ranks: 4}, func(t *testing.T, j *job) {
			j.kill(3)
			wantCulprits(t, verdictOf(t, j.ranks[aborter].Abort(errors.New("connection closed by peer")), watchdog.PeerLost), 3)
			wantOneReport(t, j, "cause=peer-lost culprit=3")
			j.close()
		})
	}
}

func TestAnAbortAfterADeathStillEndsAJobThatWouldGoOn(t *testing.T) {
	for aborter := range 3 {
		simulate(t, spec{ranks: 4, options: []Option{VerdictAction(ActionError)}}, func(t *testing.T, j *job) {
			j.kill(3)
			wantCulprits(t, verdictOf(t, j.ranks[aborter].Abort(errors.New("connection closed by peer")), watchdog.Aborted), aborter)
			j.close()
		})
	}
}

func TestNamedBarriersRunInBatches(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		j.all(func(rt *Runtime) error {
			first := rt.World().NamedBarrier(bg, "first")
			if !pending(rt, first, 100*time.Millisecond) || pending(rt, first, 150*time.Millisecond) {
				t.Error("a lone barrier did not run after 0.2 s")
			}
			for range 63 {
				rt.World().NamedBarrier(bg, "many")
			}
			// An ordinary collective must not wait for the timer, though it queues behind them.
			if pending(rt, rt.World().StartBarrier(bg), 50*time.Millisecond) {
				t.Error("the named barriers held up another collective")
			}
			return nil
		})
	})
}
