package runtime

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/watchdog"
)

func TestLostRankFailsItsMessagesAndNoOthers(t *testing.T) {
	for cause, lose := range map[watchdog.Cause]func(j *job, rank int){
		watchdog.PeerLost:    (*job).kill,
		watchdog.PeerStalled: func(j *job, rank int) { j.hold(rank, true) },
	} {
		simulate(t, spec{ranks: 3, args: "-wd:action error -wd:timeout 3", adjust: victim(1, 2)}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt := j.ranks[0]
			var got int
			anyone := []Event{ReceiveValue(bg, rt, AnySource, 9, &got), ReceiveValue(bg, rt, AnySource, 9, new(int))}
			doomed := []Event{rt.Receive(bg, 1, 0, j.zeros(0, 8)), rt.Send(bg, 1, 0, j.zeros(0, fetchedBytes)), SendValue(bg, rt, 1, 0, make([]byte, fetchedBytes))}
			// Some of these sends have no credit.
			for range 600 {
				doomed = append(doomed, SendValue(bg, rt, 1, 0, [3000]byte{}))
			}
			j.ranks[1].Send(bg, 0, 1, j.zeros(1, 1<<20))
			SendValue(bg, j.ranks[1], 0, 2, 1)
			time.Sleep(time.Second)
			lose(j, 1)
			doomed = append(doomed, rt.Receive(bg, 1, 1, j.zeros(0, 1<<20)))
			for _, e := range doomed {
				err := rt.Wait(bg, e)
				wantCulprits(t, verdictOf(t, err, cause), 1)
				check(t, endsSoon(t, rt, MemorySafe(err)))
			}
			// The lost rank's send has failed, so its unmatched message is not delivered.
			verdictOf(t, rt.Wait(bg, ReceiveValue(bg, rt, 1, 2, new(int))), cause)
			verdictOf(t, rt.Wait(bg, SendValue(bg, rt, 1, 0, 1)), cause)

			check(t, j.wait(SendValue(bg, j.ranks[2], 0, 9, 5), anyone[0]))
			if got != 5 || !pending(rt, anyone[1], time.Second) {
				t.Errorf("received %d, or a receive from any source ended while rank 2 could send", got)
			}
			lose(j, 2)
			verdictOf(t, rt.Wait(bg, anyone[1]), cause)
		})
	}
}

func TestReportOfALostRankNamesTheReceiveFromIt(t *testing.T) {
	simulate(t, spec{ranks: 4, args: "-wd:action error", adjust: victim(2)}, func(t *testing.T, j *job) {
		defer j.abandon()
		time.AfterFunc(time.Second, func() { j.kill(2) })
		began := time.Now()
		report := verdictOf(t, j.wait(ReceiveValue(bg, j.ranks[0], 2, 7, new(int))), watchdog.PeerLost)
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the verdict came after %v", took)
		}
		wantPhrases(t, report.String(), "stuck: receive 0:1 from rank 2 with tag 7, from message_fault_test.go:")
	})
}

func TestCutLinkFailsBothEndsOfAMessage(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:action error -wd:timeout 3"}, func(t *testing.T, j *job) {
		defer j.abandon()
		check(t, errors.Join(j.allToAll(8, false)...))
		j.data[1].Hold(true)
		verdictOf(t, j.wait(SendValue(bg, j.ranks[0], 1, 0, 1)), watchdog.LinkStalled)
		verdictOf(t, j.wait(ReceiveValue(bg, j.ranks[1], 0, 0, new(int))), watchdog.LinkStalled)
		SendValue(bg, j.ranks[0], 2, 0, 4)
		j.receiveInt(2, AnySource, 0, 4)
	})
}

// The receiver's answer gives the send its result, while the value is still stuck on the link in the other direction.
func TestVerdictEndsASendThatWasAnsweredBeforeItsValueHadLeft(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		sender, receiver := j.ranks[0], j.ranks[1]
		sent := SendValue(bg, sender, 1, 0, make([]byte, 100_000))
		synctest.Wait()
		j.data[1].Ignore(0)
		received := ReceiveValue(bg, receiver, 0, 0, new([]byte))
		synctest.Wait()
		check(t, receiver.Wait(bg, receiver.Cancel(received)))
		synctest.Wait()
		// This verdict ends the job without closing the link.
		knot := sender.NewUserEvent("knot")
		verdictOf(t, sender.Wait(bg, sender.Trigger(bg, knot, After(knot.Event()))), watchdog.Deadlock)
		verdictOf(t, endsSoon(t, sender, sent), watchdog.Deadlock)
		j.close()
	})
}

