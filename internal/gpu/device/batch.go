package device

import (
	"github.com/sluice/sluice/gpu"
)

// A Batch is a list of transfers that run in order and complete together. It goes
// on the stream for the kind of its first transfer. It belongs to the device from
// [Device.Submit] until Done is called, and may then be changed and submitted again,
// from within Done too.
type Batch struct {
	Transfers Transfers

	// Done is called once for each Submit, when the driver can no longer touch
	// the memory that Transfers name. After an error, any part of them may
	// have run. Done runs on the device's goroutine with no lock held. It may
	// call Submit and Free, but no method that waits.
	Done func(error)

	job job // Embedded by value, so that Submit allocates nothing.
	// block is what Extend was last given.
	block gpu.Pointer
}

// Extend adds transfers between one host buffer and the block at an address. Small copies
// of evenly spaced parts of one block, such as tiles or pages, become one call.
func (b *Batch) Extend(added Transfers, block gpu.Pointer) {
	if b.block == block && len(added) == 1 && added[0].slices <= 1 {
		b.Transfers = b.Transfers.Append(added[0])
	} else {
		b.Transfers = append(b.Transfers, added...)
	}
	b.block = block
}
