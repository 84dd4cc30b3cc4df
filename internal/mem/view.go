package mem

import (
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/memfd"
)

var pageBytes = int64(os.Getpagesize())

// A segment is this process's mapping of part of a rank's file.
type segment struct {
	key    key
	memory []byte
	// users counts the pins, plus one while the view lists the segment. The
	// last one out unmaps it.
	users atomic.Int64
	lanes *lanes
}

func (s *segment) pin() bool {
	for {
		users := s.users.Load()
		if users == 0 || s.users.CompareAndSwap(users, users+1) {
			return users != 0
		}
	}
}

func (s *segment) unpin() {
	if s.users.Add(-1) == 0 {
		s.lanes.waitOut()
		memfd.Unmap(s.memory)
	}
}

// discard gives the whole pages of a range of a mapping back to the system.
func discard(memory []byte) {
	if len(memory) == 0 {
		return
	}
	skip := -int64(uintptr(unsafe.Pointer(&memory[0]))) & (pageBytes - 1)
	if whole := (int64(len(memory)) - skip) &^ (pageBytes - 1); whole > 0 {
		// A failure only leaves the pages allocated until the rank ends.
		_ = unix.Madvise(memory[skip:][:whole], unix.MADV_REMOVE)
	}
}

// recentSegments is odd, since allocations with segments of their own take every other slot.
const recentSegments = 15

// A view is this process's access to the host memory of one rank, maybe its own.
type view struct {
	fd    int
	table table
	lanes *lanes

	// mu serialises changes to segments. The map is replaced, never changed,
	// so that a lookup takes no lock; recent, by slot, spares most of them the map.
	mu       sync.Mutex
	segments atomic.Pointer[map[key]*segment]
	recent   [recentSegments]atomic.Pointer[segment]
}

func newView(fd int, l *lanes) (*view, error) {
	memory, err := memfd.Map(fd, 0, tableBytes)
	if err != nil {
		return nil, err
	}
	v := &view{fd: fd, table: memory, lanes: l}
	v.segments.Store(&map[key]*segment{})
	return v, nil
}

// listed returns the segment with a key, which may have been unmapped since, or nil.
func (v *view) listed(k key) *segment {
	if s := v.recent[k.slot()%recentSegments].Load(); s != nil && s.key == k {
		return s
	}
	return v.recall(k)
}

func (v *view) recall(k key) *segment {
	s := (*v.segments.Load())[k]
	if s != nil {
		v.recent[k.slot()%recentSegments].Store(s)
	}
	return s
}

// pin returns the segment with a key, pinned, or nil if it has been freed.
func (v *view) pin(k key) (*segment, error) {
	if s := v.listed(k); s != nil && s.pin() {
		return s, nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	s := (*v.segments.Load())[k]
	if s == nil {
		e, live := v.table.read(k)
		if !live {
			return nil, nil // Freed is not a failure to map.
		}
		memory, err := memfd.Map(v.fd, e.offset, e.bytes)
		if err != nil {
			return nil, err
		}
		s = &segment{key: k, memory: memory, lanes: v.lanes}
		s.users.Store(1)
	}
	s.users.Add(1)
	v.relist(s)
	return s, nil
}

// relist adds a segment, unless it is nil, and lets go of those that their owner
// has freed. It needs mu.
func (v *view) relist(added *segment) {
	segments := maps.Clone(*v.segments.Load())
	if added != nil {
		segments[added.key] = added
	}
	maps.DeleteFunc(segments, func(k key, s *segment) bool {
		dead := !v.table.live(k)
		if dead {
			s.unpin()
		}
		return dead
	})
	v.segments.Store(&segments)
}

// prune unmaps freed segments.
func (v *view) prune() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.relist(nil)
}

// close needs every pin to be gone, and no more to come.
func (v *view) close() {
	for _, s := range *v.segments.Load() {
		s.unpin()
	}
	memfd.Unmap(v.table)
	_ = unix.Close(v.fd)
}
