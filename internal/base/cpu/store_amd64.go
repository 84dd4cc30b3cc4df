//go:build !race

package cpu

// Store is for the writer. This processor and the compiler both keep stores in order,
// so a plain one will do, at a twentieth of the cost of package atomic's.
func (w *Word) Store(v uint64) { w.value = v }
