package mem

import (
	"sync"

	"github.com/sluice/sluice/internal/base/memfd"
)

// Searching for holds reads cache lines that copies write, so small allocations are reclaimed in batches.
const (
	batchCount = 64
	batchBytes = 1 << 20
)

// A freed is an allocation that has been erased from the table, but whose slot and place may
// still be held.
type freed struct {
	key key
	place
	// held is set once a hold on it has been found.
	held bool
}

// A quarantine keeps freed allocations until they are known not to be held.
type quarantine struct {
	mu   sync.Mutex
	list []freed
	// heldCount is how many in the list have been found held, and newBytes is the size of the others.
	heldCount int
	newBytes  int64
}

// add returns a batch to reclaim, if f completes one. The more allocations are held, the larger the batch, because each
// batch checks all of those again.
func (q *quarantine) add(f freed) []freed {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.list = append(q.list, f)
	q.newBytes += f.bytes
	if q.newBytes < batchBytes && len(q.list) < batchCount+2*q.heldCount {
		return nil
	}
	return q.empty()
}

func (q *quarantine) addHeld(f freed) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f.held = true
	q.list = append(q.list, f)
	q.heldCount++
}

func (q *quarantine) takeAll() []freed {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.empty()
}

func (q *quarantine) empty() (list []freed) {
	list, q.list, q.heldCount, q.newBytes = q.list, nil, 0, 0
	return list
}

func (q *quarantine) anyHeld() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.heldCount > 0
}

// reclaim makes the freed allocations without holds available again. It puts the others back in quarantine, and reports
// whether there were any. It may take long, so the caller must hold no lock that a copy takes.
func (s *Space) reclaim(batch []freed) (anyHeld bool) {
	if len(batch) == 0 {
		return false
	}
	holds := s.findHolds()
	for _, f := range batch {
		if !holds.has(f.key) {
			s.giveBack(f.place)
			s.keys.retire(f.key)
			continue
		}
		// The pages can be discarded at once. Any that the holder touches again are discarded when the hold has gone.
		if !f.held && f.bytes >= pageBytes {
			s.discard(f.place)
		}
		s.quarantine.addHeld(f)
		anyHeld = true
	}
	return anyHeld
}

// giveBack frees a place that no process can access any more.
func (s *Space) giveBack(p place) {
	pages := s.host.giveEdges(p)
	if pages.bytes == 0 {
		return
	}
	s.discard(pages)
	if unused := s.host.givePages(pages); unused != nil {
		s.system.Unmap(unused)
		s.refusedBytes.Store(0)
	}
}

// discard makes whole pages read as zeros.
func (s *Space) discard(pages place) {
	if at := pages.inFile(); s.system.Discard(s.own.fd, at.at, at.bytes) != nil {
		clear(pages.memory())
	}
	memfd.AnnounceRelease(pages.memory())
}
