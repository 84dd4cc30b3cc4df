package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func TestChecksumsDoNotHideASlowLinksProgress(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:timeout 5 -gex:cksum 1"}, func(_ *testing.T, j *job) {
		rt, dst := j.ranks[0], j.zeros(1, 30_000)
		j.data[1].LimitReads(0)
		copied := rt.Copy(bg, dst, j.filled(0, 1, 30_000))
		for pending(rt, copied, time.Second) {
			j.data[1].LimitReads(1000)
		}
		j.data[1].LimitReads(-1)
		j.want(dst, testenv.Noise(1, 30_000))
	})
}

func TestIdleLimitDoesNotBlameTheApplicationForALink(t *testing.T) {
	simulate(t, spec{ranks: 3, args: "-wd:idle 5 -wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.data[1].Ignore(0)
		rt := j.ranks[0]
		wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkStalled), 0, 1)
		// After its verdict, the link no longer explains a standstill.
		wantCulprits(t, verdictOf(t, j.ranks[2].Wait(bg, j.ranks[2].NewUserEvent("").Event()), watchdog.AppStalled), 2)
	})
}

func TestStalledLinkThatBreaksHasNotCleared(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		j.data[1].Ignore(0)
		rt := j.ranks[0]
		copied := rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))
		time.Sleep(20 * time.Second)
		j.data[1].Sever(0)
		verdictOf(t, rt.Wait(bg, copied), watchdog.LinkFailed)
		if printed := j.stderr.String(); strings.Count(printed, "looks like link-stalled") != 1 || strings.Contains(printed, "cleared") {
			t.Errorf("want a warning that does not clear:\n%s", printed)
		}
	})
}

func TestSlowCopyRaisesNoAlarm(t *testing.T) {
	// The link holds a whole copy, so its sender sees no progress at all.
	for _, linkBytes := range []int{1000, 1 << 20} {
		simulate(t, spec{ranks: 3, args: "-wd:timeout 5", simBytes: linkBytes}, func(t *testing.T, j *job) {
			check(t, errors.Join(j.allToAll(8, false)...))
			rt, src, dst := j.ranks[2], j.filled(0, 1, 50_000), j.zeros(1, 50_000)
			j.data[1].LimitReads(0)
			all := rt.Merge(bg, rt.Copy(bg, dst, src), rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)))
			seconds := 0
			for ; pending(rt, all, time.Second); seconds++ {
				j.data[1].LimitReads(1000)
			}
			j.data[1].LimitReads(-1)
			if seconds < 50 {
				t.Errorf("the copy took only %d s", seconds)
			}
			j.want(dst, testenv.Noise(1, 50_000))
		})
	}
}

func TestDataThatNeverArrivesIsALinkStall(t *testing.T) {
	for _, connected := range []bool{true, false} {
		simulate(t, spec{ranks: 3, args: "-wd:action error"}, func(t *testing.T, j *job) {
			defer j.abandon()
			if connected {
				check(t, errors.Join(j.allToAll(8, false)...))
			}
			j.data[1].Hold(true)
			rt := j.ranks[2]
			wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkStalled), 0, 1)
			check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(2, 8), j.zeros(0, 8))))
		})
	}
}

func TestLinkThatCannotReconnectIsALinkFailureAtOnce(t *testing.T) {
	simulate(t, spec{ranks: 2, args: "-wd:action error"}, func(t *testing.T, j *job) {
		check(t, errors.Join(j.allToAll(8, false)...))
		j.breakLinkToRank0(1)
		rt, began := j.ranks[0], time.Now()
		wantCulprits(t, verdictOf(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8))), watchdog.LinkFailed), 0, 1)
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("the verdict took %v", took)
		}
		for _, err := range j.close() {
			verdictOf(t, err, watchdog.LinkFailed)
		}
	})
}

// A failingTransport has connections whose writes fail once err is set.
type failingTransport struct {
	transport.Transport
	err *atomic.Pointer[syscall.Errno]
}

type failingConn struct {
	transport.Conn
	err *atomic.Pointer[syscall.Errno]
}

func (s failingTransport) Open(stream transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	conn, err := s.Transport.Open(stream, peer, dialed)
	return failingConn{conn, s.err}, err
}

func (c failingConn) Write(parts [][]byte) (int, bool, error) {
	if errno := c.err.Load(); errno != nil {
		return 0, false, fmt.Errorf("write: %w", *errno)
	}
	return c.Conn.Write(parts)
}

