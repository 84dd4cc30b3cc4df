package launch

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	goruntime "runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/job/rendezvous"
)

// pollPeriod paces the looks at processes that are not our children, and so
// send no SIGCHLD. They happen only while a job is ending.
const pollPeriod = 25 * time.Millisecond

// A supervisor runs a job. One goroutine owns it, and is the only one to start,
// signal or reap a process: a rank that it has not reaped still has its pid.
type supervisor struct {
	server *rendezvous.Server
	ranks  *rankSet
	policy *policy

	unannounced []exit          // Ranks that have ended, of which the others have not been told.
	diagnosed   <-chan struct{} // Set while a signal is held back, and ready when it is to be passed on.
	lingerUntil time.Time       // Set when the last rank has ended.

	// The job's clock stands still while the job is suspended, and so do the graces.
	suspendedAt time.Time
	skipped     time.Duration
}

// supervise is the supervisor's main function. Its goroutines end with the process.
func supervise() error {
	// The kernel sends the ranks' death signal when the thread that forked them ends.
	goruntime.LockOSThread()
	direct := catch(terminatingSignals()...)

	pipes := inheritedPipes()
	decoder, results := gob.NewDecoder(pipes[0]), gob.NewEncoder(pipes[1])
	var p plan
	if err := decoder.Decode(&p); err != nil {
		return fmt.Errorf("reading the plan: %w", err)
	}
	orders := make(chan syscall.Signal)
	go func() {
		defer close(orders)
		for sig := syscall.Signal(0); decoder.Decode(&sig) == nil; {
			orders <- sig
		}
	}()

	server, err := rendezvous.Listen(p.Ranks, p.Nodes)
	if err != nil {
		return results.Encode(notStarted(err))
	}
	ranks, err := newRankSet(p, pipes[2], pipes[3])
	if err != nil {
		return results.Encode(notStarted(err))
	}
	s := &supervisor{server: server, ranks: ranks, policy: newPolicy(p.Ranks, p.Timing)}

	// The processes go first and the output last, because it may be blocked.
	// The front unblocks it by closing the pipes, or by dying.
	_ = results.Encode(s.conclude(s.run(orders, direct))) // Fails if the front has died.
	ranks.flush()
	return nil
}

// run returns when all that is left of the job is to be killed. An error is a
// rank that could not be started.
func (s *supervisor) run(orders <-chan syscall.Signal, direct <-chan os.Signal) error {
	children := catch(unix.SIGCHLD)
	ready := make(chan struct{})
	close(ready)
	for {
		s.observe()
		// Ranks start one to a turn, so that signals and failures are not kept waiting.
		var start <-chan struct{}
		var wake <-chan time.Time
		if s.suspendedAt.IsZero() {
			starting := s.ranks.unstarted() && !s.policy.interrupted
			at, over := s.enforce(starting)
			if over {
				return nil
			}
			if starting {
				start = ready
			}
			if !at.IsZero() {
				wake = time.After(at.Sub(s.now()))
			}
		}
		select {
		case <-start:
			if err := s.startRank(); err != nil {
				return err
			}
		case sig, ok := <-orders:
			if !ok {
				// After a second signal the status is settled, and a dead
				// front reads none, which leaves the guard's death.
				s.policy.fail(statusFailure, helperDied)
				return nil
			}
			s.obey(sig)
		case sig := <-direct:
			s.obey(sig.(syscall.Signal))
		case <-s.diagnosed:
			s.resume()
			s.forwardInterrupt()
		case <-children:
		case <-s.server.Changed():
		case <-wake:
		}
	}
}

func (s *supervisor) now() time.Time {
	if s.suspendedAt.IsZero() {
		return time.Now().Add(-s.skipped)
	}
	return s.suspendedAt.Add(-s.skipped)
}

func (s *supervisor) startRank() error {
	rank := len(s.ranks.pids)
	if err := s.ranks.start(s.server.Env(rank)); err != nil {
		return err
	}
	s.policy.started(rank)
	return nil
}

// observe brings the policy up to date.
func (s *supervisor) observe() {
	for _, exit := range s.ranks.reap() {
		status, fate := describe(exit.status)
		s.policy.ended(s.now(), exit.rank, status, fate)
		s.unannounced = append(s.unannounced, exit)
	}
	s.policy.hear(s.now(), s.server.Report())
	s.unannounced = slices.DeleteFunc(s.unannounced, s.announce)
}

// announce tells the other ranks of an exit, and reports whether it has. They take that as
// proof of death, so it waits for a program that has outlived its wrapper.
func (s *supervisor) announce(e exit) bool {
	if joined := s.policy.report.Ranks[e.rank].PID; joined != s.ranks.pids[e.rank] {
		if p, exists := proc.Read(joined); exists && p.State != proc.Zombie {
			return false
		}
	}
	_, fate := describe(e.status)
	s.server.RankExited(e.rank, fate)
	return true
}

