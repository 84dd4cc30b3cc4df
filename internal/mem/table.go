// Package mem keeps a rank's allocations, and maps those of the ranks that share
// its machine.
//
// A rank's host memory is one sparse file: a table, and then segments that
// allocations are cut from. No offset in that file is ever used twice. A copy
// that races with Free, even one by a process that is stopped halfway, can
// therefore touch only dead bytes, and sees afterwards that it did. That takes
// no pin or lock in shared memory, so a process that dies leaves none behind.
package mem

import (
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/wire"
)

// A Handle names one allocation of a rank, and never another.
type Handle struct {
	Incarnation uint32
	Slot        uint32
	// Generation is never 0.
	Generation uint32
}

// AppendHandle encodes h.
func AppendHandle(b wire.Body, h Handle) wire.Body {
	return b.Uint32(h.Incarnation).Uint32(h.Slot).Uint32(h.Generation)
}

// ReadHandle decodes what AppendHandle wrote.
func ReadHandle(r *wire.Reader) Handle {
	return Handle{Incarnation: r.Uint32(), Slot: r.Uint32(), Generation: r.Uint32()}
}

// A key is a handle within its rank, in one word. No key is 0.
type key uint64

func (h Handle) key() key { return key(h.Generation)<<32 | key(h.Slot) }

func (k key) slot() uint32 { return uint32(k) }

const (
	tableSlots = 1 << 20
	entryBytes = 32
	tableBytes = tableSlots * entryBytes
	// Slot 0 holds the proof that a peer has mapped the right file.
	proofBytes = entryBytes
)

// A table is the mapped start of a rank's file. Only that rank writes it. An
// entry describes an allocation or a segment, and is valid while its first word
// holds its key.
type table []byte

// An entry is an extent of the file.
type entry struct {
	// segment is the key of the segment that an allocation lies in, and offset
	// is then within that segment. For a segment itself it is 0.
	segment       key
	offset, bytes int64
}

// A row is an entry as it lies in the table.
type row struct{ key, segment, offset, bytes atomic.Uint64 }

func (t table) row(k key) *row {
	return &(*[tableSlots]row)(unsafe.Pointer(unsafe.SliceData(t)))[k.slot()]
}

func (t table) live(k key) bool { return k.slot()-1 < tableSlots-1 && key(t.row(k).key.Load()) == k }

func (t table) read(k key) (entry, bool) {
	if !t.live(k) {
		return entry{}, false
	}
	r := t.row(k)
	e := entry{segment: key(r.segment.Load()), offset: int64(r.offset.Load()), bytes: int64(r.bytes.Load())}
	// The slot may have been reused meanwhile.
	return e, t.live(k)
}

func (t table) write(k key, e entry) {
	r := t.row(k)
	r.segment.Store(uint64(e.segment))
	r.offset.Store(uint64(e.offset))
	r.bytes.Store(uint64(e.bytes))
	r.key.Store(uint64(k))
}

func (t table) erase(k key) { t.row(k).key.Store(0) }
