package launch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// reportPrefix starts the watchdog's report. Scripts look for it at the start of a line.
const reportPrefix = "sluice watchdog: "

// A merger combines the ranks' output streams into one. When its output blocks, so do the ranks.
//
// It writes whole lines at once. It writes an unfinished line, such as a prompt or a progress bar, after
// timing.Unfinished. The other ranks' output then waits in their buffers, so that it does not appear inside that line.
// Since the line may never end, that wait ends after timing.LongLine, or when a buffer is full.
//
// While a line that is too long for its buffer is written, all other output waits. But the line's rank may itself be
// waiting for a rank that is blocked in a write. So the other output resumes once the line's rank has been silent for a
// total of timing.LongLine.
type merger struct {
	lineBytes int
	timing    timing

	mu      sync.Mutex
	out     io.Writer
	midLine bool   // The output has stopped in the middle of a line.
	owner   *relay // The relay that wrote that line, if it can still finish it.
}

func newMerger(out io.Writer, ranks int, t timing) *merger {
	// The ranks share a budget, so that a small job has room for longer lines.
	const budgetBytes, leastBytes, mostBytes = 16 << 20, 64 << 10, 1 << 20
	return &merger{out: out, timing: t, lineBytes: min(max(budgetBytes/ranks, leastBytes), mostBytes)}
}

// print writes whole lines from the launcher itself. They are lost if the output has failed.
func (m *merger) print(lines string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.midLine {
		lines = "\n" + lines
	}
	_, _ = io.WriteString(m.out, lines)
	m.midLine = false
	m.owner = nil
}

// A relay copies one rank's pipe to a merger. One goroutine owns it.
type relay struct {
	*merger
	pipe  *rankPipe
	lines lineBuffer
	ended bool
	// flushAt is when the unfinished line in the buffer will be written, and stopWaitingAt is when the relay stops
	// waiting for another rank's line. Each is zero if there is no such wait.
	flushAt, stopWaitingAt time.Time
}

// relay copies p until it ends or the output fails, and then closes it. The rank thus gets the same broken pipe as it
// would without a launcher.
func (m *merger) relay(p *rankPipe) {
	defer closeAll(p.file)
	r := &relay{merger: m, pipe: p}
	defer r.release()
	for !r.ended || len(r.lines.data) > 0 {
		switch {
		case r.stopWaitingAt.IsZero():
			r.read(r.flushAt)
		case r.ended:
			time.Sleep(pollPeriod)
		default:
			r.read(time.Now().Add(pollPeriod))
		}
		if err := r.forward(); err != nil {
			return
		}
	}
}

// read waits for more of the rank's output, and reports whether the deadline came first.
func (r *relay) read(deadline time.Time) (timedOut bool) {
	r.pipe.deadline = deadline
	err := r.lines.read(r.pipe)
	timedOut = errors.Is(err, os.ErrDeadlineExceeded)
	r.ended = err != nil && !timedOut
	return timedOut
}

// release lets the other relays stop waiting for this one's unfinished line, which will never end.
func (r *relay) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owner == r {
		r.owner = nil
	}
}

func (r *relay) isFull() bool { return len(r.lines.data) >= r.lineBytes }

// forward writes the output that is due, and sets the deadlines for the rest.
func (r *relay) forward() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	due := r.lines.whole
	isLong := due == 0 && r.isFull()
	if r.ended || isLong || passed(r.flushAt, now) && due == 0 {
		due = len(r.lines.data)
	}
	switch {
	case due == 0:
		r.stopWaitingAt = time.Time{}
	case r.owner != nil && r.owner != r && !r.isFull() && !passed(r.stopWaitingAt, now):
		r.stopWaitingAt = earliest(r.stopWaitingAt, now.Add(r.timing.LongLine))
	case isLong:
		err = r.writeLongLine()
	default:
		err = r.write(due)
	}
	if len(r.lines.data) > 0 && !r.lines.endsAtBlock {
		r.flushAt = earliest(r.flushAt, time.Now().Add(r.timing.Unfinished))
	} else {
		r.flushAt = time.Time{}
	}
	return err
}