// enforce sends the signals that are due, and says when to call it again.
func (s *supervisor) enforce(starting bool) (next time.Time, over bool) {
	now := s.now()
	ranks, sig, timeUp := s.policy.due(now)
	s.ranks.signal(ranks, sig)
	left, deadline, soon := s.policy.left(), s.policy.deadline(), now.Add(pollPeriod)
	switch {
	case timeUp:
		return next, true
	case starting:
		return deadline, false
	case len(left) == 0:
		return earliest(deadline, soon), !s.worthLingering(now)
	case s.policy.killsTheRest():
		return earliest(deadline, soon), s.allStopped(left)
	}
	return deadline, false
}

// worthLingering reports whether to wait for what the ranks left behind. A
// wrapper dies of a signal at once, while the program under it is still cleaning
// up; that program is owed the whole grace.
func (s *supervisor) worthLingering(now time.Time) bool {
	if s.lingerUntil.IsZero() {
		s.lingerUntil = now.Add(s.policy.timing.Linger)
	}
	return !s.ranks.childless &&
		(now.Before(s.lingerUntil) || s.policy.inGrace() && s.ranks.handling(s.policy.asked))
}

// allStopped looks at the process that joined, where there is one: the wrapper
// around a stopped program is not itself stopped.
func (s *supervisor) allStopped(ranks []int) bool {
	for _, rank := range ranks {
		p, ok := proc.Read(s.policy.report.Ranks[rank].PID)
		if !ok || p.State == proc.Zombie {
			p, _ = proc.Read(s.ranks.pids[rank])
		}
		if p.State != proc.Stopped {
			return false
		}
	}
	return true
}

func (s *supervisor) obey(sig syscall.Signal) {
	switch {
	case sig == unix.SIGTSTP:
		s.suspend()
	case sig == unix.SIGCONT:
		s.resume()
	case !terminates(sig):
		s.resume()
		s.ranks.signal(s.policy.left(), sig)
	case s.policy.interrupt(sig):
		s.resume()
		if (sig == unix.SIGINT || sig == unix.SIGTERM) && !s.policy.report.Fatal {
			s.startDiagnosis()
		} else {
			s.forwardInterrupt()
		}
	}
}

// startDiagnosis explains a job that stands still, while its ranks are still there to be asked.
// It does so on the side, so that neither a rank nor a blocked output keeps a second signal waiting.
func (s *supervisor) startDiagnosis() {
	ctx, done := context.WithTimeout(context.Background(), s.policy.timing.Diagnosis)
	s.diagnosed = ctx.Done()
	go func() {
		defer done()
		if text := diagnose(s.server); text != "" {
			s.ranks.outputs[1].say(text)
		}
	}()
}

func (s *supervisor) forwardInterrupt() {
	s.diagnosed = nil
	s.policy.forwarded(s.now())
	s.ranks.signal(s.policy.left(), s.policy.asked)
}

// suspend uses SIGSTOP, because a job half suspended would look hung to the
// half that ignored SIGTSTP.
func (s *supervisor) suspend() {
	if s.suspendedAt.IsZero() {
		s.suspendedAt = time.Now()
		s.ranks.signal(s.policy.left(), unix.SIGSTOP)
		signalDescendants(unix.SIGSTOP)
	}
}

func (s *supervisor) resume() {
	if !s.suspendedAt.IsZero() {
		s.skipped += time.Since(s.suspendedAt)
		s.suspendedAt = time.Time{}
		s.ranks.signal(s.policy.left(), unix.SIGCONT)
		signalDescendants(unix.SIGCONT)
	}
}

// conclude kills what is left of the job, and sums it up.
func (s *supervisor) conclude(startErr error) result {
	s.ranks.signal(s.policy.left(), unix.SIGKILL)
	survivors := sweep()
	if startErr != nil {
		return notStarted(startErr)
	}
	// A rank's verdict, or the end of its Close, may still be unread when its exit has been seen.
	_ = s.server.Close() // The listener's error would change nothing.
	s.policy.hear(s.now(), s.server.Report())
	r := s.policy.result()
	if !s.policy.beforeVerdict {
		r.Evidence = s.policy.report.Evidence
	}
	if survivors != nil {
		r.Status, r.Notes = max(r.Status, statusFailure), append(r.Notes, survivors.Error())
	}
	return r
}

func notStarted(err error) result {
	var usage bool
	for _, errno := range []error{unix.ENOENT, unix.EACCES, unix.ENOEXEC, unix.E2BIG, unix.EINVAL} {
		usage = usage || errors.Is(err, errno)
	}
	return result{Status: statusFailure, StartError: err.Error(), Usage: usage}
}
