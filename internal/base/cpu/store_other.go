//go:build !amd64 || race

package cpu

// Store sets the word. Only the writer may call it.
func (w *Word) Store(v uint64) { w.StoreFenced(v) }
