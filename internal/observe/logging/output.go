package logging

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A file is the destination that -logfile names. Opening and closing it can block just as writing can, because a FIFO
// waits for its reader and any file waits for its disk.
type file struct {
	// opened is closed once the open has succeeded and set f, or has failed.
	opened chan struct{}
	f      *os.File
	// firstErr is kept for Close, since slog discards errors.
	firstErr atomic.Pointer[error]
}

// openFile starts to open a rank's log file, and does not wait for that.
func openFile(rank int, pattern string) *file {
	pattern, keep := strings.CutPrefix(pattern, "+")
	mode := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !keep && strings.Contains(pattern, "%") {
		mode |= os.O_TRUNC
	}
	f := &file{opened: make(chan struct{})}
	go func() {
		defer close(f.opened)
		var err error
		f.f, err = os.OpenFile(strings.ReplaceAll(pattern, "%", strconv.Itoa(rank)), mode, 0o666)
		f.keepError(err)
	}()
	return f
}

func (f *file) Write(line []byte) (int, error) {
	<-f.opened
	if f.f == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := f.f.Write(line)
	f.keepError(err)
	return n, err
}

// close closes the file, which also interrupts a blocked write to a FIFO.
func (f *file) close() {
	<-f.opened
	if f.f != nil {
		f.keepError(f.f.Close())
	}
}

func (f *file) keepError(err error) {
	if err != nil && !errors.Is(err, os.ErrClosed) {
		f.firstErr.CompareAndSwap(nil, &err)
	}
}

func (f *file) err() error {
	if err := f.firstErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Stderr returns the writer for everything that Sluice prints to standard error. If the reader has gone, this writer
// returns an error, whereas [os.Stderr] would end the process with SIGPIPE.
func Stderr() io.Writer { return standardStream{os.Stderr} }

// A standardStream writes directly to a file's descriptor, and bypasses the file's Write method.
type standardStream struct{ file *os.File }

func (s standardStream) Write(p []byte) (written int, err error) {
	raw, err := s.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var failed error
	err = raw.Write(func(fd uintptr) (done bool) {
		for written < len(p) && failed == nil {
			switch n, err := unix.Write(int(fd), p[written:]); {
			case err == nil:
				written += n
			case errors.Is(err, unix.EAGAIN):
				return false
			case !errors.Is(err, unix.EINTR):
				failed = err
			}
		}
		return true
	})
	return written, errors.Join(err, failed)
}
