package launch

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A rankPipe is our end of a rank's stdout or stderr. It can be made to end
// with what it holds, because the other end may have been passed to a process
// outside the job, as ssh does to its control master.
type rankPipe struct {
	file     *os.File
	fd       int // file's. Calling file.Fd would make it blocking.
	finished atomic.Bool

	// These belong to the goroutine that reads.
	crash     *crashMarker // Nil for stdout, which may be data.
	deadline  time.Time
	draining  bool
	leftBytes int
}

// newRankPipe also returns the rank's end, which blocks as programs expect.
func newRankPipe() (*rankPipe, *os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	_ = unix.SetNonblock(fds[0], true) // Cannot fail on a descriptor just made.
	return &rankPipe{file: os.NewFile(uintptr(fds[0]), "output"), fd: fds[0]}, os.NewFile(uintptr(fds[1]), "output"), nil
}

// finish makes Read return io.EOF after what has been written so far.
func (p *rankPipe) finish() {
	p.finished.Store(true)
	_ = p.file.SetReadDeadline(time.Unix(1, 0)) // Fails if the reader is done already.
}

func (p *rankPipe) Read(b []byte) (int, error) {
	if !p.draining {
		// The deadline is set before finished is checked, so it cannot undo finish's.
		if err := p.file.SetReadDeadline(p.deadline); err != nil {
			return 0, err
		}
		if !p.finished.Load() {
			n, err := p.file.Read(b)
			if !errors.Is(err, os.ErrDeadlineExceeded) || !p.finished.Load() {
				return n, err
			}
		}
		left, err := unix.IoctlGetUint32(p.fd, unix.TIOCINQ)
		if err != nil {
			return 0, err
		}
		p.draining, p.leftBytes = true, int(left)
	}
	n, err := unix.Read(p.fd, b[:min(len(b), p.leftBytes)])
	if n <= 0 || err != nil {
		return 0, io.EOF
	}
	p.leftBytes -= n
	return n, nil
}
