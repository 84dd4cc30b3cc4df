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

// pollPeriod is the time between checks of processes that are not children of this one, and so send it no SIGCHLD.
// Those checks happen only while a job is ending.
const pollPeriod = 25 * time.Millisecond

// A supervisor runs a job. One goroutine owns it, and only that goroutine starts, signals or reaps processes. So the
// PID of a rank that it has not reaped cannot have been reused.
type supervisor struct {
	server *rendezvous.Server
	ranks  *rankSet
	policy *shutdownPolicy

	unannounced []exit          // Exits that have not been reported to the other ranks yet.
	diagnosed   <-chan struct{} // It is set while a diagnosis delays a signal, and closed when the diagnosis ends.
	lingerUntil time.Time       // It is set when the last rank has exited.

	// The supervisor's clock stops while the job is suspended, so that no grace period runs out.
	suspendedAt  time.Time
	suspendedFor time.Duration
}

// supervise is the supervisor's main function. Its goroutines end with the process.
func supervise() error {
	// The kernel sends Pdeathsig to the ranks when the thread that forked them exits.
	goruntime.LockOSThread()
	direct := catch(terminatingSignals()...)

	pipes := inheritedPipes()
	decoder, results := gob.NewDecoder(pipes[0]), gob.NewEncoder(pipes[1])
	var p jobSpec
	if err := decoder.Decode(&p); err != nil {
		return fmt.Errorf("reading the job's description: %w", err)
	}
	commands := make(chan syscall.Signal)
	go func() {
		defer close(commands)
		for sig := syscall.Signal(0); decoder.Decode(&sig) == nil; {
			commands <- sig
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
	s := &supervisor{server: server, ranks: ranks, policy: newShutdownPolicy(p.Ranks, p.Timing)}

	// Kill the processes before flushing the output, which may be blocked. The main process unblocks it by closing the
	// pipes or by exiting.
	startErr := s.run(commands, direct)
	_ = results.Encode(s.finish(startErr)) // This fails only if the main process has died.
	ranks.flush()
	return nil
}

// run returns when the rest of the job must be killed. An error means that a rank could not be started.
func (s *supervisor) run(commands <-chan syscall.Signal, direct <-chan os.Signal) error {
	children := catch(unix.SIGCHLD)
	ready := make(chan struct{})
	close(ready)
	for {
		s.observe()
		// Each iteration starts at most one rank, so that signals and failures are handled promptly.
		var start <-chan struct{}
		var wake <-chan time.Time
		if s.suspendedAt.IsZero() {
			starting := s.ranks.unstarted() && !s.policy.interrupted
			at, done := s.enforce(starting)
			if done {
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
		case sig, ok := <-commands:
			if !ok {
				// This status matters only if the guard has died. After a second signal the status is already set, and
				// a main process that has died reads no status.
				s.policy.fail(statusFailure, helperDied)
				return nil
			}
			s.handleSignal(sig)
		case sig := <-direct:
			s.handleSignal(sig.(syscall.Signal))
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
		return time.Now().Add(-s.suspendedFor)
	}
	return s.suspendedAt.Add(-s.suspendedFor)
}

func (s *supervisor) startRank() error {
	rank := len(s.ranks.pids)
	if err := s.ranks.start(s.server.Env(rank)); err != nil {
		return err
	}
	s.policy.started(rank)
	return nil
}

// observe gives the policy the latest exits, and what the ranks have reported.
func (s *supervisor) observe() {
	for _, exit := range s.ranks.reap() {
		status, reason := describeExit(exit.status)
		s.policy.ended(s.now(), exit.rank, status, reason)
		s.unannounced = append(s.unannounced, exit)
	}
	s.policy.update(s.now(), s.server.State())
	s.unannounced = slices.DeleteFunc(s.unannounced, s.announce)
}

// announce reports an exit to the other ranks, and returns whether it has done so. They take that as proof that the
// rank is dead, so announce does nothing while the program under a dead wrapper script still runs.
func (s *supervisor) announce(e exit) bool {
	if joined := s.policy.report.Ranks[e.rank].PID; joined != s.ranks.pids[e.rank] {
		if p, exists := proc.Read(joined); exists && p.State != proc.Zombie {
			return false
		}
	}
	_, reason := describeExit(e.status)
	s.server.RankExited(e.rank, reason)
	return true
}

// enforce sends the signals that are due. It returns when to call it again, and whether the job is over.
func (s *supervisor) enforce(starting bool) (next time.Time, done bool) {
	now := s.now()
	ranks, sig, timeUp := s.policy.due(now)
	s.ranks.signal(ranks, sig)
	remaining := s.policy.remaining()
	deadline := s.policy.deadline()
	nextPoll := earliest(deadline, now.Add(pollPeriod))
	switch {
	case timeUp:
		return next, true
	case starting:
		return deadline, false
	case len(remaining) == 0:
		return nextPoll, !s.shouldLinger(now)
	case s.policy.willKillRemaining():
		return nextPoll, s.allStopped(remaining)
	}
	return deadline, false
}

// shouldLinger reports whether to wait for the processes that the ranks left behind. A signal kills a wrapper script at
// once, while the program under it is still cleaning up. That program gets the whole grace period.
func (s *supervisor) shouldLinger(now time.Time) bool {
	if s.lingerUntil.IsZero() {
		s.lingerUntil = now.Add(s.policy.timing.Linger)
	}
	return !s.ranks.childless &&
		(now.Before(s.lingerUntil) || s.policy.inGrace() && s.ranks.handling(s.policy.lastSignal))
}

// allStopped reports whether all the ranks are stopped. It checks the process that joined the job, if that still
// exists, because the wrapper script of a stopped program is not itself stopped.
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

func (s *supervisor) handleSignal(sig syscall.Signal) {
	switch {
	case sig == unix.SIGTSTP:
		s.suspend()
	case sig == unix.SIGCONT:
		s.resume()
	case !terminates(sig):
		s.resume()
		s.ranks.signal(s.policy.remaining(), sig)
	default:
		isFirst := s.policy.interrupt(sig)
		if !isFirst {
			return
		}
		s.resume()
		if (sig == unix.SIGINT || sig == unix.SIGTERM) && !s.policy.report.Fatal {
			s.startDiagnosis()
		} else {
			s.forwardInterrupt()
		}
	}
}

// startDiagnosis explains why the job makes no progress, while its ranks can still answer. It uses another goroutine,
// so that neither a rank nor a blocked output delays a second signal.
func (s *supervisor) startDiagnosis() {
	ctx, done := context.WithTimeout(context.Background(), s.policy.timing.Diagnosis)
	s.diagnosed = ctx.Done()
	go func() {
		defer done()
		if text := diagnose(s.server); text != "" {
			s.ranks.outputs[1].print(text)
		}
	}()
}

func (s *supervisor) forwardInterrupt() {
	s.diagnosed = nil
	s.policy.forwarded(s.now())
	s.ranks.signal(s.policy.remaining(), s.policy.lastSignal)
}

// suspend uses SIGSTOP, because a rank that ignored SIGTSTP would report the suspended ranks as hung.
func (s *supervisor) suspend() {
	if s.suspendedAt.IsZero() {
		s.suspendedAt = time.Now()
		s.ranks.signal(s.policy.remaining(), unix.SIGSTOP)
		signalDescendants(unix.SIGSTOP)
	}
}

func (s *supervisor) resume() {
	if !s.suspendedAt.IsZero() {
		s.suspendedFor += time.Since(s.suspendedAt)
		s.suspendedAt = time.Time{}
		s.ranks.signal(s.policy.remaining(), unix.SIGCONT)
		signalDescendants(unix.SIGCONT)
	}
}

// finish kills the rest of the job, and returns its outcome.
func (s *supervisor) finish(startErr error) result {
	s.ranks.signal(s.policy.remaining(), unix.SIGKILL)
	survivors := killDescendants()
	if startErr != nil {
		return notStarted(startErr)
	}
	// A rank's verdict, or its message that Close has finished, may still be unread after the rank has exited.
	_ = s.server.Close() // The listener's error would change nothing.
	s.policy.update(s.now(), s.server.State())
	r := s.policy.result()
	if !s.policy.beforeVerdict {
		r.Evidence = s.policy.report.Evidence
	}
	if survivors != nil {
		r.Status = max(r.Status, statusFailure)
		r.Notes = append(r.Notes, survivors.Error())
	}
	return r
}

func notStarted(err error) result {
	errno, _ := errors.AsType[syscall.Errno](err)
	usage := slices.Contains([]syscall.Errno{unix.ENOENT, unix.EACCES, unix.ENOEXEC, unix.E2BIG, unix.EINVAL}, errno)
	return result{Status: statusFailure, StartError: err.Error(), Usage: usage}
}
