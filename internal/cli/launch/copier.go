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

// writeBytes is the capacity of a pipe, so that lines that were written to the pipe together stay together.
const writeBytes = 64 << 10

// A copier copies output to one of the caller's writers. It uses its own goroutine, so that the main process can
// abandon a writer that blocks. Only the main process's goroutine calls mark, abandon, finished and lostOutput.
type copier struct {
	name       string
	sources    []io.ReadCloser
	writeEdges atomic.Uint64 // It counts entries to Write and returns from it, so it is odd during a Write.
	done       chan struct{}
	// These are valid once done is closed.
	err     error // The error of Write.
	midLine bool  // The output so far does not end in a newline.

	marked    uint64
	abandoned bool
}

// startCopier copies the sources one after the other. It closes them if w fails, so that the ranks get a broken pipe.
func startCopier(w io.Writer, name string, sources ...io.ReadCloser) *copier {
	if w == nil {
		w = io.Discard
	}
	c := &copier{name: name, sources: sources, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer c.closeSources()
		for _, r := range sources {
			c.err = c.copy(w, r)
			if c.err != nil {
				return
			}
		}
	}()
	return c
}

func (c *copier) copy(w io.Writer, r io.Reader) error {
	for buffer := make([]byte, writeBytes); ; {
		n, err := r.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil // The copier has been abandoned, and must not use w again.
		}
		if n > 0 {
			c.midLine = buffer[n-1] != '\n'
			c.writeEdges.Add(1)
			_, err := w.Write(buffer[:n])
			c.writeEdges.Add(1)
			if err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
	}
}

func (c *copier) closeSources() {
	for _, r := range c.sources {
		_ = r.Close() // Closing twice is harmless.
	}
}

func (c *copier) mark() { c.marked = c.writeEdges.Load() }

func (c *copier) blockedSinceMark() bool { return c.marked%2 == 1 && c.writeEdges.Load() == c.marked }

func (c *copier) abandon() {
	c.abandoned = true
	c.closeSources()
}

func (c *copier) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return c.abandoned
	}
}

// lostOutput returns an error if a finished copier did not write all of the output. A reader that has exited, as head
// does, did not want the rest, so that is not an error.
func (c *copier) lostOutput() error {
	switch {
	case c.abandoned:
		return fmt.Errorf("dropped the rest of the job's %s, which was not being read", c.name)
	case c.err == nil, errors.Is(c.err, syscall.EPIPE), errors.Is(c.err, io.ErrClosedPipe):
		return nil
	}
	return fmt.Errorf("lost some of the job's %s: %w", c.name, c.err)
}

// sameWriter reports whether writes to a and b could interleave.
func sameWriter(a, b io.Writer) bool {
	fileA, isFileA := a.(*os.File)
	fileB, isFileB := b.(*os.File)
	if isFileA && isFileB {
		infoA, errA := fileA.Stat()
		infoB, errB := fileB.Stat()
		return errA == nil && errB == nil && os.SameFile(infoA, infoB)
	}
	return reflect.ValueOf(a).Comparable() && a == b
}
