package launch

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
)

const notePrefix = "sluice run: "

// A mainProcess is the part of the launcher that runs in the caller's process. One goroutine owns it.
type mainProcess struct {
	timing    timing
	cancelled <-chan struct{} // It is set to nil once the cancellation has been handled.
	signals   chan os.Signal

	commands   *os.File // Closing it kills the job.
	encoder    *gob.Encoder
	guardPID   int
	guardEnded chan struct{}
	copiers    []*copier // For stdout, then stderr, then the launcher's own lines.

	interrupt        syscall.Signal // The first terminating signal, or 0.
	interruptAt      time.Time
	interruptedTwice bool // A second terminating signal has arrived.
}

func runMainProcess(ctx context.Context, c Config, p jobSpec) (int, error) {
	m := &mainProcess{timing: p.Timing, cancelled: ctx.Done(), guardEnded: make(chan struct{})}
	// Catching SIGPIPE turns a closed stdout into an error from Write.
	brokenPipes := catch(unix.SIGPIPE)
	defer signal.Stop(brokenPipes)
	m.signals = catch(append(terminatingSignals(), unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP)...)
	defer signal.Stop(m.signals)

	// theirs holds the helpers' ends of the pipes, in the order of fdCommands to fdStderr.
	var ours, theirs []*os.File
	defer func() { closeAll(ours...) }()
	for fd := fdCommands; fd <= fdStderr; fd++ {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(theirs...)
			return statusFailure, err
		}
		if fd == fdCommands {
			r, w = w, r
		}
		ours = append(ours, r)
		theirs = append(theirs, w)
	}
	if err := m.startGuard(c.Stdin, theirs); err != nil {
		return statusFailure, fmt.Errorf("starting the launcher's helper: %w", err)
	}
	commands, results, stdout, stderr := ours[0], ours[1], ours[2], ours[3]
	m.commands = commands
	m.encoder = gob.NewEncoder(commands)
	if p.OneOutput {
		// The stderr pipe carries only the error of a helper that fails. It is copied after stdout, so that only one
		// goroutine uses the writer.
		m.copiers = []*copier{startCopier(c.Stdout, "output", stdout, stderr)}
	} else {
		m.copiers = []*copier{startCopier(c.Stdout, "stdout", stdout), startCopier(c.Stderr, "stderr", stderr)}
	}
	m.sendCommand(p)

	return m.finish(m.awaitResult(results), c)
}

// startGuard starts the guard. It closes pipes, whether or not it succeeds.
func (m *mainProcess) startGuard(stdin *os.File, pipes []*os.File) error {
	defer closeAll(pipes...)
	cmd := helperCommand(roleGuard, pipes)
	cmd.Stderr = pipes[fdStderr-fdCommands]
	// Because the ranks are in another session, they get a terminal's signals only once, through this process, and rank
	// 0 can read the terminal without being in its foreground process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if stdin != nil {
		cmd.Stdin = stdin
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	m.guardPID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // The job's status comes from the supervisor's result.
		close(m.guardEnded)
	}()
	return nil
}

// sendCommand sends a value to the supervisor. It ignores errors, which mean that the job is already ending.
func (m *mainProcess) sendCommand(v any) { _ = m.encoder.Encode(v) }

// awaitResult forwards signals until the job's processes are gone.
func (m *mainProcess) awaitResult(results io.Reader) result {
	var r result
	var err error
	decoded := make(chan struct{})
	go func() {
		err = gob.NewDecoder(results).Decode(&r)
		close(decoded)
	}()
	for guardEnded := m.guardEnded; ; {
		select {
		case sig := <-m.signals:
			m.onSignal(sig.(syscall.Signal))
		case <-m.cancelled:
			m.onCancel()
		case <-guardEnded:
			// Without the guard, the job could leave processes behind, so end it now.
			guardEnded = nil
			closeAll(m.commands)
		case <-decoded:
			closeAll(m.commands)
			if err != nil {
				killSession(m.guardPID)
				return result{Status: statusFailure, Notes: []string{helperDied}}
			}
			return r
		}
	}
}

