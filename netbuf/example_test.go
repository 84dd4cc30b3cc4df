package netbuf_test

import (
	"fmt"

	"github.com/sluice/sluice/netbuf"
)

// A sender owns one flow, and the buffer that it could not write yet.
type sender struct {
	pool   *netbuf.Pool
	flow   *netbuf.Flow
	unsent *netbuf.Buffer
}

// Yield gives the buffer back. The sender will fill another when its link has room again.
func (s *sender) Yield() {
	s.pool.Release(s.flow, s.unsent)
	s.unsent = nil
}

// Wake is never called here, because only an asynchronous fill can have to wait.
func (*sender) Wake() {}

// One buffer serves two peers, although the first has stopped reading.
func Example() {
	const count, bufferBytes = 1, 4096
	pool := netbuf.NewPool(make([]byte, (count+1)*bufferBytes), count, true)

	stalled, healthy := &sender{pool: pool}, &sender{pool: pool}
	stalled.flow, healthy.flow = pool.NewFlow(1, stalled), pool.NewFlow(2, healthy)

	stalled.unsent = pool.Acquire(stalled.flow, false)
	pool.SetBlocked(stalled.flow, true) // The write found the link full.

	buffer := pool.Acquire(healthy.flow, false)
	copy(buffer.Bytes, "hello")
	pool.Release(healthy.flow, buffer) // The write took every byte.

	fmt.Printf("%+v\n", pool.Stats())
	// Output: {Count:1 BufferBytes:4096 InUse:0 Peak:1 Waits:0 Reclaims:1}
}
