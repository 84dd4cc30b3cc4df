// Package mem keeps a rank's allocations, and maps those of the other ranks on its host.
//
// A rank's host memory is one sparse file. It starts with a table of allocations (table.go) and a page for each peer
// that maps the file (hold.go). The rest is divided into segments, which are mapped separately and from which
// allocations are cut (alloc.go, host.go). A process maps the parts that it needs through a fileView (view.go,
// peer.go). In this package, "view" means that, and never a view of a region. GPU memory, page-locked memory and
// attached memory lie outside the file (block.go, gpu.go).
//
// The bytes of a freed allocation are used again, so every access to the file uses a hazard pointer, called a hold:
//
//  1. The process that accesses an allocation first publishes a hold on its slot (hold.go), and then checks in the
//     table that the allocation is live.
//  2. Free first erases the allocation from the table, and then looks for holds (reclaim.go).
//
// At least one of the two therefore sees the other. Free does not wait for a hold. It keeps the allocation's slot,
// bytes and segment out of use until the hold has gone (sweep.go). A copy that races with Free therefore never touches
// another allocation's bytes, even if its process is stopped halfway. It learns of the Free when it releases its hold.
package mem

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/wire"
)

// AppendHandle encodes h.
func AppendHandle(b wire.Body, h region.Handle) wire.Body {
	return b.Uint32(h.Incarnation).Uint32(h.Slot).Uint32(h.Generation)
}

// ReadHandle decodes what AppendHandle wrote.
func ReadHandle(r *wire.Reader) region.Handle {
	return region.Handle{Incarnation: r.Uint32(), Slot: r.Uint32(), Generation: r.Uint32()}
}

// A key is a generation and a slot in one word. It identifies an allocation or a segment within its rank. No key is 0,
// and none has slot 0.
type key uint64

func keyOf(h region.Handle) key { return key(h.Generation)<<32 | key(h.Slot) }

func (k key) slot() uint32 { return uint32(k) }

const (
	slotBits     = 20
	tableSlots   = 1 << slotBits
	segmentSlots = 1 << 16
	// tableBytes is a multiple of every page size.
	tableBytes = int64(unsafe.Sizeof(table{})+1<<16-1) &^ (1<<16 - 1)
)

// A table is the start of a rank's file. A row is valid while its first word holds its key.
type table struct {
	// proof shows a peer that it has mapped the right file.
	proof [memfd.ProofBytes]byte
	// holdPagesTaken counts the attempts of peers to take a hold page.
	holdPagesTaken atomic.Uint64
	// segmentsEnded counts the segments that the owner has ended, so that peers know when to unmap some.
	segmentsEnded atomic.Uint64
	_             [lineBytes - memfd.ProofBytes - 16]byte

	segments [segmentSlots]segmentRow
	rows     [tableSlots]row
}

// A segmentRow says where a segment lies in the file.
type segmentRow struct {
	key           atomic.Uint64
	offset, bytes atomic.Int64
}

// A row says where an allocation lies in a segment. While its slot is held, only key and pins change.
type row struct {
	key, segment atomic.Uint64
	bytes        atomic.Int64
	offset       atomic.Uint32
	// pins counts the pins of peers that found no free word in their hold pages.
	pins atomic.Int32
}

func (t *table) row(k key) *row { return &t.rows[k.slot()%tableSlots] }

// live reports whether an allocation exists. It accepts any key: one whose slot is out of range matches no row.
func (t *table) live(k key) bool { return k != 0 && key(t.row(k).key.Load()) == k }

func (t *table) segmentRow(k key) *segmentRow { return &t.segments[k.slot()%segmentSlots] }

// keys hands out keys that have never been used. It is safe for concurrent use.
type keys struct {
	// slots is one more than the highest slot.
	slots uint32

	mu sync.Mutex
	// spare holds the last key of each free slot.
	spare    []key
	lastSlot uint32
}

func (ks *keys) take() (key, error) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if n := len(ks.spare); n > 0 {
		k := ks.spare[n-1]
		ks.spare = ks.spare[:n-1]
		return k + 1<<32, nil
	}
	if ks.lastSlot == ks.slots-1 {
		return 0, fmt.Errorf("a rank can have about %d such allocations at a time; make fewer and take parts of them with Sub", ks.slots)
	}
	ks.lastSlot++
	return 1<<32 | key(ks.lastSlot), nil
}

// retire makes a key's slot available again, unless its generation would wrap.
func (ks *keys) retire(k key) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if k>>32 < math.MaxUint32 {
		ks.spare = append(ks.spare, k)
	}
}
