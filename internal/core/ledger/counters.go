package ledger

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/link"
)

// A WaitKind is a way in which a goroutine of the application waits inside Sluice.
type WaitKind uint8

// The kinds.
const (
	Endless WaitKind = iota // For an event or in Close, with no deadline.
	AtLimit                 // For room under -ll:inflight, with no deadline.
	Timed                   // Any wait that has a deadline.
	waitKinds
)

// Waits counts the application's goroutines that wait inside Sluice.
type Waits struct {
	open  [waitKinds]cpu.Word
	begun cpu.Word
}

// Begin counts a wait until End. fresh means that the application may have run since its last wait, and so may have
// done something that will end this one, such as setting a timer.
func (w *Waits) Begin(kind WaitKind, fresh bool) {
	w.open[kind].Add(1)
	if fresh {
		w.begun.Add(1)
	}
}

// End undoes Begin.
func (w *Waits) End(kind WaitKind) { w.open[kind].Store(w.open[kind].Load() - 1) }

// Load returns the counts. It needs no lock.
func (w *Waits) Load() snapshot.Waits {
	return snapshot.Waits{Endless: int(w.open[Endless].Load()), AtLimit: int(w.open[AtLimit].Load()), Timed: int(w.open[Timed].Load()), Begun: w.begun.Load()}
}

// Counts counts copies, fills and reductions.
type Counts struct {
	// Immediate counts the immediate copies, which end inside their submit. They have no entry, and are not in Started.
	Immediate ByPath
	Started   cpu.Word
	Completed [region.Paths]cpu.Word
	Failed    cpu.Word
	// Bytes counts the bytes of immediate and completed copies. Counting them takes time, so it is nil unless it is set
	// before the first operation.
	Bytes *ByPath
	// Elsewhere, unless it is nil, returns the immediate copies that the DMA engine counts outside the ledger. It is set
	// before any observer starts, and takes no lock.
	Elsewhere func() [region.Paths]uint64
}

// ByPath is a count for each path.
type ByPath [region.Paths]atomic.Uint64

// Load returns the totals, with the completed copies by path.
func (c *Counts) Load() (started, completed uint64, byPath [region.Paths]uint64) {
	if c.Elsewhere != nil {
		byPath = c.Elsewhere()
	}
	for path := range byPath {
		immediate := byPath[path] + c.Immediate[path].Load()
		byPath[path] = immediate + c.Completed[path].Load()
		started += immediate
		completed += byPath[path]
	}
	return started + c.Started.Load(), completed, byPath
}

// Work counts the pieces of work that a local queue has been given, and those that it has finished.
type Work struct{ Given, Finished atomic.Uint64 }

// A Link holds the counters and flags of the link to one peer.
type Link struct {
	link.Counters
	// WaitsForRoom is set while one of the peer's tasks waits for room for its argument.
	WaitsForRoom atomic.Bool
	// GPUPuts counts the unfinished copies whose RDMA writes to the peer use GPU memory.
	GPUPuts atomic.Int32
	// GivenUp is set once a verdict has closed the link.
	GivenUp atomic.Bool
}

// CountedBytes is the size from which counting an immediate copy's bytes costs little compared with copying them.
const CountedBytes = 4 << 10

// WorthCounting reports whether an immediate copy of this size is to be added to Traffic.
func (l *Ledger) WorthCounting(bytes int64) bool { return bytes >= CountedBytes || l.past.exact }

// Traffic counts the bytes of completed copies by source and destination. The rank that moves the bytes counts them,
// so the sources are this rank and the ranks whose memory it maps. It is safe for concurrent use.
type Traffic struct {
	rows []atomic.Pointer[[]atomic.Uint64]
}

// Add counts some bytes. It allocates only the first time that it sees a source.
func (t *Traffic) Add(src, dst int, bytes int64) {
	if t.rows[src].Load() == nil {
		t.rows[src].CompareAndSwap(nil, new(make([]atomic.Uint64, len(t.rows))))
	}
	(*t.rows[src].Load())[dst].Add(uint64(bytes))
}

// Each calls f for every pair of ranks that has bytes.
func (t *Traffic) Each(f func(src, dst int, bytes uint64)) {
	for src := range t.rows {
		row := t.rows[src].Load()
		for dst := 0; row != nil && dst < len(*row); dst++ {
			if bytes := (*row)[dst].Load(); bytes > 0 {
				f(src, dst, bytes)
			}
		}
	}
}
