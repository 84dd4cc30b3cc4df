package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

func TestSilentWatchdogConnectionIsDialedAgain(t *testing.T) {
	simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
		time.Sleep(time.Second)
		before := j.control[1].Connections()
		for range 20 {
			j.control[1].DropPackets()
			time.Sleep(time.Minute)
		}
		if after := j.control[1].Connections(); after != before {
			t.Errorf("rank 1 had %d connections, and now has %d", before, after)
		}
	})
}

func TestRankIsNotStalledWhileItsDataArrives(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:timeout 4"}, func(t *testing.T, j *job) {
		check(t, errors.Join(j.allToAll(8, false)...))
		j.control[1].Refuse(true)
		j.control[1].Cut()
		for range 60 {
			check(t, errors.Join(j.allToAll(8, false)...))
			time.Sleep(time.Second)
		}
	})
}

type countingEndpoint struct {
	transport.Endpoint
	dials *atomic.Int32
}

func (e countingEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	e.dials.Add(1)
	return e.Endpoint.Dial(ctx, addr)
}

func TestStoppedRankCostsFewDialsAndConnections(t *testing.T) {
	var dials atomic.Int32
	adjust := func(rank int, env *environment) {
		victim(1)(rank, env)
		if rank == 0 {
			wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return countingEndpoint{e, &dials} })
		}
	}
	simulate(t, spec{ranks: 2, args: "-wd:action warn", adjust: adjust}, func(t *testing.T, j *job) {
		time.Sleep(time.Second)
		before := j.control[0].Connections()
		j.hold(1, true)
		time.Sleep(time.Hour)
		if open := j.control[0].Connections(); open > before+2 || dials.Load() > 20 {
			t.Errorf("after %d dials rank 0 has %d connections, where it had %d", dials.Load(), open, before)
		}
		j.hold(1, false)
		time.Sleep(time.Second)
		check(t, errors.Join(j.close()...))
		wantPhrases(t, j.stderr.String(), "sluice: cleared:")
	})
}

func TestRankThatWasUnreachableGetsEveryVerdictOnce(t *testing.T) {
	const verdicts = 40
	for name, fault := range map[string]func(j *job, on bool){
		"its writer was blocked": func(j *job, on bool) { j.control[0].Suspend(on) },
		"its packets were dropped": func(j *job, on bool) {
			if on {
				j.control[2].DropPackets()
			}
			j.control[2].Refuse(on)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, spec{ranks: 3, args: starving + "-wd:action error -wd:warn 1h -wd:timeout 1h"}, func(t *testing.T, j *job) {
				defer j.abandon()
				// These open data connections, so that refused dials alone do not cause a verdict on rank 2.
				check(t, j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, j.zeros(1, 8), j.zeros(2, 8))))
				check(t, j.ranks[0].Wait(bg, emptyTask.Spawn(bg, j.ranks[0], 2, none{}).Event()))
				time.Sleep(time.Second)
				fault(j, true)
				for range verdicts {
					starvePool(t, j)
				}
				fault(j, false)
				time.Sleep(time.Minute)
				if received := strings.Count(j.stderr.String(), "sluice: rank 2: obcount"); received != verdicts {
					t.Errorf("rank 2 received %d of %d verdicts", received, verdicts)
				}
			})
		})
	}
}

func TestVerdictOfManyMegabytesReachesEveryRank(t *testing.T) {
	simulate(t, spec{ranks: 3, args: starving + "-wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		if report := starvePool(t, j, Label(strings.Repeat("x", 5<<20))); len(report.Stuck[0].Label) < 5<<20 {
			t.Fatal("the report is too short to test anything")
		}
		time.Sleep(time.Second)
		if received := strings.Count(j.stderr.String(), "rank 0 prints the report"); received != 2 {
			t.Errorf("%d of 2 other ranks received the verdict", received)
		}
	})
}

// A wrappingEndpoint wraps every stream that it dials or accepts.
type wrappingEndpoint struct {
	transport.Endpoint
	wrap func(transport.Stream) transport.Stream
}

func (e wrappingEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	s, err := e.Endpoint.Dial(ctx, addr)
	return e.wrap(s), err
}

