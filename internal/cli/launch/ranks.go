package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
)

// A rankSet is the ranks' processes and their output. It belongs to the
// supervisor's goroutine.
type rankSet struct {
	plan      plan
	null      *os.File
	pids      []int       // By rank, for those started. Each is also a process group.
	unreaped  map[int]int // Rank by pid.
	order     *exitOrder
	childless bool // The last reap found no child of any kind.

	outputs [2]*merger // Stdout and stderr, which may be the same.
	pipes   []*rankPipe
	relays  sync.WaitGroup
}

// An exit is how one rank ended.
type exit struct {
	rank   int
	status unix.WaitStatus
}

func newRankSet(p plan, stdout, stderr io.Writer) (*rankSet, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	order, err := newExitOrder()
	if err != nil {
		return nil, err
	}
	s := &rankSet{plan: p, null: null, unreaped: map[int]int{}, order: order}
	s.outputs[0] = newMerger(stdout, p.Ranks, p.Timing)
	s.outputs[1] = s.outputs[0]
	if !p.OneOutput {
		s.outputs[1] = newMerger(stderr, p.Ranks, p.Timing)
	}
	return s, nil
}

func (s *rankSet) unstarted() bool { return len(s.pids) < s.plan.Ranks }

// start starts the next rank, with env added to the plan's.
func (s *rankSet) start(env []string) error {
	rank := len(s.pids)
	files := []uintptr{s.null.Fd()}
	if rank == 0 {
		files[0] = uintptr(syscall.Stdin)
	}
	var ends []*os.File
	defer func() { closeAll(ends...) }()
	for i, output := range s.outputs {
		pipe, end, err := newRankPipe()
		if err != nil {
			return fmt.Errorf("starting rank %d: %w", rank, err)
		}
		ends, files = append(ends, end), append(files, end.Fd())
		if isStderr := i == 1; isStderr {
			pipe.crash = &crashMarker{rank: rank}
		}
		s.pipes = append(s.pipes, pipe)
		s.relays.Go(func() { output.relay(pipe) })
	}

	pidfd := -1
	pid, err := syscall.ForkExec(s.plan.Path, s.plan.Argv, &syscall.ProcAttr{
		Env:   (&exec.Cmd{Env: slices.Concat(s.plan.Env, env)}).Environ(), // Keeps the last of each name.
		Files: files,
		// The death signal is for when the whole launcher is killed at once.
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL, PidFD: &pidfd},
	})
	switch {
	case errors.Is(err, unix.ENOEXEC):
		return fmt.Errorf("%s: %w; it is not a program for this machine, or is a script with no #! line", s.plan.Path, err)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%s: the interpreter that it names is missing: %w", s.plan.Path, err)
	case err != nil:
		return fmt.Errorf("starting %s as rank %d: %w", s.plan.Path, rank, err)
	}
	s.pids = append(s.pids, pid)
	s.unreaped[pid] = rank
	s.order.watch(rank, pidfd)
	return nil
}

// reap collects every child that has ended, and returns the ranks among them in
// the order in which they did.
func (s *rankSet) reap() []exit {
	var exits []exit
	s.childless = reapChildren(func(pid int, status unix.WaitStatus) {
		if rank, ok := s.unreaped[pid]; ok {
			delete(s.unreaped, pid)
			exits = append(exits, exit{rank, status})
		}
	})
	s.order.update()
	slices.SortStableFunc(exits, func(a, b exit) int { return cmp.Compare(s.order.place[a.rank], s.order.place[b.rank]) })
	return exits
}

// signal signals whole groups, as a terminal does, to reach the programs under
// wrappers. A signal that asks them to exit also wakes those that are stopped.
func (s *rankSet) signal(ranks []int, sig syscall.Signal) {
	for _, rank := range ranks {
		pid := s.pids[rank]
		if _, ok := s.unreaped[pid]; !ok {
			continue // The number may be someone else's by now.
		}
		send(-pid, sig)
		if terminates(sig) {
			send(-pid, unix.SIGCONT)
		}
	}
}

// handling reports whether some process in a rank's group has a handler for sig.
func (s *rankSet) handling(sig syscall.Signal) bool {
	return slices.ContainsFunc(descendants(), func(p proc.Process) bool {
		return p.Catches(sig) && slices.Contains(s.pids, p.Group)
	})
}

// flush passes on the output that has been written, and waits until it has gone.
func (s *rankSet) flush() {
	for _, pipe := range s.pipes {
		pipe.finish()
	}
	s.relays.Wait()
}
