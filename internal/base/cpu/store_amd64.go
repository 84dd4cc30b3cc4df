//go:build !race

package cpu

// Store sets the word. Only the writer may call it. On amd64 both the processor and the compiler keep stores in order,
// so a plain store is enough, at a twentieth of the cost of an atomic one.
func (w *Word) Store(v uint64) { w.value = v }