func (m *mainProcess) onSignal(sig syscall.Signal) {
	switch {
	case sig == unix.SIGTSTP:
		m.sendCommand(sig)
		proc.StopSelf()
		m.sendCommand(unix.SIGCONT)
	case !terminates(sig):
		m.sendCommand(sig)
	case m.interrupt == 0:
		m.interrupt, m.interruptAt = sig, time.Now()
		m.sendCommand(sig)
	case sig != m.interrupt || time.Since(m.interruptAt) >= m.timing.Duplicate:
		m.interruptedTwice = true
		closeAll(m.commands)
	}
}

func (m *mainProcess) onCancel() {
	m.cancelled = nil
	if m.interrupt == 0 {
		m.onSignal(unix.SIGTERM)
	}
}

// finish writes the rest of the ranks' output, and then the launcher's own lines.
func (m *mainProcess) finish(r result, c Config) (int, error) {
	failed := r.Status != 0
	m.drain(m.copiers, failed)
	<-m.guardEnded // This is quick, since the supervisor cannot block once the pipes are closed.

	switch {
	case r.Usage:
		return r.Status, fmt.Errorf("%w: %s", ErrUsage, r.StartError)
	case r.StartError != "":
		return r.Status, errors.New(r.StartError)
	}
	if !failed && m.interrupt != 0 {
		r.Status = statusSignal + int(m.interrupt)
	}
	for _, d := range m.copiers {
		if err := d.lostOutput(); err != nil {
			r.Notes = append(r.Notes, err.Error())
			r.Status = max(r.Status, statusFailure)
		}
	}
	// Print the job's outcome before calling AfterVerdict, which may be slow.
	m.printNotes(c.Stderr, r.Notes)
	if len(r.Evidence) > 0 && c.AfterVerdict != nil {
		m.printNotes(c.Stderr, m.awaitNotes(func() []string { return c.AfterVerdict(r.Evidence) }))
	}
	return r.Status, nil
}

// printNotes writes the launcher's own lines, unless the copier of stderr has been abandoned.
func (m *mainProcess) printNotes(stderr io.Writer, notes []string) {
	last := m.copiers[len(m.copiers)-1]
	if len(notes) == 0 || last.abandoned {
		return
	}
	text := notePrefix + strings.Join(notes, "\n"+notePrefix) + "\n"
	if last.midLine {
		text = "\n" + text
	}
	m.interruptedTwice = false // Even after a second signal, wait briefly for these few bytes.
	d := startCopier(stderr, "stderr", io.NopCloser(strings.NewReader(text)))
	m.copiers = append(m.copiers, d)
	m.drain([]*copier{d}, true)
}

// awaitNotes runs the AfterVerdict callback, and stops waiting for it at the next terminating signal.
func (m *mainProcess) awaitNotes(work func() []string) []string {
	notes := make(chan []string, 1)
	go func() { notes <- work() }()
	for {
		select {
		case lines := <-notes:
			return lines
		case sig := <-m.signals:
			m.onSignal(sig.(syscall.Signal))
			if terminates(sig.(syscall.Signal)) {
				return nil
			}
		case <-m.cancelled:
			return nil
		}
	}
}

// drain waits for copiers to finish, and abandons any that blocks for too long. It checks them all together, because a
// blocked one keeps the supervisor from exiting, and so keeps the other from finishing.
func (m *mainProcess) drain(copiers []*copier, failed bool) {
	for _, awaited := range copiers {
		for !awaited.finished() {
			var limit <-chan time.Time
			switch {
			case m.interruptedTwice:
				limit = time.After(m.timing.BlockedAfterSignal / 10)
			case m.interrupt != 0:
				limit = time.After(m.timing.BlockedAfterSignal)
			case failed:
				limit = time.After(m.timing.BlockedAfterFailure)
			}
			for _, d := range copiers {
				d.mark()
			}
			select {
			case <-awaited.done:
			case sig := <-m.signals:
				m.onSignal(sig.(syscall.Signal))
			case <-m.cancelled:
				m.onCancel()
			case <-limit:
				for _, d := range copiers {
					if !d.finished() && (m.interruptedTwice || d.blockedSinceMark()) {
						d.abandon()
					}
				}
			}
		}
	}
}