func TestSourceIsNotSafeWhileAStoppedReceiverCouldReadIt(t *testing.T) {
	for _, dies := range []bool{false, true} {
		simulate(t, spec{ranks: 2, nodes: 1, args: "-wd:action error -wd:timeout 2", adjust: victim(1)}, func(t *testing.T, j *job) {
			defer j.abandon()
			rt := j.ranks[0]
			large, small := rt.Send(bg, 1, 0, j.zeros(0, fetchedBytes)), rt.Send(bg, 1, 0, j.zeros(0, inlineBytes))
			time.Sleep(time.Second)
			j.hold(1, true)
			err := rt.Wait(bg, large)
			verdictOf(t, err, watchdog.PeerStalled)
			check(t, endsSoon(t, rt, MemorySafe(rt.Wait(bg, small))))
			if !pending(rt, MemorySafe(err), 20*time.Second) {
				t.Error("the source was called safe while a stopped rank could still read it")
			}
			if dies {
				j.kill(1)
			} else {
				j.hold(1, false)
			}
			check(t, endsSoon(t, rt, MemorySafe(err)))
		})
	}
}

func awaitInt(rt *Runtime, from, tag int, options ...OpOption) error {
	return rt.Wait(bg, ReceiveValue(bg, rt, from, tag, new(int), options...))
}

func TestMessageThatNobodyMatchesGetsAVerdict(t *testing.T) {
	type program = [3]func(*Runtime) error
	closes := func(*Runtime) error { return nil }
	barrier := func(rt *Runtime) error { return rt.World().Barrier(bg) }
	receives := func(from, tag int) func(*Runtime) error {
		return func(rt *Runtime) error { return awaitInt(rt, from, tag) }
	}
	sends := func(to, tag int) func(*Runtime) error {
		return func(rt *Runtime) error { return rt.Wait(bg, SendValue(bg, rt, to, tag, 1)) }
	}
	for name, c := range map[string]struct {
		program
		culprits []int
		phrases  []string
	}{
		"the sender closes": {program{receives(1, 7), closes, closes}, []int{1}, []string{
			"oldest stuck: receive 0:1 from rank 1 with tag 7, from message_fault_test.go:", "rank 1 called Close without the send",
		}},
		"every client closes":        {program{receives(AnySource, AnyTag), closes, closes}, []int{1, 2}, []string{"from any source with any tag"}},
		"the receiver closes":        {program{sends(2, 7), closes, closes}, []int{2}, []string{"send 0:1 to rank 2 with tag 7, 8 B", "no receive matches"}},
		"a chain of receives":        {program{receives(1, 0), receives(2, 0), closes}, []int{2}, []string{"oldest stuck: receive 1:1 from rank 2"}},
		"the sender is in a barrier": {program{receives(1, 0), barrier, barrier}, []int{1}, []string{"no send matches a receive", "called Barrier"}},
		"a wrong tag": {program{receives(1, 7), sends(0, 8), closes}, []int{0, 1}, []string{
			"receive 0:1 from rank 1 with tag 7 differs only in its tag from the unmatched send 1:1 to rank 0 with tag 8",
		}},
		"a wrong source":     {program{receives(1, 7), closes, sends(0, 7)}, []int{1}, []string{"differs only in its source from the unmatched send 2:1"}},
		"both send first":    {program{sends(1, 0), sends(0, 0), receives(0, 1)}, []int{0, 1}, []string{"call Receive before waiting for Send"}},
		"both receive first": {program{closes, receives(2, 0), receives(1, 0)}, []int{1, 2}, []string{"must call Send before it waits"}},
		"everyone listens":   {program{receives(AnySource, 0), receives(AnySource, 0), receives(0, AnyTag)}, []int{0, 1, 2}, []string{"listening for a message"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 3, args: "-wd:timeout 6"}, func(t *testing.T, j *job) {
				errs := j.asProgram(func(rt *Runtime) error { return closeAfter(rt, c.program[rt.Rank()](rt)) })
				report := verdictOf(t, errors.Join(errs...), watchdog.AppStalled)
				wantCulprits(t, report, c.culprits...)
				wantPhrases(t, report.String(), c.phrases...)
				wantNoPhrase(t, report.String(), "a collective still lacks")
			})
		})
	}
}

func TestCycleThroughMessagesIsADeadlock(t *testing.T) {
	for name, exchange := range map[string]func(rt *Runtime, next, previous int, r dma.Region) Event{
		"each send after a receive": func(rt *Runtime, next, previous int, r dma.Region) Event {
			return rt.Send(bg, next, 0, r, After(rt.Receive(bg, previous, 0, r)))
		},
		"each receive after a send": func(rt *Runtime, next, _ int, r dma.Region) Event {
			return rt.Receive(bg, AnySource, 0, r, After(rt.Send(bg, next, 0, r)))
		},
	} {
		for _, ranks := range []int{1, 3} {
			t.Run(name, func(t *testing.T) {
				simulate(t, spec{ranks: ranks, args: "-wd:action error"}, func(t *testing.T, j *job) {
					began := time.Now()
					for _, err := range j.each(func(rank int) error {
						return j.wait(exchange(j.ranks[rank], (rank+1)%ranks, (rank+ranks-1)%ranks, j.zeros(rank, 8)))
					}) {
						if report := verdictOf(t, err, watchdog.Deadlock); report.CycleLength != 2*ranks || time.Since(began) > 2*time.Second {
							t.Errorf("after %v:\n%v", time.Since(began), report)
						}
					}
					j.close()
				})
			})
		}
	}
}

