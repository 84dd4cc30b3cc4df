package mem

import (
	"fmt"
	"math"
	"math/bits"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// lineBytes keeps allocations off each other's cache lines.
	lineBytes = 64
	// Allocations of up to a quarter of segmentBytes share segments.
	segmentBytes    = 64 << 20
	minSegmentBytes = 2 << 20
	// arenaBits is how many low bits of a position (see pool.free) are the offset in a segment.
	arenaBits = 47
)

// An arena is one of this rank's own segments, with the allocator's state for it.
type arena struct {
	*segment
	pool   *pool
	inFile extent
}

func (a *arena) whole() extent { return extent{int64(a.key.slot()) << arenaBits, a.inFile.bytes} }

func offsetInArena(position int64) int64 { return position % (1 << arenaBits) }

// A pool has the segments for allocations of similar sizes. This keeps a small, long-lived allocation from keeping
// alive the page tables of many large ones that have been freed.
type pool struct {
	// footprintBytes is the largest allocation, rounded up by footprint, that the pool takes.
	footprintBytes int64
	// segmentBytes is the size that its segments grow to, or 0 if each allocation has its own.
	segmentBytes int64

	// free holds positions, each made of a segment's slot and an offset in that segment. Every whole page in it is a
	// hole in the file.
	free  freeList
	bytes int64
	// spare is the one empty segment that is kept for later allocations, or nil.
	spare *arena
}

// A hostAllocator cuts allocations from the rank's own file.
type hostAllocator struct {
	view        *fileView
	segmentKeys keys

	// mu guards the rest. No copy takes it, and nothing is unmapped or discarded under it.
	mu        sync.Mutex
	pools     [4]pool
	arenas    map[uint32]*arena // by slot
	addresses extentSet
	fileBytes int64
	freeFile  freeList
}

func newHostAllocator(v *fileView) *hostAllocator {
	h := &hostAllocator{
		view: v, segmentKeys: keys{slots: segmentSlots}, arenas: map[uint32]*arena{}, addresses: newExtentSet(),
		fileBytes: int64(len(v.header)), freeFile: newFreeList(),
		pools: [...]pool{
			{footprintBytes: pageBytes - lineBytes, segmentBytes: segmentBytes / 8},
			{footprintBytes: 256 << 10, segmentBytes: segmentBytes / 2},
			{footprintBytes: segmentBytes / 4, segmentBytes: segmentBytes},
			{footprintBytes: math.MaxInt64},
		},
	}
	for i := range h.pools {
		h.pools[i].free = newFreeList()
	}
	return h
}

// footprint returns how many bytes of a segment an allocation takes. Even an empty allocation takes some, so that it
// needs no special case.
func footprint(bytes int64) int64 {
	if bytes < pageBytes {
		return roundUp(max(bytes, 1), lineBytes)
	}
	return roundUp(bytes, pageBytes)
}

func addressesOf(memory []byte) extent {
	return extent{int64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), int64(len(memory))}
}

// A place is a range of positions in an arena.
type place struct {
	arena *arena
	extent
}

func (p place) memory() []byte { return p.arena.memory[offsetInArena(p.at):][:p.bytes] }
func (p place) inFile() extent { return extent{p.arena.inFile.at + offsetInArena(p.at), p.bytes} }

// take returns a free place. Its bytes are zero, unless it is smaller than a page.
func (h *hostAllocator) take(footprint int64, mapFile mapFunc) (place, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &h.pools[0]
	for i := 1; footprint > p.footprintBytes; i++ {
		p = &h.pools[i]
	}
	taken, found := p.free.take(footprint)
	if !found {
		if err := h.addArena(p, footprint, mapFile); err != nil {
			return place{}, err
		}
		taken, _ = p.free.take(footprint)
	}
	a := h.arenas[uint32(taken.at>>arenaBits)]
	if p.spare == a {
		p.spare = nil
	}
	return place{a, taken}, nil
}