func passed(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

// write passes on the first n bytes of the buffer. The caller holds the mutex.
func (r *relay) write(n int) error {
	chunk := r.pipe.crash.mark(r.lines.data[:n])
	if r.midLine && bytes.HasPrefix(chunk, []byte(reportPrefix)) {
		chunk = append([]byte{'\n'}, chunk...)
	}
	_, err := r.out.Write(chunk)
	r.midLine = chunk[len(chunk)-1] != '\n'
	r.owner = nil
	if r.midLine {
		r.owner = r
	}
	r.lines.drop(n)
	r.flushAt, r.stopWaitingAt = time.Time{}, time.Time{}
	return err
}

// writeLongLine writes the start of a line, and then the rest as it arrives. The caller holds the mutex.
func (r *relay) writeLongLine() error {
	for silenceLeft := r.timing.LongLine; r.lines.whole == 0; {
		if len(r.lines.data) > 0 {
			if err := r.write(len(r.lines.data)); err != nil {
				return err
			}
		}
		deadline := time.Now().Add(silenceLeft)
		timedOut := r.read(deadline)
		if timedOut || r.ended {
			return nil
		}
		silenceLeft = time.Until(deadline)
	}
	return r.write(r.lines.whole)
}

const (
	readBytes = 32 << 10
	// blockBytes is a divisor of the sizes of the buffers that C's stdio and Go's bufio keep for a pipe.
	blockBytes = 4 << 10
)

// A lineBuffer holds what a rank has written and the launcher has not passed on yet.
type lineBuffer struct {
	data []byte
	// whole is how much of data is whole lines.
	whole int
	// endsAtBlock is set if the last read returned a whole number of blocks. An unfinished line was then probably split
	// by the rank's own buffering, and the rest will come with the next block.
	endsAtBlock bool
}

func (b *lineBuffer) read(r io.Reader) error {
	had := len(b.data)
	b.data = slices.Grow(b.data, readBytes)
	n, err := r.Read(b.data[had : had+readBytes])
	b.data = b.data[:had+n]
	if n > 0 {
		b.endsAtBlock = n%blockBytes == 0
	}
	if i := bytes.LastIndexByte(b.data[had:], '\n'); i >= 0 {
		b.whole = had + i + 1
	}
	return err
}

// drop removes the first n bytes, which include all whole lines.
func (b *lineBuffer) drop(n int) {
	b.data = b.data[:copy(b.data, b.data[n:])]
	b.whole = 0
}

// A rankPipe is the read end of a rank's stdout or stderr. finish makes it end without waiting for the write end to
// close, because a process outside the job may hold that, as ssh's control master does.
type rankPipe struct {
	file     *os.File
	fd       int // The descriptor of file. Calling file.Fd would make it blocking.
	finished atomic.Bool

	// These belong to the goroutine that reads.
	crash     *crashMarker // It is nil for stdout, which may carry data that must not be changed.
	deadline  time.Time
	draining  bool
	leftBytes int
}

// newRankPipe also returns the rank's end, which is blocking, as programs expect.
func newRankPipe() (*rankPipe, *os.File, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe", err)
	}
	_ = unix.SetNonblock(fds[0], true) // This cannot fail on a new descriptor.
	return &rankPipe{file: os.NewFile(uintptr(fds[0]), "output"), fd: fds[0]}, os.NewFile(uintptr(fds[1]), "output"), nil
}

// finish makes Read return io.EOF after what has been written so far.
func (p *rankPipe) finish() {
	p.finished.Store(true)
	_ = p.file.SetReadDeadline(time.Unix(1, 0)) // This fails only if the reader has already finished.
}

func (p *rankPipe) Read(b []byte) (int, error) {
	if !p.draining {
		// Setting the deadline before checking finished ensures that it cannot replace the deadline that finish sets.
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
		p.draining = true
		p.leftBytes = int(left)
	}
	n, err := unix.Read(p.fd, b[:min(len(b), p.leftBytes)])
	if n <= 0 || err != nil {
		return 0, io.EOF
	}
	p.leftBytes -= n
	return n, nil
}