func TestServiceThatListensIsIdle(t *testing.T) {
	const pause = time.Minute
	for name, c := range map[string]struct {
		serve   func(*Runtime) error
		warning string
	}{
		"any source": {serve: func(rt *Runtime) error { return awaitInt(rt, AnySource, 0) }},
		"any tag":    {serve: func(rt *Runtime) error { return awaitInt(rt, 1, AnyTag) }},
		"Listening":  {serve: func(rt *Runtime) error { return awaitInt(rt, 1, 0, Listening()) }},
		"in a task": {serve: func(rt *Runtime) error {
			return rt.Wait(bg, spawnFunc(bg, rt, 0, func(ctx context.Context, rt *Runtime) error {
				return rt.Wait(ctx, rt.Merge(ctx, ReceiveValue(ctx, rt, AnySource, 0, new(int))))
			}))
		}},
		"one expected message": {func(rt *Runtime) error { return awaitInt(rt, 1, 0) }, "mark it as listening (runtime.Listening in Go)"},
	} {
		t.Run(name, func(t *testing.T) {
			args := "-wd:timeout 5"
			if c.warning == "" {
				args += " -wd:idle 10"
			}
			simulate(t, spec{ranks: 3, args: args}, func(t *testing.T, j *job) {
				check(t, errors.Join(j.asProgram(func(rt *Runtime) (err error) {
					switch rt.Rank() {
					case 0:
						err = c.serve(rt)
					case 1:
						time.Sleep(pause)
						err = rt.Wait(bg, SendValue(bg, rt, 0, 0, 1))
					}
					return closeAfter(rt, err)
				})...))
				printed := j.stderr.String()
				if c.warning == "" && printed != "" || c.warning != "" && strings.Count(printed, "app-stalled of rank 1;") != 1 {
					t.Errorf("the job printed:\n%s", printed)
				}
				wantPhrases(t, printed, c.warning)
			})
		})
	}
}

func TestServiceWhoseClientsHaveAllClosedDrawsAWarning(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:timeout 5"}, func(t *testing.T, j *job) {
		check(t, errors.Join(j.asProgram(func(rt *Runtime) error {
			// The deadline keeps the watchdog from proving anything.
			if rt.Rank() == 0 && !pending(rt, ReceiveValue(bg, rt, AnySource, 0, new(int)), 20*time.Second) {
				t.Error("the receive ended")
			}
			return rt.Close()
		})...))
		wantPhrases(t, j.stderr.String(), "app-stalled of rank 1", "rank 1 called Close without the send")
	})
}

func TestCloseEndsATaskThatWaitsForAMessage(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		var ended error
		spawnFunc(bg, j.ranks[0], 1, func(ctx context.Context, rt *Runtime) error {
			ended = rt.Wait(ctx, ReceiveValue(ctx, rt, AnySource, 3, new(int)))
			return nil
		})
		check(t, errors.Join(j.asProgram((*Runtime).Close)...))
		wantError(t, ended, ErrClosed, "from any source with tag 3", "every rank has called Close")
	})
}

func TestSendsThatFillTheLimitOnBothRanksAreRefused(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-ll:inflight 16"}, func(t *testing.T, j *job) {
		for _, err := range j.asProgram(func(rt *Runtime) error {
			var last Event
			for range 20 {
				last = SendValue(bg, rt, 1-rt.Rank(), 0, 1)
			}
			return closeAfter(rt, rt.Wait(bg, last))
		}) {
			wantError(t, err, ErrLimit, "-ll:inflight 16", "waiting to be received")
		}
	})
}

func TestMessagesAreTraced(t *testing.T) {
	app := newAppTracer()
	simulate(t, spec{ranks: 2, options: app.options()}, func(t *testing.T, j *job) {
		check(t, j.wait(j.ranks[0].Send(bg, 1, 7, j.zeros(0, fetchedBytes)), j.ranks[1].Receive(bg, AnySource, 7, j.zeros(1, fetchedBytes))))
		check(t, errors.Join(j.close()...))
		spans := app.spans()
		onlySpan(t, spans, "send", "rank", "0", "message.to", "1", "message.tag", "7", "bytes", "40000", "path", "sim")
		receive := onlySpan(t, spans, "receive", "rank", "1", "message.from", "-1")
		if fetch := spans.Under(receive).Where(func(s oteltest.Span) bool { return strings.HasPrefix(s.Name, "copy ") }); len(fetch) == 0 {
			t.Errorf("the receive has the spans %q", spans.Under(receive).Names())
		}
	})
}
