package launch

import (
	"bytes"
	"io"
	"slices"
)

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
