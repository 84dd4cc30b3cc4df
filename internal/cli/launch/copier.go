package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync/atomic"
	"syscall"
)

// writeBytes is what a pipe holds, so that lines which were written to it together stay together.
const writeBytes = 64 << 10

// A delivery copies output to one of the caller's writers, in a goroutine that
// the front can walk away from. Its methods are for the front's goroutine.
type delivery struct {
	name    string
	sources []io.ReadCloser
	edges   atomic.Uint64 // Counts entries to Write and returns from it: odd while inside.
	done    chan struct{}
	// These are valid once done is closed.
	err     error // From Write.
	midLine bool  // What was written does not end in a newline.

	marked    uint64
	abandoned bool
}

// deliver copies the sources one after the other. It closes them when w fails,
// which passes the broken pipe on to the ranks.
func deliver(w io.Writer, name string, sources ...io.ReadCloser) *delivery {
	if w == nil {
		w = io.Discard
	}
	d := &delivery{name: name, sources: sources, done: make(chan struct{})}
	go func() {
		defer close(d.done)
		defer d.closeSources()
		for _, r := range sources {
			if d.err = d.copy(w, r); d.err != nil {
				return
			}
		}
	}()
	return d
}

func (d *delivery) copy(w io.Writer, r io.Reader) error {
	for buffer := make([]byte, writeBytes); ; {
		n, err := r.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil // Abandoned: w is no longer ours to write.
		}
		if n > 0 {
			d.midLine = buffer[n-1] != '\n'
			d.edges.Add(1)
			_, err := w.Write(buffer[:n])
			d.edges.Add(1)
			if err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
	}
}

func (d *delivery) closeSources() {
	for _, r := range d.sources {
		_ = r.Close() // Closing twice is harmless.
	}
}

func (d *delivery) mark() { d.marked = d.edges.Load() }

func (d *delivery) blockedSinceMark() bool { return d.marked%2 == 1 && d.edges.Load() == d.marked }

func (d *delivery) abandon() {
	d.abandoned = true
	d.closeSources()
}

func (d *delivery) over() bool {
	select {
	case <-d.done:
		return true
	default:
		return d.abandoned
	}
}

// loss says what became of output that a delivery, now over, did not write. A
// reader that went away, as head does, wanted no more and has lost nothing.
func (d *delivery) loss() error {
	switch {
	case d.abandoned:
		return fmt.Errorf("dropped the rest of the job's %s, which was not being read", d.name)
	case d.err == nil, errors.Is(d.err, syscall.EPIPE), errors.Is(d.err, io.ErrClosedPipe):
		return nil
	}
	return fmt.Errorf("lost some of the job's %s: %w", d.name, d.err)
}

// sameWriter reports whether writes to a and b could interleave.
func sameWriter(a, b io.Writer) bool {
	if a == nil || b == nil {
		return false
	}
	fileA, isFileA := a.(*os.File)
	fileB, isFileB := b.(*os.File)
	if isFileA && isFileB {
		infoA, errA := fileA.Stat()
		infoB, errB := fileB.Stat()
		return errA == nil && errB == nil && os.SameFile(infoA, infoB)
	}
	return reflect.ValueOf(a).Comparable() && a == b
}
