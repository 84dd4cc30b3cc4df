package mem

import (
	"os"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/memfd"
)

var pageBytes = int64(os.Getpagesize())

// A segment is this process's mapping of part of a rank's file. The file's owner ends (removes) a segment only when
// none of its allocations is live or held, so a hold on an allocation also keeps the mapping in place.
type segment struct {
	key    key
	memory []byte
}

// A restriction says what a view may no longer be used for. It never decreases. A goroutine raises it and then checks
// for holds, or takes a hold and then checks it, so at least one of the two sees the other.
type restriction int32

const (
	cachedMovesEnded restriction = iota + 1
	movesEnded
	// dropped refuses pins too. The view is unmapped once it has no holds.
	dropped
)

// segmentBlock is a part of a view's index of segments.
type segmentBlock [256]atomic.Pointer[segment]

// A fileView is this process's access to the file of one rank, which may be its own.
type fileView struct {
	table       *table
	holds       *holds
	restriction atomic.Int32
	// ownPins counts this process's pins by slot. It is nil for a peer's memory.
	ownPins *[tableSlots]atomic.Int32

	fd int
	// header is the mapping of the table, and page that of the holds or of ownPins.
	header, page []byte
	wakeSweeper  func()
	// swept is the table's segmentsEnded at the last sweep.
	swept uint64

	// mu serializes changes to segments, which is read without it. Nothing is unmapped under it.
	mu       sync.Mutex
	segments [segmentSlots / len(segmentBlock{})]atomic.Pointer[segmentBlock]
	// replaced holds the mappings of ended segments whose slots have been used again.
	replaced []*segment

	// moves counts the moves within one rank and between two. Only the goroutine that has a lane writes its counts.
	moves [lanes]struct {
		_               [lineBytes - 16]byte
		within, between cpu.Word
	}
}

func tableAt(header []byte) *table { return (*table)(unsafe.Pointer(unsafe.SliceData(header))) }

// newOwnView maps this rank's own file. The view owns the descriptor, unless there is an error.
func newOwnView(fd int) (*fileView, error) {
	header, err := memfd.Map(fd, 0, holdPageOffset(holdPages))
	if err != nil {
		return nil, err
	}
	v := &fileView{fd: fd, header: header, table: tableAt(header), holds: new(holds)}
	v.page, err = memfd.Private(int64(unsafe.Sizeof(*v.ownPins)))
	if err != nil {
		memfd.Unmap(header)
		return nil, err
	}
	v.ownPins = (*[tableSlots]atomic.Int32)(unsafe.Pointer(unsafe.SliceData(v.page)))
	return v, nil
}

func (v *fileView) restricted(s restriction) bool { return restriction(v.restriction.Load()) >= s }

// restrict raises the view's restriction. The caller must hold the Space's mutex.
func (v *fileView) restrict(s restriction) { v.restriction.Store(max(v.restriction.Load(), int32(s))) }

// listed returns the mapping of a segment, or nil.
func (v *fileView) listed(k key) *segment {
	if block := v.segments[uint8(k>>8)].Load(); block != nil {
		if s := block[uint8(k)].Load(); s != nil && s.key == k {
			return s
		}
	}
	return nil
}

// A mapFunc is memfd.Map, or a function that makes a check and then calls it.
type mapFunc func(fd int, offset, bytes int64) ([]byte, error)

// mapSegment returns the mapping of a segment, and makes it if necessary. The segment must not end during the call.
func (v *fileView) mapSegment(k key, mapFile mapFunc) (*segment, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if s := v.listed(k); s != nil {
		return s, nil
	}
	row := v.table.segmentRow(k)
	memory, err := mapFile(v.fd, row.offset.Load(), row.bytes.Load())
	if err != nil {
		return nil, err
	}
	block := &v.segments[uint8(k>>8)]
	if block.Load() == nil {
		block.Store(new(segmentBlock))
	}
	s := &segment{key: k, memory: memory}
	if old := block.Load()[uint8(k)].Swap(s); old != nil {
		v.replaced = append(v.replaced, old)
	}
	return s, nil
}

// unlist removes a segment from the index. If it reports true, the caller must unmap the segment.
func (v *fileView) unlist(s *segment) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.segments[uint8(s.key>>8)].Load()[uint8(s.key)].CompareAndSwap(s, nil)
}

// takeSegments removes the segments that are not to be kept, for the caller to unmap.
func (v *fileView) takeSegments(keep func(key) bool) (taken []*segment) {
	for i := range v.segments {
		block := v.segments[i].Load()
		for j := 0; block != nil && j < len(block); j++ {
			if s := block[j].Load(); s != nil && !keep(s.key) && v.unlist(s) {
				taken = append(taken, s)
			}
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	taken, v.replaced = append(taken, v.replaced...), nil
	return taken
}

// close unmaps the view. It must have no holds, and must refuse new ones.
func (v *fileView) close(unmap func([]byte)) {
	for _, s := range v.takeSegments(func(key) bool { return false }) {
		unmap(s.memory)
	}
	unmap(v.header)
	if v.ownPins != nil {
		unmap(v.page)
	} else {
		// A move takes its lane before it can see that the view has been dropped, so the page's address must stay valid
		// while the view is reachable. Disconnect keeps the address, and releases the file.
		memfd.Disconnect(v.page)
		goruntime.AddCleanup(v, memfd.Unmap, v.page)
	}
	_ = unix.Close(v.fd)
}

func (v *fileView) hasReplaced() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.replaced) > 0
}
