package launch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

// reportOpening starts the watchdog's report, which scripts look for at the start of a line.
const reportOpening = "sluice watchdog: "

// A merger joins the ranks' streams into one, and adds nothing to them. When its output
// blocks, so do the ranks.
//
// Whole lines go out at once. An unfinished one, such as a prompt or a progress bar, goes out
// after timing.Unfinished. Until it ends, the other ranks' output waits in their buffers, so
// that it does not land within that line. The line may never end, so the output waits only for
// timing.LongLine, or until a buffer is full.
//
// A line too long for its buffer keeps the output to itself until it ends. The rank that
// writes it may be waiting for a rank that is waiting to print, so it keeps the output only
// until it has been silent for timing.LongLine in all.
type merger struct {
	lineBytes int
	timing    timing

	mu      sync.Mutex
	out     io.Writer
	midLine bool   // The output has stopped in the middle of a line.
	owner   *relay // The relay that may yet end that line, if there is one.
}

func newMerger(out io.Writer, ranks int, t timing) *merger {
	// The ranks share a budget, so that a small job has room for longer lines.
	const budgetBytes, leastBytes, mostBytes = 16 << 20, 64 << 10, 1 << 20
	return &merger{out: out, timing: t, lineBytes: min(max(budgetBytes/ranks, leastBytes), mostBytes)}
}

// say writes whole lines of the launcher's own. An output that has failed loses them.
func (m *merger) say(lines string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.midLine {
		lines = "\n" + lines
	}
	_, _ = io.WriteString(m.out, lines)
	m.midLine, m.owner = false, nil
}

// A relay passes one pipe on to a merger. One goroutine owns it.
type relay struct {
	*merger
	pipe  *rankPipe
	lines lineBuffer
	ended bool
	// showAt is when the unfinished line in the buffer goes out, and cutInAt when the buffer
	// stops waiting for another rank's line. Each is zero if there is no such wait.
	showAt, cutInAt time.Time
}

// relay copies p until it ends or the output fails, and closes it. The rank
// then meets the broken pipe that it would have met without a launcher.
func (m *merger) relay(p *rankPipe) {
	defer closeAll(p.file)
	r := &relay{merger: m, pipe: p}
	defer r.release()
	for !r.ended || len(r.lines.data) > 0 {
		switch {
		case r.cutInAt.IsZero():
			r.read(r.showAt)
		case r.ended:
			time.Sleep(pollPeriod)
		default:
			r.read(time.Now().Add(pollPeriod))
		}
		if r.forward() != nil {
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

// release lets the others stop waiting for a line that will never end.
func (r *relay) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.owner == r {
		r.owner = nil
	}
}

func (r *relay) isFull() bool { return len(r.lines.data) >= r.lineBytes }

// forward writes what is due, and sets the times at which the rest will be.
func (r *relay) forward() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	due, isLong := r.lines.whole, r.lines.whole == 0 && r.isFull()
	if r.ended || isLong || passed(r.showAt, now) && due == 0 {
		due = len(r.lines.data)
	}
	switch {
	case due == 0:
		r.cutInAt = time.Time{}
	case r.owner != nil && r.owner != r && !r.isFull() && !passed(r.cutInAt, now):
		r.cutInAt = earliest(r.cutInAt, now.Add(r.timing.LongLine))
	case isLong:
		err = r.writeLongLine()
	default:
		err = r.write(due)
	}
	if len(r.lines.data) > 0 && !r.lines.endsAtBlock {
		r.showAt = earliest(r.showAt, time.Now().Add(r.timing.Unfinished))
	} else {
		r.showAt = time.Time{}
	}
	return err
}

func passed(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

// write passes on the first n bytes of the buffer. The caller holds the mutex.
func (r *relay) write(n int) error {
	chunk := r.pipe.crash.mark(r.lines.data[:n])
	if r.midLine && bytes.HasPrefix(chunk, []byte(reportOpening)) {
		chunk = append([]byte{'\n'}, chunk...)
	}
	_, err := r.out.Write(chunk)
	r.midLine, r.owner = chunk[len(chunk)-1] != '\n', nil
	if r.midLine {
		r.owner = r
	}
	r.lines.drop(n)
	r.showAt, r.cutInAt = time.Time{}, time.Time{}
	return err
}

// writeLongLine writes the start of a line, and then its rest as that comes. The caller holds the mutex.
func (r *relay) writeLongLine() error {
	for patience := r.timing.LongLine; r.lines.whole == 0; {
		if len(r.lines.data) > 0 {
			if err := r.write(len(r.lines.data)); err != nil {
				return err
			}
		}
		deadline := time.Now().Add(patience)
		if r.read(deadline) || r.ended {
			return nil
		}
		patience = time.Until(deadline)
	}
	return r.write(r.lines.whole)
}

const (
	readBytes = 32 << 10
	// blockBytes divides the size of the buffers that C's stdio and Go's bufio keep for a pipe.
	blockBytes = 4 << 10
)

// A lineBuffer holds what a rank has written and the launcher has not passed on yet.
type lineBuffer struct {
	data []byte
	// whole is how much of data is whole lines.
	whole int
	// endsAtBlock is set if the last read took whole blocks. A line that stops there was cut
	// by the rank's own buffering, and its rest comes with the next block.
	endsAtBlock bool
}

// read adds what one Read gives.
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
	b.data, b.whole = b.data[:copy(b.data, b.data[n:])], 0
}