func (e wrappingEndpoint) Accept() (transport.Stream, error) {
	s, err := e.Endpoint.Accept()
	return e.wrap(s), err
}

// A lateStream delays the write of a verdict, as a lack of CPU would.
type lateStream struct{ transport.Stream }

func delayVerdicts(s transport.Stream) transport.Stream { return lateStream{s} }

func (s lateStream) Write(p []byte) (int, error) {
	if strings.Contains(string(p), `"Verdict"`) {
		time.Sleep(700 * time.Millisecond)
	}
	return s.Stream.Write(p)
}

type lateWriter struct{ to *transcript }

func (w lateWriter) Write(p []byte) (int, error) {
	time.Sleep(1100 * time.Millisecond)
	return w.to.Write(p)
}

func TestCloseWaitsForAVerdictThatIsWrittenLate(t *testing.T) {
	for _, late := range []string{"connections", "stderr"} {
		t.Run(late, func(t *testing.T) {
			var printed transcript
			adjust := func(rank int, env *environment) {
				switch {
				case rank != 0:
				case late == "stderr":
					env.stderr = lateWriter{&printed}
				default:
					env.stderr = &printed
					wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return wrappingEndpoint{e, delayVerdicts} })
				}
			}
			simulate(t, spec{ranks: 3, args: starving, adjust: adjust}, func(t *testing.T, j *job) {
				defer j.abandon()
				starvePool(t, j)
				_ = j.ranks[0].Close()
				wantPhrases(t, printed.String(), "sluice watchdog: cause=obcount")
				time.Sleep(5 * time.Second)
				wantPhrases(t, j.stderr.String(), "sluice: rank 1: obcount", "sluice: rank 2: obcount")
			})
		})
	}
}

// A blackholeEndpoint gets no answer when it dials the address in to.
type blackholeEndpoint struct {
	transport.Endpoint
	to *atomic.Value
}

func (e blackholeEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	if e.to.Load() == addr {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return e.Endpoint.Dial(ctx, addr)
}

func TestRankIsNotStalledWhileItsDataReachesAnother(t *testing.T) {
	// The finder is the rank that cannot reach the sender. The receiver of the sender's data is the reporter, or is
	// asked by the finder, or is asked by a third rank.
	for _, c := range []struct{ finder, receiver int }{{1, 0}, {0, 3}, {1, 3}} {
		var unanswered atomic.Value
		adjust := func(rank int, env *environment) {
			if rank == c.finder {
				wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return blackholeEndpoint{e, &unanswered} })
			}
		}
		simulate(t, spec{ranks: 4, args: "-wd:action error", adjust: adjust}, func(t *testing.T, j *job) {
			defer j.abandon()
			time.Sleep(time.Second)
			sender := j.ranks[c.finder+1]
			unanswered.Store(j.control[sender.Rank()].Addr())
			j.control[sender.Rank()].DropPackets()
			dst, src := j.zeros(c.receiver, 8), j.zeros(sender.Rank(), 8)
			sendFor := func(seconds int) {
				for range seconds {
					check(t, sender.Wait(bg, sender.Copy(bg, dst, src)))
					time.Sleep(time.Second)
				}
			}
			sendFor(150)
			wantNoPhrase(t, j.stderr.String(), "sluice watchdog:")

			// Once the finder has a copy for the sender, the verdict blames the link between the two.
			j.data[sender.Rank()].Ignore(c.finder)
			rt := j.ranks[c.finder]
			copied := rt.Copy(bg, src, j.zeros(c.finder, 8))
			sendFor(150)
			wantCulprits(t, verdictOf(t, rt.Wait(bg, copied), watchdog.LinkStalled), c.finder, sender.Rank())
			wantOneReport(t, j, fmt.Sprintf("cause=link-stalled culprit=%d,%d", c.finder, sender.Rank()))
		})
	}
}

// A throttledStream carries 100 kB a second.
type throttledStream struct{ transport.Stream }

func throttle(s transport.Stream) transport.Stream { return throttledStream{s} }

