//go:build !amd64 || race

package cpu

// Store is for the writer.
func (w *Word) Store(v uint64) { w.StoreFenced(v) }
