package launch

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/proc"
)

const notePrefix = "sluice run: "

// A front is the part of the launcher that runs in the caller's process. One
// goroutine owns it.
type front struct {
	timing    timing
	cancelled <-chan struct{} // Nil once acted on.
	signals   chan os.Signal

	orders     *os.File // Closing it kills the job.
	encoder    *gob.Encoder
	guardPID   int
	guardEnded chan struct{}
	deliveries []*delivery // Stdout, then stderr, then the launcher's own lines.

	interrupt   syscall.Signal // The first terminating signal, or 0.
	interruptAt time.Time
	impatient   bool // There has been a second one.
}

func runFront(ctx context.Context, c Config, p plan) (int, error) {
	f := &front{timing: p.Timing, cancelled: ctx.Done(), guardEnded: make(chan struct{})}
	// Catching SIGPIPE turns a closed stdout into an error from Write.
	brokenPipes := catch(unix.SIGPIPE)
	defer signal.Stop(brokenPipes)
	f.signals = catch(append(terminatingSignals(), unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP)...)
	defer signal.Stop(f.signals)

	// Each pipe has our end and the helpers'. Those are in the order of fdOrders to fdStderr.
	var ours, theirs []*os.File
	defer func() { closeAll(ours...) }()
	for fd := fdOrders; fd <= fdStderr; fd++ {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(theirs...)
			return statusFailure, err
		}
		if fd == fdOrders {
			r, w = w, r
		}
		ours, theirs = append(ours, r), append(theirs, w)
	}
	if err := f.startGuard(c.Stdin, theirs); err != nil {
		return statusFailure, fmt.Errorf("starting the launcher's helper: %w", err)
	}
	orders, results, stdout, stderr := ours[0], ours[1], ours[2], ours[3]
	f.orders, f.encoder = orders, gob.NewEncoder(orders)
	if p.OneOutput {
		// The stderr pipe carries only a helper's last words, if any. They
		// follow the rest, so that the writer has one goroutine at a time.
		f.deliveries = []*delivery{deliver(c.Stdout, "output", stdout, stderr)}
	} else {
		f.deliveries = []*delivery{deliver(c.Stdout, "stdout", stdout), deliver(c.Stderr, "stderr", stderr)}
	}
	f.order(p)

	return f.finish(f.awaitResult(results), c)
}

// startGuard closes pipes, whether or not it succeeds.
func (f *front) startGuard(stdin io.Reader, pipes []*os.File) error {
	defer closeAll(pipes...)
	cmd := helper(roleGuard, pipes)
	cmd.Stderr = pipes[fdStderr-fdOrders]
	// In a session of their own the ranks get a terminal's signals once, from
	// us, and rank 0 may read the terminal without being in its foreground.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := startWithStdin(cmd, stdin); err != nil {
		return err
	}
	f.guardPID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // What matters is whether a result arrives.
		close(f.guardEnded)
	}()
	return nil
}

// startWithStdin does not leave the copying to os/exec, whose Wait would then
// wait for a Read that may never return.
func startWithStdin(cmd *exec.Cmd, stdin io.Reader) error {
	if _, isFile := stdin.(*os.File); isFile || stdin == nil {
		cmd.Stdin = stdin
		return cmd.Start()
	}
	w, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		// Rank 0 need not read it all, and sees a failed Read as the end.
		_, _ = io.Copy(w, stdin)
		_ = w.Close()
	}()
	return nil
}

// order ignores errors: they mean that the job is ending already.
func (f *front) order(v any) { _ = f.encoder.Encode(v) }

// awaitResult forwards signals until the job's processes are gone.
func (f *front) awaitResult(results io.Reader) result {
	var r result
	var err error
	decoded := make(chan struct{})
	go func() {
		err = gob.NewDecoder(results).Decode(&r)
		close(decoded)
	}()
	for guardEnded := f.guardEnded; ; {
		select {
		case sig := <-f.signals:
			f.onSignal(sig.(syscall.Signal))
		case <-f.cancelled:
			f.onCancel()
		case <-guardEnded:
			// Unguarded, the job could leave processes behind.
			guardEnded = nil
			closeAll(f.orders)
		case <-decoded:
			closeAll(f.orders)
			if err != nil {
				killSession(f.guardPID)
				return result{Status: statusFailure, Notes: []string{helperDied}}
			}
			return r
		}
	}
}