func TestLocalSocketErrorIsNotBlamedOnTheNetwork(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.ENOMEM, syscall.ENOBUFS, syscall.EFAULT} {
		for failing := range 2 {
			var failure atomic.Pointer[syscall.Errno]
			adjust := func(rank int, env *environment) {
				if rank == failing {
					wrapData(env, func(data transport.Transport) transport.Transport { return failingTransport{data, &failure} })
				}
			}
			simulate(t, spec{ranks: 2, args: "-wd:action error", adjust: adjust}, func(t *testing.T, j *job) {
				defer j.abandon()
				rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
				check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
				failure.Store(&errno)
				report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.LinkFailed).String()
				wantPhrases(t, report, fmt.Sprintf("a socket call of rank %d failed on its own host (write: %v)", failing, errno))
				if strings.Contains(report, "check the network") {
					t.Errorf("the report blames the network:\n%s", report)
				}
			})
		}
	}
}

// In each case only one operation waits, so the watchdog cannot notice a different one in its place.
func TestEachKindOfOperationIsReportedWhenItsLinkStallsOrFails(t *testing.T) {
	wait := func(submit func(j *job, rt *Runtime) Event) func(*job) error {
		return func(j *job) error { return j.ranks[0].Wait(bg, submit(j, j.ranks[0])) }
	}
	for name, c := range map[string]struct {
		// kind is the operation's kind in the report.
		kind  string
		stall func(j *job) error
	}{
		"put":         {"copy", wait(func(j *job, rt *Runtime) Event { return rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8)) })},
		"large put":   {"copy", wait(func(j *job, rt *Runtime) Event { return rt.Copy(bg, j.zeros(1, 2<<20), j.zeros(0, 2<<20)) })},
		"get":         {"copy", wait(func(j *job, rt *Runtime) Event { return rt.Copy(bg, j.zeros(0, 8), j.zeros(1, 8)) })},
		"third party": {"copy", func(j *job) error { return j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, j.zeros(1, 8), j.zeros(0, 8))) }},
		"gather": {"copy", wait(func(j *job, rt *Runtime) Event {
			return rt.Gather(bg, j.zeros(0, 4), j.zeros(1, 8), must(Alloc[int32](rt, rt.HostMemory(), 4)))
		})},
		"fill":      {"fill", wait(func(j *job, rt *Runtime) Event { return Fill(bg, rt, j.zeros(1, 8), byte(1)) })},
		"reduction": {"reduction", wait(func(j *job, rt *Runtime) Event { return Reduce[byte](bg, rt, j.zeros(1, 8), j.zeros(0, 8), Sum) })},
		"task":      {"task", wait(func(_ *job, rt *Runtime) Event { return emptyTask.Spawn(bg, rt, 1, none{}).Event() })},
		"long argument": {"task", wait(func(_ *job, rt *Runtime) Event {
			return nestedTask.Spawn(bg, rt, 1, nestedCall{Payload: simNoise}).Event()
		})},
		"long result":  {"task", func(j *job) error { return j.ranks[1].Wait(bg, zerosTask.Spawn(bg, j.ranks[1], 0, 1<<20).Event()) }},
		"trigger":      {"trigger", wait(func(j *job, rt *Runtime) Event { return rt.Trigger(bg, j.ranks[1].NewUserEvent("")) })},
		"cancel":       {"event", wait(func(j *job, rt *Runtime) Event { return rt.Cancel(j.ranks[1].NewUserEvent("").Event()) })},
		"remote event": {"event", wait(func(j *job, _ *Runtime) Event { return j.ranks[1].NewUserEvent("").Event() })},
		"merge":        {"event", wait(func(j *job, rt *Runtime) Event { return rt.Merge(bg, j.ranks[1].NewUserEvent("").Event()) })},
		"collective": {"collective", func(j *job) error {
			return j.each(func(rank int) error { return j.ranks[rank].World().Barrier(bg) })[1]
		}},
		"Close": {"collective", func(j *job) error { return j.close()[1] }},
	} {
		for cause, inject := range map[watchdog.Cause]func(j *job){
			watchdog.LinkStalled: func(j *job) { j.data[1].Ignore(0) },
			watchdog.LinkFailed:  func(j *job) { j.data[1].Sever(0) },
		} {
			t.Run(name+"/"+string(cause), func(t *testing.T) {
				simulate(t, spec{ranks: 3, args: "-wd:timeout 2"}, func(t *testing.T, j *job) {
					defer j.abandon()
					// If the watchdog notices nothing, this fails the wait, which would otherwise hang.
					defer time.AfterFunc(4*time.Second, func() {
						for _, rt := range j.ranks {
							rt.core.Halt()
						}
					}).Stop()
					if cause == watchdog.LinkStalled {
						check(t, errors.Join(j.allToAll(8, false)...))
					}
					inject(j)
					report := verdictOf(t, c.stall(j), cause)
					wantCulprits(t, report, 0, 1)
					if !slices.ContainsFunc(report.Stuck, func(op watchdog.Operation) bool { return op.Kind == c.kind }) {
						t.Errorf("the report lists no stuck %s:\n%v", c.kind, report)
					}
				})
			})
		}
	}
}