func (s throttledStream) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, 10_000) {
		time.Sleep(time.Duration(len(part)) * 10 * time.Microsecond)
		n, err := s.Stream.Write(part)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func TestMessageThatTakesSecondsArrivesAndStallsNobody(t *testing.T) {
	var dials atomic.Int32
	adjust := func(_ int, env *environment) {
		wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint {
			return countingEndpoint{wrappingEndpoint{e, throttle}, &dials}
		})
	}
	simulate(t, spec{ranks: 3, args: starving + "-wd:action error", adjust: adjust}, func(t *testing.T, j *job) {
		defer j.abandon()
		starvePool(t, j, Label(strings.Repeat("x", 250_000)))
		time.Sleep(time.Minute)
		settled := dials.Load()
		time.Sleep(2 * time.Minute)
		if more := dials.Load() - settled; more > 0 {
			t.Errorf("after a minute and %d dials came %d more", settled, more)
		}
		printed := strings.ReplaceAll(j.stderr.String(), "xx", "")
		wantPhrases(t, printed, "sluice: rank 1: obcount", "sluice: rank 2: obcount")
		wantNoPhrase(t, printed, "stalled")
	})
}

// A oneWayEndpoint is refused when it dials the address in to, and its earlier connections to that address are reset.
// It still accepts connections.
type oneWayEndpoint struct {
	transport.Endpoint
	to *atomic.Value
}

type oneWayStream struct {
	transport.Stream
	blocked func() bool
}

func (e oneWayEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	blocked := func() bool { return e.to.Load() == addr }
	if blocked() {
		return nil, fmt.Errorf("dial %s: %w", addr, transport.ErrRefused)
	}
	s, err := e.Endpoint.Dial(ctx, addr)
	return oneWayStream{s, blocked}, err
}

func (s oneWayStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	if s.blocked() {
		return 0, syscall.ECONNRESET
	}
	return n, err
}

func TestRankIsNotStalledWhileItsWatchdogsMessagesArrive(t *testing.T) {
	// In a job of two, the refused rank itself receives the other's messages. In a larger job, a third rank does.
	for _, c := range []struct{ ranks, refused int }{{2, 0}, {2, 1}, {4, 0}, {4, 1}, {4, 3}} {
		t.Run(fmt.Sprintf("rank %d of %d", c.refused, c.ranks), func(t *testing.T) {
			var blocked atomic.Value
			adjust := func(rank int, env *environment) {
				if rank == c.refused {
					wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return oneWayEndpoint{e, &blocked} })
				}
			}
			simulate(t, spec{ranks: c.ranks, adjust: adjust}, func(t *testing.T, j *job) {
				time.Sleep(time.Second)
				blocked.Store(j.control[(c.refused+1)%c.ranks].Addr())
				time.Sleep(3 * time.Minute)
				blocked.Store("")
				time.Sleep(time.Second)
				check(t, errors.Join(j.allToAll(8, false)...))
			})
		})
	}
}

func TestOversubscribedWatchdogProbesFewRanksAtATime(t *testing.T) {
	const ranks, neighbors = 40, 2
	var dials [ranks]atomic.Int32
	oversubscribe := func(rank int, env *environment) {
		env.cores.Count = 1
		wrapWatchdog(env, func(e transport.Endpoint) transport.Endpoint { return countingEndpoint{e, &dials[rank]} })
	}
	simulate(t, spec{ranks: ranks, args: "-gex:obcount 1 -gex:obsize 4k", adjust: oversubscribe}, func(t *testing.T, j *job) {
		time.Sleep(10 * time.Second)
		for rank := range dials {
			if n := dials[rank].Load(); n != 1+neighbors {
				t.Errorf("idle, rank %d has dialed %d others", rank, n)
			}
		}
		var tasks []Event
		for rank := range ranks {
			tasks = append(tasks, spawnFunc(bg, j.ranks[0], rank, sleepFor(40*time.Second)))
		}
		time.Sleep(2 * time.Second)
		soon := dials[0].Load() - neighbors
		check(t, j.ranks[0].Wait(bg, tasks...))
		if soon < 8 || soon > 12 || dials[0].Load() != ranks-1+neighbors {
			t.Errorf("waiting on all, rank 0 asked %d ranks at first and %d in the end", soon, dials[0].Load()-neighbors)
		}
	})
}