func (f *front) onSignal(sig syscall.Signal) {
	switch {
	case sig == unix.SIGTSTP:
		f.order(sig)
		proc.StopSelf()
		f.order(unix.SIGCONT)
	case !terminates(sig):
		f.order(sig)
	case f.interrupt == 0:
		f.interrupt, f.interruptAt = sig, time.Now()
		f.order(sig)
	case sig != f.interrupt || time.Since(f.interruptAt) >= f.timing.Echo:
		f.impatient = true
		closeAll(f.orders)
	}
}

func (f *front) onCancel() {
	f.cancelled = nil
	if f.interrupt == 0 {
		f.onSignal(unix.SIGTERM)
	}
}

// finish delivers the rest of the output, and then the launcher's own lines.
func (f *front) finish(r result, c Config) (int, error) {
	failed := r.Status != 0
	f.drain(f.deliveries, failed)
	<-f.guardEnded // Soon: nothing holds the supervisor up now that the pipes are closed.

	switch {
	case r.Usage:
		return r.Status, fmt.Errorf("%w: %s", ErrUsage, r.StartError)
	case r.StartError != "":
		return r.Status, errors.New(r.StartError)
	}
	if !failed && f.interrupt != 0 {
		r.Status = statusSignal + int(f.interrupt)
	}
	for _, d := range f.deliveries {
		if err := d.loss(); err != nil {
			r.Notes = append(r.Notes, err.Error())
			r.Status = max(r.Status, statusFailure)
		}
	}
	// How the job ended does not wait for the caller's work, which may be slow.
	f.printNotes(c.Stderr, r.Notes)
	if len(r.Evidence) > 0 && c.AfterVerdict != nil {
		f.printNotes(c.Stderr, f.awaitNotes(func() []string { return c.AfterVerdict(r.Evidence) }))
	}
	return r.Status, nil
}

// printNotes writes the launcher's own lines, unless stderr has been given up.
func (f *front) printNotes(stderr io.Writer, notes []string) {
	last := f.deliveries[len(f.deliveries)-1]
	if len(notes) == 0 || last.abandoned {
		return
	}
	text := notePrefix + strings.Join(notes, "\n"+notePrefix) + "\n"
	if last.midLine {
		text = "\n" + text
	}
	f.impatient = false // These few bytes are worth a short wait.
	d := deliver(stderr, "stderr", io.NopCloser(strings.NewReader(text)))
	f.deliveries = append(f.deliveries, d)
	f.drain([]*delivery{d}, true)
}

// awaitNotes runs work of the caller's, and stops waiting for it at the next signal to end.
func (f *front) awaitNotes(work func() []string) []string {
	notes := make(chan []string, 1)
	go func() { notes <- work() }()
	for {
		select {
		case lines := <-notes:
			return lines
		case sig := <-f.signals:
			f.onSignal(sig.(syscall.Signal))
			if terminates(sig.(syscall.Signal)) {
				return nil
			}
		case <-f.cancelled:
			return nil
		}
	}
}

// drain waits for deliveries to end, and abandons those it must not wait for.
// It watches them together, because one that is blocked keeps the supervisor
// from exiting, and so the other from ending.
func (f *front) drain(deliveries []*delivery, failed bool) {
	for _, awaited := range deliveries {
		for !awaited.over() {
			var limit <-chan time.Time
			switch {
			case f.impatient:
				limit = time.After(f.timing.BlockedAfterSignal / 10)
			case f.interrupt != 0:
				limit = time.After(f.timing.BlockedAfterSignal)
			case failed:
				limit = time.After(f.timing.BlockedAfterFailure)
			}
			for _, d := range deliveries {
				d.mark()
			}
			select {
			case <-awaited.done:
			case sig := <-f.signals:
				f.onSignal(sig.(syscall.Signal))
			case <-f.cancelled:
				f.onCancel()
			case <-limit:
				for _, d := range deliveries {
					if !d.over() && (f.impatient || d.blockedSinceMark()) {
						d.abandon()
					}
				}
			}
		}
	}
}
