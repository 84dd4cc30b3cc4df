package link

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
)

// MaxHeadBytes limits an item's head: the bytes that the caller of Send adds to the item's first (opening) frame.
const MaxHeadBytes = 172

// pieceHeadBytes limits the head of a piece, which is the piece's position and then the item's head.
const pieceHeadBytes = 8 + MaxHeadBytes

const fullFragmentBytes = wire.HeaderBytes + wire.FragmentBytes

// A Source holds an item's payload. Until it calls Finished, the link may ask for any range, even more than once.
type Source interface {
	// Pack fills dst with the payload from an offset. If the item has a Packer, Pack only adds that work to what the
	// Packer's next Submit starts.
	Pack(dst []byte, offset int64)
	// Span returns the contiguous memory at an offset, for an item that is Direct.
	Span(offset int64) []byte
	// Finished reports that the bytes are visible at the peer, or why they are not. The link will not use the item
	// again. Nor will the peer, unless the item is InDoubt.
	Finished(err *fault.Error)
}

// An AsyncPacker fills output buffers in the background. Items share a buffer only if they have the same packer.
type AsyncPacker interface {
	// Submit starts the work that Source.Pack has added since the last Submit. It calls done later, with the lock held,
	// once nothing will write to the buffer any more.
	Submit(done func(*fault.Error))
}

// An Item is a payload on its way to a peer.
//
// An item always has the same encoding on the wire: the opening frame, and then the payload in fragments. So when the
// pool reclaims a buffer, or a connection is lost, a position in the encoding is all that the link needs to pack those
// bytes again.
type Item struct {
	Source Source
	Size   int64
	// Packer is nil unless the payload is packed asynchronously.
	Packer AsyncPacker
	// Entry is the ledger entry of the item's operation.
	Entry Entry
	// A Direct item is written straight from its source, without an output buffer.
	Direct bool
	// A MayFault item's source is attached memory (see guarded.go). After a fault, Source.Pack withdraws the item.
	MayFault bool
	// A Narrow item's source consists of runs shorter than NarrowRunBytes.
	Narrow bool
	// If an item is withdrawn in the middle of a fragment, the rest of the fragment is normally padded with zeros. For
	// an Exact item it is read from the source, unless the Packer has failed.
	Exact bool
	// ToGPU is set if the peer may have to wait for a GPU before it can take the payload.
	ToGPU bool
	// PieceKind, if it is set, lets the link divide the item into pieces, which arrive in any order. Each is an item of
	// this kind, whose head is its position in the payload, as an int64, and then the item's own head.
	PieceKind wire.Kind
	// The link sets the next three fields before it calls Finished.
	//
	// Arrived means that the peer received every byte. It is set despite an error if Withdraw came too late.
	Arrived bool
	// Rejected means that the peer refused the item, even if Finished reports an earlier error.
	Rejected bool
	// InDoubt means that a verdict closed the link after some of the item was written and before it was acknowledged.
	// The peer may have read it, or may still read it.
	InDoubt bool

	// If padded is set, the item has failed and its source must not be read any more. The rest of the current fragment is
	// sent as zeros.
	padded bool
	// traced is what Entry.SetItem reported.
	traced bool
	// packsUnlocked is set if the source is an UnlockedSource that has not faulted.
	packsUnlocked bool
	// prefix is the encoding up to the first byte of the payload. It points into storage until one has not fitted there,
	// and from then on keeps the longer array. Every unfinished copy has an Item, so storage fits only a contiguous one.
	prefix  []byte
	storage [80]byte
	// encodedBytes is the length of the encoding. If the item was cut short, an Abort frame at abortAt ends it.
	encodedBytes, abortAt int64
	// bulk is set for a bulk item. No lane holds such an item, but only its pieces.
	bulk *bulkItem
	// number is the item's index in the flow of its lane.
	number uint64
	// err is set once the item has failed.
	err *fault.Error
}

func (it *Item) prepare(kind wire.Kind, head []byte) {
	if it.prefix == nil {
		it.prefix = it.storage[:0]
	}
	it.prefix = wire.Body(wire.AppendHeader(it.prefix[:0], kind, 8+len(head))).Int64(it.Size)
	it.prefix = append(it.prefix, head...)
	it.encodedBytes = int64(len(it.prefix))
	if it.Size > 0 {
		it.prefix = wire.AppendHeader(it.prefix, wire.Fragment, int(min(it.Size, wire.FragmentBytes)))
		fragments := (it.Size-1)/wire.FragmentBytes + 1
		it.encodedBytes += it.Size + fragments*wire.HeaderBytes
	} else {
		it.Packer = nil
	}
	it.abortAt, it.err = it.encodedBytes, nil
	it.padded, it.Arrived, it.Rejected, it.InDoubt = false, false, false, false
}

// fragmentAt returns the index of the fragment at a position in the encoding, and the offset within that fragment's
// frame. The prefix counts as part of the first fragment.
func (it *Item) fragmentAt(position int64) (fragment, within int64) {
	past := max(position-int64(len(it.prefix)), 0) + wire.HeaderBytes
	return past / fullFragmentBytes, past % fullFragmentBytes
}

// at returns what the encoding has at a position. That is either framing bytes, which it may build in header, or length
// bytes of the payload from offset.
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

// toBoundary returns the distance from a position to the next place where a control frame may be inserted.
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

// cutShort makes a partly written item end at the next frame boundary.
func (it *Item) cutShort(position int64) {
	if !it.Exact {
		it.padded, it.Direct, it.Packer = true, false, nil
	}
	if boundary := position + it.toBoundary(position); boundary < it.abortAt {
		it.abortAt, it.encodedBytes = boundary, boundary+wire.HeaderBytes
	}
}

// setWritten records how much of the payload has been written, if the item is a piece.
func (it *Item) setWritten(bytes int64) {
	if c, isPiece := it.Source.(*piece); isPiece {
		c.noteWritten(bytes)
	}
}
