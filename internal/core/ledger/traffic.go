package ledger

import "sync/atomic"

// CountedBytes is the size from which counting an instant copy's bytes costs little
// beside moving them.
const CountedBytes = 4 << 10

// WorthCounting reports whether an instant copy of a size belongs in Traffic.
func (l *Ledger) WorthCounting(bytes int64) bool { return bytes >= CountedBytes || l.past.exact }

// Traffic counts the bytes of completed copies by source and destination. The rank
// that moves them counts them, so the sources are this rank and those whose memory it
// maps. It is safe for concurrent use.
type Traffic struct {
	rows []atomic.Pointer[[]atomic.Uint64]
}

// Add allocates only for the first bytes from a source.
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
