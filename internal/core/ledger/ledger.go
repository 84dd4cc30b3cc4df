// Package ledger records a rank's unfinished operations and its progress marks.
// The data path writes it and one observer reads it, and neither ever waits for
// the other.
package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/link"
)

const chunkEntries = 128

// A chunk keeps its entries' statuses together, so that the observer's look at a million
// of them reads 8 MB and not 300.
type chunk struct {
	// used counts the entries that are not free.
	used     cpu.Word
	statuses [chunkEntries]cpu.Word
	entries  [chunkEntries]Entry
}

// A Ledger holds the entries and marks of one rank. The owner serialises Open
// and Close with its lock; it also guards the writes of each [cpu.Word].
type Ledger struct {
	rank int

	chunks atomic.Pointer[[]*chunk]
	free   fifo.FreeList[Entry]
	// reading is the entry whose Info the observer is reading. An entry that
	// closes meanwhile waits in deferred, and is not reused yet.
	reading  atomic.Pointer[Entry]
	deferred *Entry

	// readers lets one goroutine at a time be that observer. The owner never takes it.
	readers sync.Mutex

	// ended counts the operations that have closed and are in no other count.
	ended cpu.Word
	// clock is the observer's coarse time.
	clock atomic.Int64
	links []atomic.Pointer[Link]
	past  past
	// See confirm.go for these.
	confirmations atomic.Pointer[Confirmations]
	unconfirmed   atomic.Pointer[[]int]

	// Traffic counts the bytes that this rank has moved.
	Traffic Traffic
	// Copies counts the copies that this rank requested.
	Copies Counts
	// Copier and GPU are the marks of the work that needs no peer.
	Copier, GPU Work
	// Waits counts the goroutines that wait for the operations.
	Waits Waits
	// CreditStalls counts the times that something had to wait for a peer's credit.
	CreditStalls atomic.Uint64

	// Tracer is nil unless the rank keeps traces. It is set before the first operation.
	Tracer Tracer
}

// Counts are counts of copies.
type Counts struct {
	// Instant counts, by path, those that were done before their submit
	// returned. They have no entry and are in no other count.
	Instant   [region.Paths]atomic.Uint64
	Started   cpu.Word
	Completed [region.Paths]cpu.Word
	Failed    cpu.Word
	// Bytes are those of the instant and the completed. It is nil, since counting them
	// costs a little, unless it was set before the first operation.
	Bytes *ByPath
	// Elsewhere, unless it is nil, returns the instant copies that their mover counts for
	// itself. It is set before the observer starts, and takes no lock.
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
		instant := byPath[path] + c.Instant[path].Load()
		byPath[path] = instant + c.Completed[path].Load()
		started += instant
		completed += byPath[path]
	}
	return started + c.Started.Load(), completed, byPath
}

// Work counts the pieces given to a local queue, and those it has finished.
type Work struct{ Given, Finished atomic.Uint64 }

// A Link holds the marks of the connection to one peer.
type Link struct {
	link.Counters
	// WaitsForRoom is set while a task of the peer's waits for room for its argument.
	WaitsForRoom atomic.Bool
	// GPUPuts counts the unfinished copies that hand the link a GPU's memory.
	GPUPuts atomic.Int32
	// GivenUp is set once a verdict has barred the peer.
	GivenUp atomic.Bool
}

// New returns the ledger of one rank in a job of the given size.
func New(rank, ranks int) *Ledger {
	l := &Ledger{rank: rank, links: make([]atomic.Pointer[Link], ranks)}
	l.chunks.Store(new([]*chunk))
	l.past.epoch, l.Traffic.rows = time.Now(), make([]atomic.Pointer[[]atomic.Uint64], ranks)
	return l
}

// Link returns the marks of a peer, which it makes on first use.
func (l *Ledger) Link(peer int) *Link {
	if l.links[peer].Load() == nil {
		l.links[peer].CompareAndSwap(nil, new(Link))
	}
	return l.links[peer].Load()
}

// LinkCounters returns the part of Link that package link writes.
func (l *Ledger) LinkCounters(peer int) *link.Counters { return &l.Link(peer).Counters }

// Open returns an entry with stale Info, which the observer does not see yet.
func (l *Ledger) Open() *Entry {
	if l.free.Empty() {
		l.grow()
	}
	e := l.free.Get()
	e.created, e.After = time.Duration(l.clock.Load()), e.After[:0]
	e.began, e.Outcome = l.past.now(), Outcome{}
	e.status.Store(uint64(vacant)) // No flag outlives an operation.
	e.chunk.used.Add(1)
	return e
}

func (l *Ledger) grow() {
	c := new(chunk)
	for i := range c.entries {
		e := &c.entries[i]
		e.chunk, e.status, e.After = c, &c.statuses[i], e.firstAfter[:0]
		l.free.Put(e)
	}
	chunks := append(*l.chunks.Load(), c) // The observer keeps the shorter slice.
	l.chunks.Store(&chunks)
}

// Close moves a completed operation to the ledger's past.
func (l *Ledger) Close(e *Entry) {
	if e.Timeline != nil {
		l.EndTimeline(e, e.Outcome)
	}
	if !e.Kind.MovesData() {
		l.ended.Add(1)
	}
	// The past has a copy once, and not its pieces.
	if !status(e.status.Load()).has(Partial) {
		e = l.past.retire(e)
	}
	if e == nil {
		return
	}
	// The observer stores reading and then loads the status; this does the
	// opposite, so at least one of the two sees the other.
	e.status.StoreFirst(uint64(vacant))
	if l.reading.Load() == e {
		// The observer has moved on from the entry that was deferred before.
		if e, l.deferred = l.deferred, e; e == nil {
			return
		}
	}
	e.chunk.used.Store(e.chunk.used.Load() - 1)
	l.free.Put(e)
}
