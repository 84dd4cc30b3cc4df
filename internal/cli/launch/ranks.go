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

// A rankSet holds the ranks' processes and their output. The supervisor's goroutine owns it.
type rankSet struct {
	spec      jobSpec
	null      *os.File
	pids      []int       // By rank, for those started. Each is also a process group.
	unreaped  map[int]int // Rank by pid.
	order     *exitOrder
	childless bool // The last reap found no child of any kind.

	outputs [2]*merger // Stdout and stderr, which may be the same.
	pipes   []*rankPipe
	relays  sync.WaitGroup
}

type exit struct {
	rank   int
	status unix.WaitStatus
}

func newRankSet(p jobSpec, stdout, stderr io.Writer) (*rankSet, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	order, err := newExitOrder()
	if err != nil {
		return nil, err
	}
	s := &rankSet{spec: p, null: null, unreaped: map[int]int{}, order: order}
	s.outputs[0] = newMerger(stdout, p.Ranks, p.Timing)
	s.outputs[1] = s.outputs[0]
	if !p.OneOutput {
		s.outputs[1] = newMerger(stderr, p.Ranks, p.Timing)
	}
	return s, nil
}

func (s *rankSet) unstarted() bool { return len(s.pids) < s.spec.Ranks }

// start starts the next rank, with env added to the job's environment.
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
		ends = append(ends, end)
		files = append(files, end.Fd())
		if isStderr := i == 1; isStderr {
			pipe.crash = &crashMarker{rank: rank}
		}
		s.pipes = append(s.pipes, pipe)
		s.relays.Go(func() { output.relay(pipe) })
	}

	pidfd := -1
	pid, err := syscall.ForkExec(s.spec.Path, s.spec.Argv, &syscall.ProcAttr{
		Env:   (&exec.Cmd{Env: slices.Concat(s.spec.Env, env)}).Environ(), // Environ keeps the last value of each name.
		Files: files,
		// Pdeathsig kills the rank if all the launcher's processes are killed at once.
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGKILL, PidFD: &pidfd},
	})
	switch {
	case errors.Is(err, unix.ENOEXEC):
		return fmt.Errorf("%s: %w; it is not a program for this host, or is a script with no #! line", s.spec.Path, err)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%s: the interpreter that it names is missing: %w", s.spec.Path, err)
	case err != nil:
		return fmt.Errorf("starting %s as rank %d: %w", s.spec.Path, rank, err)
	}
	s.pids = append(s.pids, pid)
	s.unreaped[pid] = rank
	s.order.watch(rank, pidfd)
	return nil
}

// reap collects every child that has exited, and returns the ranks among them in the order in which they exited.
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

// signal sends a signal to each rank's process group, as a terminal does, so that it reaches programs under wrapper
// scripts. After a terminating signal it also sends SIGCONT, to wake ranks that are stopped.
func (s *rankSet) signal(ranks []int, sig syscall.Signal) {
	for _, rank := range ranks {
		pid := s.pids[rank]
		if _, ok := s.unreaped[pid]; !ok {
			continue // The PID may have been reused.
		}
		send(-pid, sig)
		if terminates(sig) {
			send(-pid, unix.SIGCONT)
		}
	}
}

// handling reports whether some process in a rank's group has a handler for sig.
func (s *rankSet) handling(sig syscall.Signal) bool {
	return slices.ContainsFunc(proc.Family(isChild), func(p proc.Process) bool {
		return p.Catches(sig) && slices.Contains(s.pids, p.Group)
	})
}

// flush forwards the output that the ranks have already written, and waits until that is done.
func (s *rankSet) flush() {
	for _, pipe := range s.pipes {
		pipe.finish()
	}
	s.relays.Wait()
}

// An exitOrder records the order in which ranks exit. When one rank's death makes the others exit, a busy supervisor
// finds them all dead at once, and wait4 returns them in the order in which they started. An epoll set of their pidfds
// queues them in the order in which they exited, even while the supervisor is not running.
type exitOrder struct {
	epoll int
	place map[int]int // By rank. Ranks that could not be watched are missing, and so compare as equal.
}

func newExitOrder() (*exitOrder, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &exitOrder{epoll: epoll, place: map[int]int{}}, nil
}

// watch takes ownership of pidfd, which is -1 if the kernel does not support pidfds.
func (o *exitOrder) watch(rank, pidfd int) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(pidfd), Pad: int32(rank)}
	if err := unix.EpollCtl(o.epoll, unix.EPOLL_CTL_ADD, pidfd, &event); err != nil {
		_ = unix.Close(pidfd) // For -1, both calls fail harmlessly.
	}
}

// update records the place of every rank that has exited since the last call.
func (o *exitOrder) update() {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(o.epoll, events[:], 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		for _, event := range events[:n] {
			o.place[int(event.Pad)] = len(o.place)
			_ = unix.Close(int(event.Fd))
		}
	}
}