// placeOf returns the place of an allocation, whose row must not change during the call.
func (h *hostAllocator) placeOf(r *row) place {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.arenas[key(r.segment.Load()).slot()]
	return place{a, extent{a.whole().at + int64(r.offset.Load()), footprint(r.bytes.Load())}}
}

// addArena adds a segment to a pool. Each new segment doubles the pool, until segments have their full size.
func (h *hostAllocator) addArena(p *pool, footprint int64, mapFile mapFunc) error {
	bytes := footprint
	if p.segmentBytes > 0 {
		bytes = min(1<<bits.Len64(uint64(max(minSegmentBytes, 4*footprint, p.bytes)-1)), p.segmentBytes)
	}
	k, err := h.segmentKeys.take()
	if err != nil {
		return err
	}
	a := &arena{pool: p}
	a.inFile, err = h.takeFromFile(bytes)
	if err != nil {
		h.segmentKeys.retire(k)
		return err
	}
	row := h.view.table.segmentRow(k)
	row.offset.Store(a.inFile.at)
	row.bytes.Store(bytes)
	a.segment, err = h.view.mapSegment(k, mapFile)
	if err != nil {
		h.freeFile.give(a.inFile)
		h.segmentKeys.retire(k)
		return explainAddressLimit(err)
	}
	row.key.Store(uint64(k))
	h.arenas[k.slot()] = a
	h.addresses.add(addressesOf(a.memory))
	p.bytes += bytes
	p.free.give(a.whole())
	return nil
}

func (h *hostAllocator) takeFromFile(bytes int64) (extent, error) {
	if taken, found := h.freeFile.take(bytes); found {
		return taken, nil
	}
	missing := bytes
	if last := h.freeFile.byPlace.before(h.fileBytes); last.end() == h.fileBytes {
		missing -= last.bytes
	}
	if err := checkFileLimit(h.fileBytes + missing); err != nil {
		return extent{}, err
	}
	if err := unix.Ftruncate(h.view.fd, h.fileBytes+missing); err != nil {
		return extent{}, fmt.Errorf("grow shared memory: %w", err)
	}
	h.freeFile.give(extent{h.fileBytes, missing})
	h.fileBytes += missing
	taken, _ := h.freeFile.take(bytes)
	return taken, nil
}

// giveEdges frees a place, except for the whole pages that become unused. It returns those pages, which the caller must
// discard and then pass to givePages.
func (h *hostAllocator) giveEdges(p place) (pages place) {
	h.mu.Lock()
	defer h.mu.Unlock()
	free := p.arena.pool.free
	merged := free.give(p.extent)
	start := max(roundUp(merged.at, pageBytes), roundDown(p.at, pageBytes))
	end := min(roundDown(merged.end(), pageBytes), roundUp(p.end(), pageBytes))
	if start < end {
		pages = place{p.arena, extent{start, end - start}}
		free.cut(merged, pages.extent)
	}
	return pages
}

// givePages frees pages that have been discarded. If that leaves a segment empty and it is not kept as the spare, it
// returns the mapping for the caller to unmap.
func (h *hostAllocator) givePages(pages place) (unused []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a, p := pages.arena, pages.arena.pool
	if p.free.give(pages.extent) != a.whole() {
		return nil
	}
	// Keep the larger of two empty segments, because it fits whatever the smaller one does.
	if p.segmentBytes > 0 && (p.spare == nil || p.spare.inFile.bytes < a.inFile.bytes) {
		a, p.spare = p.spare, a
	}
	if a == nil {
		return nil
	}
	p.free.cut(a.whole(), a.whole())
	p.bytes -= a.inFile.bytes
	delete(h.arenas, a.key.slot())
	h.addresses.remove(addressesOf(a.memory))
	h.view.unlist(a.segment)
	h.view.table.segmentRow(a.key).key.Store(0)
	h.view.table.segmentsEnded.Add(1)
	h.segmentKeys.retire(a.key)
	h.freeFile.give(a.inFile)
	return a.memory
}

func (h *hostAllocator) overlaps(addresses extent) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.addresses.overlaps(addresses)
}
