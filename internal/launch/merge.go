package launch

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// A merger joins the ranks' streams into one, line by line. It queues nothing:
// when its output blocks, so do the ranks.
//
// A line too long for its buffer keeps the output to itself until it ends. The
// rank that writes it may be waiting for a rank that is waiting to print, so it
// keeps the output only until it has been silent for longLine in all. If another
// rank then prints, the long line is broken in two.
type merger struct {
	lineBytes int
	longLine  time.Duration

	mu      sync.Mutex
	out     io.Writer
	midLine *rankPipe // Whose line the output has stopped in the middle of, if anyone's.
}

func newMerger(out io.Writer, ranks int, longLine time.Duration) *merger {
	// The ranks share a budget, so that a small job has room for longer lines.
	const budgetBytes, leastBytes, mostBytes = 16 << 20, 64 << 10, 1 << 20
	return &merger{out: out, longLine: longLine, lineBytes: min(max(budgetBytes/ranks, leastBytes), mostBytes)}
}

// relay copies p until it ends or the output fails, and closes it. The rank
// then meets the broken pipe that it would have met without a launcher.
func (m *merger) relay(p *rankPipe) {
	defer closeAll(p.file)
	lines := lineBuffer{limitBytes: m.lineBytes}
	for {
		chunk, err := lines.next(p)
		if len(chunk) > 0 {
			err = errors.Join(err, m.write(p, &lines, chunk))
		}
		if err != nil {
			return
		}
	}
}

// say writes whole lines of the launcher's own. An output that has failed loses them.
func (m *merger) say(lines string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.takeTurn(nil); err == nil {
		_, _ = io.WriteString(m.out, lines)
	}
}

// takeTurn ends the line that another writer has left open.
func (m *merger) takeTurn(p *rankPipe) error {
	if m.midLine != nil && m.midLine != p {
		if _, err := io.WriteString(m.out, "\n"); err != nil {
			return err
		}
	}
	m.midLine = p
	return nil
}

// write sends chunk and, if that stops short of a line's end, the rest of the line.
func (m *merger) write(p *rankPipe, lines *lineBuffer, chunk []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.takeTurn(p); err != nil {
		return err
	}
	defer func() { p.deadline = time.Time{} }()
	for patience := m.longLine; ; {
		if _, err := m.out.Write(p.crash.mark(chunk)); err != nil {
			return err
		}
		if !lines.midLine {
			m.midLine = nil
			return nil
		}
		p.deadline = time.Now().Add(patience)
		var err error
		chunk, err = lines.next(p)
		patience = time.Until(p.deadline)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if len(chunk) == 0 {
			return err
		}
	}
}
