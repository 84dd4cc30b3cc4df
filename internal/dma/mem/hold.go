package mem

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/memfd"
	"golang.org/x/sys/unix"
)

const (
	laneBits = 4
	lanes    = 1 << laneBits
)

// holds records which allocations of one fileView this process is accessing. A hold is either a lane, for a brief
// memcpy, or a pin. For a peer's memory it lies in this process's hold page in the peer's file, where the peer can read
// it even while this process is stopped.
type holds struct {
	lines [lanes]holdLine
	// countedPins is how many pins found their line full, and are counted in the table's rows instead.
	countedPins atomic.Int64
}

// A holdLine is a cache line of words that hold claims. A word is taken with one atomic instruction, and released with
// a plain store of 0.
type holdLine struct {
	// lane is the word for a move (move.go). A move never blocks while it has the lane.
	lane cpu.Word
	pins [lineBytes/8 - 1]cpu.Word
}

// A claim packs the table slots of up to three held allocations into one word. The first two are in the file of the
// view that has the claim, and the third is in the claiming process's own file. Slot 0 stands for none.
type claim uint64

func claimOf(first, second, own key) uint64 {
	const mask = tableSlots - 1
	return 1<<63 | uint64(first&mask|second&mask<<slotBits|own&mask<<(2*slotBits))
}

func (c claim) slot(i int) uint32 { return uint32(c>>(i*slotBits)) % tableSlots }

// myLane hashes the address of the stack, so that a goroutine keeps to one line and seldom shares it.
func myLane() uint64 {
	var here byte
	return uint64(uintptr(unsafe.Pointer(&here))>>11) * 0x9e3779b97f4a7c15 >> (64 - laneBits)
}

// claims yields the words that are taken.
func (h *holds) claims(yield func(claim) bool) {
	for i := range h.lines {
		line := &h.lines[i]
		if c := line.lane.Load(); c != 0 && !yield(claim(c)) {
			return
		}
		for j := range line.pins {
			if c := line.pins[j].Load(); c != 0 && !yield(claim(c)) {
				return
			}
		}
	}
}

func (h *holds) idle() bool {
	for range h.claims {
		return false
	}
	return h.countedPins.Load() == 0
}

// awaitLanes returns once each lane has been seen free.
func (v *fileView) awaitLanes() {
	for i := range lanes {
		for v.holds.lines[i].lane.Load() != 0 {
			goruntime.Gosched()
		}
	}
	goruntime.KeepAlive(v)
}

// A pin is a hold that may last long. It has either a word or a counter.
type pin struct {
	word    *cpu.Word
	counter *atomic.Int32
}

// pin takes a hold on a slot, unless the view has been dropped.
func (v *fileView) pin(k key) (p pin, ok bool) {
	if v.ownPins != nil {
		p.counter = &v.ownPins[k.slot()%tableSlots]
		p.counter.Add(1)
		return p, true
	}
	words := &v.holds.lines[myLane()].pins
	for i := range words {
		if word := &words[i]; word.Load() == 0 && word.Claim(0, claimOf(k, 0, 0)) {
			if v.restricted(dropped) {
				v.releaseWord(word)
				return pin{}, false
			}
			return pin{word: word}, true
		}
	}
	v.holds.countedPins.Add(1)
	if v.restricted(dropped) {
		v.uncount()
		return pin{}, false
	}
	p.counter = &v.table.row(k).pins
	p.counter.Add(1)
	return p, true
}

func (v *fileView) unpin(p pin) {
	if p.word != nil {
		v.releaseWord(p.word)
		return
	}
	p.counter.Add(-1)
	if v.ownPins == nil {
		v.uncount()
	}
}

// releaseWord clears a word of the view's holds. It keeps the view alive, because the word's page is unmapped with it.
func (v *fileView) releaseWord(word *cpu.Word) {
	word.Store(0)
	goruntime.KeepAlive(v)
}

func (v *fileView) uncount() {
	v.holds.countedPins.Add(-1)
	goruntime.KeepAlive(v)
}

// heldSlots is the set of holds that the owner of a file has found on it.
type heldSlots struct {
	own     *fileView
	claimed map[uint32]bool
	// counted is set if a live peer has pins that are counted in rows. Otherwise any such count was left by a dead
	// peer.
	counted bool
}

// findHolds returns a set that includes every hold on the allocations that were erased before the call.
func (s *Space) findHolds() heldSlots {
	found := heldSlots{own: s.own, claimed: map[uint32]bool{}}
	add := func(h *holds) {
		for c := range h.claims {
			found.claimed[c.slot(0)], found.claimed[c.slot(1)] = true, true
		}
		found.counted = found.counted || h.countedPins.Load() != 0
	}
	add(s.own.holds)
	for _, v := range s.views.Load().peers {
		for c := range v.holds.claims {
			found.claimed[c.slot(2)] = true
		}
		goruntime.KeepAlive(v)
	}
	for page := range int64(min(s.own.table.holdPagesTaken.Load(), holdPages)) {
		if h := s.own.peerHolds(page); !h.idle() && holdPageIsLocked(s.own.fd, page) {
			add(h)
		}
	}
	return found
}

func (h heldSlots) has(k key) bool {
	return h.claimed[k.slot()] || h.own.ownPins[k.slot()].Load() != 0 || h.counted && h.own.table.row(k).pins.Load() != 0
}

// A peer that maps a rank's file keeps its holds in a page of that file, and takes a file lock on the page. The kernel
// releases the lock exactly when the peer has no descriptor or mapping of the file left. The lock therefore
// distinguishes a stopped process from a dead one.

const holdPages = 1024

func holdPageOffset(page int64) int64 { return tableBytes + page*pageBytes }

func holdPageLock(page int64) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: holdPageOffset(page), Len: 1}
}

func holdsAt(page []byte) *holds { return (*holds)(unsafe.Pointer(unsafe.SliceData(page))) }

// peerHolds returns the holds in a page. Only the file's owner may call it, because only the owner maps all the pages.
func (v *fileView) peerHolds(page int64) *holds { return holdsAt(v.header[holdPageOffset(page):]) }

// holdPageIsLocked reports whether a live peer has the page. If it cannot tell, it reports true.
func holdPageIsLocked(fd int, page int64) bool {
	lock := holdPageLock(page)
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

// takeHoldPage locks, maps and clears a page that no live peer has.
func takeHoldPage(fd int, t *table) ([]byte, error) {
	for range holdPages {
		page := int64((t.holdPagesTaken.Add(1) - 1) % holdPages)
		err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, holdPageLock(page))
		if errors.Is(err, unix.EAGAIN) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("lock a page of shared memory: %w", err)
		}
		memory, err := memfd.Map(fd, holdPageOffset(page), pageBytes)
		clear(memory)
		return memory, err
	}
	return nil, fmt.Errorf("%d other ranks have mapped it already", holdPages)
}
