// Package ledger records a rank's unfinished operations and its progress counters. The data path, which is the code
// that runs operations, writes them under the rank's lock. Observers, such as the watchdog, read them without that
// lock, so neither side ever waits for the other.
//
// The data path opens and closes entries (ledger.go, entry.go, site.go, feeders.go), updates counters (counters.go),
// times traced operations (timeline.go), and publishes confirmations (confirm.go). An observer takes snapshots
// (observe.go, expected.go), describes operations (describe.go), looks for deadlocks (graph.go), and reads recent
// operations (past.go).
package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/link"
)

const chunkEntries = 128

// A chunk keeps its entries' statuses together, so that a scan of a million entries reads 8 MB instead of 300 MB.
type chunk struct {
	// used counts the entries that are not free.
	used     cpu.Word
	statuses [chunkEntries]cpu.Word
	entries  [chunkEntries]Entry
}

// A Ledger holds one rank's entries and counters. Open, Close and every write of a [cpu.Word] need the rank's lock.
type Ledger struct {
	rank int

	chunks atomic.Pointer[[]*chunk]
	free   fifo.FreeList[Entry]
	// reading is the entry that an observer is reading. If it is freed meanwhile, it waits in deferred for reuse.
	reading  atomic.Pointer[Entry]
	deferred *Entry
	// readers lets only one observer at a time use reading. The data path never takes it.
	readers sync.Mutex

	// ended grows when an operation is abandoned or closed, except for copies, fills and reductions. Copies counts those.
	ended cpu.Word
	// clock is the coarse clock: the watchdog's time at its latest sample, which Tick sets.
	clock atomic.Int64
	links []atomic.Pointer[Link]
	past  past
	// See confirm.go for these.
	confirmations atomic.Pointer[Confirmations]
	unconfirmed   atomic.Pointer[[]int]
	// See expected.go for these.
	anyExpected  atomic.Bool
	lastExpected atomic.Pointer[Detail]

	// Traffic counts the bytes that this rank has moved.
	Traffic Traffic
	// Copies counts the copies that this rank requested.
	Copies Counts
	// Copier and GPU show the progress of the local copy threads and of the GPUs.
	Copier, GPU Work
	Waits       Waits
	// CreditStalls counts the times that something had to wait for a peer's credit.
	CreditStalls atomic.Uint64
	// TasksHeld is set while no task may start, because the application's Setup function has yet to return.
	TasksHeld atomic.Bool

	// Tracer is nil unless the rank keeps traces. It is set before the first operation.
	Tracer Tracer
}

// New returns the ledger of one rank in a job of the given size.
func New(rank, ranks int) *Ledger {
	l := &Ledger{rank: rank, links: make([]atomic.Pointer[Link], ranks)}
	l.chunks.Store(new([]*chunk))
	l.confirmations.Store(new(Confirmations))
	l.SetUnconfirmed(nil)
	l.past.epoch = time.Now()
	l.Traffic.rows = make([]atomic.Pointer[[]atomic.Uint64], ranks)
	return l
}

// Link returns the counters of the link to a peer. It allocates them on first use.
func (l *Ledger) Link(peer int) *Link {
	if l.links[peer].Load() == nil {
		l.links[peer].CompareAndSwap(nil, new(Link))
	}
	return l.links[peer].Load()
}

// LinkCounters returns the part of Link that package link writes.
func (l *Ledger) LinkCounters(peer int) *link.Counters { return &l.Link(peer).Counters }

// Open returns an entry that observers do not see yet. Its Info is left over from an earlier operation.
func (l *Ledger) Open() *Entry {
	if l.free.Empty() {
		l.grow()
	}
	e := l.free.Get()
	e.created, e.began = time.Duration(l.clock.Load()), l.past.now()
	e.After, e.Outcome = e.After[:0], Outcome{}
	e.status.Store(uint64(vacant)) // This clears the earlier operation's flags.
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
	chunks := append(*l.chunks.Load(), c) // An observer may still be using the shorter slice.
	l.chunks.Store(&chunks)
}

// Abandon records that an operation has given its result, though its entry stays open until its work stops. That is
// progress, because the application can go on.
func (l *Ledger) Abandon(e *Entry, outcome Outcome) {
	l.EndTimeline(e, outcome)
	if !e.Kind.MovesData() {
		l.ended.Add(1)
	}
}

// Close ends an operation's entry. The entry joins the recent operations, and the one that it displaces is freed.
func (l *Ledger) Close(e *Entry) {
	if e.Timeline != nil {
		l.EndTimeline(e, e.Outcome)
	}
	if !e.Kind.MovesData() {
		l.ended.Add(1)
	}
	// The recent operations include a copy as a whole, but not its pieces.
	if !status(e.status.Load()).has(Partial) {
		e = l.past.retire(e)
	}
	if e == nil {
		return
	}
	// An observer stores reading and then loads the status. This code stores the status and then loads reading, so at
	// least one of the two sees the other's store.
	e.status.StoreFenced(uint64(vacant))
	if l.reading.Load() == e {
		e, l.deferred = l.deferred, e // The observer has finished with the entry that was deferred before.
		if e == nil {
			return
		}
	}
	e.chunk.used.Store(e.chunk.used.Load() - 1)
	l.free.Put(e)
}
