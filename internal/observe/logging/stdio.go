package logging

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Stderr returns the writer for all that Sluice prints to standard error. [os.Stderr] itself would
// end the process by SIGPIPE if its reader had gone, where this returns an error.
func Stderr() io.Writer { return standardStream{os.Stderr} }

// A standardStream writes to the descriptor of a file, but not through the file's own Write.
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
