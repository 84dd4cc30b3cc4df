package cpu

import "sync/atomic"

// A Word has one writer at a time, and any number of readers. A reader that sees a
// value also sees all that was written before it. Unlike with package atomic, the
// writer's later loads may come before its store is seen.
type Word struct{ value uint64 }

// Load is safe for concurrent use.
func (w *Word) Load() uint64 { return atomic.LoadUint64(&w.value) }

// Add is for the writer.
func (w *Word) Add(n uint64) { w.Store(w.Load() + n) }

// StoreFenced is Store, but seen before any of the writer's later loads.
func (w *Word) StoreFenced(v uint64) { atomic.StoreUint64(&w.value, v) }

// Claim stores v as StoreFenced does, if the word holds old. With it, writers can take turns.
func (w *Word) Claim(old, v uint64) bool { return atomic.CompareAndSwapUint64(&w.value, old, v) }
