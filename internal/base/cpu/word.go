package cpu

import "sync/atomic"

// A Word has one writer at a time, and any number of readers. A reader that sees a value also sees all earlier writes.
// Store is only a release, so unlike an atomic store it may become visible after the writer's later loads.
type Word struct{ value uint64 }

// Load is safe for concurrent use.
func (w *Word) Load() uint64 { return atomic.LoadUint64(&w.value) }

// Add adds n to the word. Only the writer may call it.
func (w *Word) Add(n uint64) { w.Store(w.Load() + n) }

// StoreFenced is like Store, but the value is visible before any of the writer's later loads happen.
func (w *Word) StoreFenced(v uint64) { atomic.StoreUint64(&w.value, v) }

// Claim is an atomic compare-and-swap, with which several writers can take turns.
func (w *Word) Claim(old, v uint64) bool { return atomic.CompareAndSwapUint64(&w.value, old, v) }
