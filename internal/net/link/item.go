package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

// MaxHeadBytes is the longest head that an item can have.
const MaxHeadBytes = 134

const fullFragmentBytes = wire.HeaderBytes + wire.FragmentBytes

// A Source holds an item's payload. Any range of it may be asked for, and asked
// for again, until Finished.
type Source interface {
	// Pack fills dst with the payload from an offset. If the item has a Packer, Pack only adds that
	// work to what the Packer's next Submit starts.
	Pack(dst []byte, offset int64)
	// Span returns the contiguous memory at an offset, for an item that is Direct.
	Span(offset int64) []byte
	// Finished says that the bytes are visible at the peer, or why not. Either
	// way the link is done with the item, and so is the peer unless it is InDoubt.
	Finished(err *fault.Error)
}

// An AsyncPacker fills output buffers in the background, as a GPU does. Items share a buffer only
// if their packers are equal.
type AsyncPacker interface {
	// Submit starts the work that Source.Pack has added since the last Submit. It calls done later,
	// with the lock, once the buffer can no longer be written to.
	Submit(done func(*fault.Error))
}

// An Item is a payload on its way to a peer.
//
// Its image on the wire is fixed: the opening frame, and then the payload in
// fragments. A position in that image is therefore all it takes to pack again
// whatever a reclaimed buffer held.
type Item struct {
	Source Source
	Size   int64
	// Packer is nil unless the payload is packed asynchronously.
	Packer AsyncPacker
	// Entry is that of the item's operation.
	Entry Entry
	// Direct items are written from where they lie, through no buffer.
	Direct bool
	// MayFault items lie in the application's memory (guarded.go). Pack may withdraw them.
	MayFault bool
	// Narrow items lie in runs of under NarrowRunBytes.
	Narrow bool
	// Exact items are not padded with zeros when they are cut short. Their source
	// is read to the end of the fragment, unless its GPU has failed.
	Exact bool
	// Arrived is set, for Finished, if the peer has had every byte. An item that
	// was withdrawn too late has both that and an error.
	Arrived bool
	// Rejected is set, for Finished, if the peer has refused the item, whatever else has failed.
	Rejected bool
	// InDoubt is set, for Finished, if a verdict closed the link when the item had begun to
	// leave and was not acknowledged. The peer may have read it, or may yet.
	InDoubt bool

	// prefix is the image before the first payload byte.
	prefix  []byte
	storage [2*wire.HeaderBytes + 8 + MaxHeadBytes]byte
	// encodedBytes is the length of the image. If the item was cut short, an
	// Abort frame ends it, at abortAt.
	encodedBytes, abortAt int64
	// number counts the items to the peer from 0.
	number uint64
	// err is set once the item has failed. blank then says that its source may
	// not be read: the rest of a fragment that has begun is zeros.
	err    *fault.Error
	padded bool
	// traced is what Entry.SetItem reported.
	traced bool
}

func (it *Item) prepare(kind wire.Kind, head []byte) {
	b := wire.Body(wire.AppendHeader(it.storage[:0], kind, 8+len(head))).Int64(it.Size)
	it.prefix = append(b, head...) //nolint:gocritic // b is only a view of storage.
	it.encodedBytes = int64(len(it.prefix))
	if it.Size > 0 {
		it.prefix = wire.AppendHeader(it.prefix, wire.Fragment, int(min(it.Size, wire.FragmentBytes)))
		fragments := (it.Size-1)/wire.FragmentBytes + 1
		it.encodedBytes += it.Size + fragments*wire.HeaderBytes
	} else {
		it.Packer = nil
	}
	it.abortAt, it.err, it.padded, it.Arrived, it.Rejected, it.InDoubt = it.encodedBytes, nil, false, false, false, false
}

// fragmentAt returns the fragment that a position lies in, and how far into its
// frame. The prefix counts as part of the first.
func (it *Item) fragmentAt(position int64) (fragment, within int64) {
	past := max(position-int64(len(it.prefix)), 0) + wire.HeaderBytes
	return past / fullFragmentBytes, past % fullFragmentBytes
}

// at says what the image holds at a position: either framing, or length bytes of
// the payload from offset. header is space for the framing.
func (it *Item) at(position int64, header *[wire.HeaderBytes]byte) (framing []byte, offset, length int64) {
	if position < int64(len(it.prefix)) {
		return it.prefix[position:], 0, 0
	}
	if position >= it.abortAt {
		return wire.AppendHeader(header[:0], wire.Abort, 0)[position-it.abortAt:], 0, 0
	}
	fragment, within := it.fragmentAt(position)
	start := fragment * wire.FragmentBytes
	size := min(it.Size-start, wire.FragmentBytes)
	if within < wire.HeaderBytes {
		return wire.AppendHeader(header[:0], wire.Fragment, int(size))[within:], 0, 0
	}
	within -= wire.HeaderBytes
	return nil, start + within, size - within
}

// toBoundary returns how far it is from a position to the next place where
// another frame may be put in.
func (it *Item) toBoundary(position int64) int64 {
	fragment, within := it.fragmentAt(position)
	if position == 0 || within == 0 {
		return 0
	}
	end := int64(len(it.prefix)) - wire.HeaderBytes + (fragment+1)*fullFragmentBytes
	return min(end, it.encodedBytes) - position
}

// payloadBefore returns how many payload bytes precede a position.
func (it *Item) payloadBefore(position int64) int64 {
	fragment, within := it.fragmentAt(position)
	return min(fragment*wire.FragmentBytes+max(within-wire.HeaderBytes, 0), it.Size)
}

// cutShort ends an item that has begun to leave at the next boundary.
func (it *Item) cutShort(position int64) {
	if !it.Exact {
		it.padded, it.Direct, it.Packer = true, false, nil
	}
	if boundary := position + it.toBoundary(position); boundary < it.abortAt {
		it.abortAt, it.encodedBytes = boundary, boundary+wire.HeaderBytes
	}
}
