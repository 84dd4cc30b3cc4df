package link

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/netbuf"
)

// A Pool is a rank's output buffers, together with their memory. The memory is outside the Go heap, so a device can
// write to it, and it costs nothing until it is touched.
type Pool struct {
	*netbuf.Pool
	memory []byte
	// fixed has the fields of a snapshot that never change.
	fixed snapshot.Pool
}

// NewPool maps count buffers, and one more as the reserve (see [netbuf.Pool]).
func NewPool(count int, bufferBytes int64, reclaim bool) (*Pool, error) {
	if count < 1 || bufferBytes < 1 || int64(count) >= math.MaxInt64/bufferBytes {
		return nil, fmt.Errorf("no pool can have %d output buffers of %d B; change -gex:obcount or -gex:obsize", count, bufferBytes)
	}
	memory, err := memfd.Private(int64(count+1) * bufferBytes)
	if err != nil {
		return nil, fmt.Errorf("%d output buffers of %d B: %w; lower -gex:obcount or -gex:obsize", count, bufferBytes, err)
	}
	return &Pool{
		Pool: netbuf.NewPool(memory, count, reclaim), memory: memory,
		fixed: snapshot.Pool{Count: count, BufferBytes: bufferBytes, Reclaim: reclaim},
	}, nil
}

// Memory returns all the buffers as one range, so that it can be page-locked.
func (p *Pool) Memory() []byte { return p.memory }

// Snapshot is safe for concurrent use.
func (p *Pool) Snapshot() snapshot.Pool {
	s, now := p.fixed, p.Activity()
	s.Waiting, s.Holders, s.Grants, s.Reclaims = now.Waiting, now.Holders, now.Grants, now.Reclaims
	return s
}

// Close unmaps the buffers, unless it has already. If some are still held it returns an error and leaves all of them
// mapped, because a device may yet write to those.
func (p *Pool) Close() error {
	if held := p.Held(); held > 0 {
		return fmt.Errorf("%d output buffers never came back", held)
	}
	if p.memory != nil {
		memfd.Unmap(p.memory)
		p.memory = nil
	}
	return nil
}
