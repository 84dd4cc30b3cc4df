package ledger

import (
	"github.com/sluice/sluice/internal/base/cpu"
	"github.com/sluice/sluice/internal/base/snapshot"
)

// A WaitKind is a way in which a goroutine of the application waits inside Sluice.
type WaitKind uint8

// The kinds.
const (
	// Endless waits are for an event or in Close, with no deadline.
	Endless WaitKind = iota
	// AtLimit waits are for room under -ll:inflight, with no deadline.
	AtLimit
	// Timed waits are any that have a deadline.
	Timed
	waitKinds
)

// Waits counts the application's goroutines that wait inside Sluice.
type Waits struct {
	open  [waitKinds]cpu.Word
	begun cpu.Word
}

// Begin counts a wait until End. fresh says that the application may have done anything
// since its last, such as to set a timer.
func (w *Waits) Begin(kind WaitKind, fresh bool) {
	w.open[kind].Add(1)
	if fresh {
		w.begun.Add(1)
	}
}

// End undoes Begin.
func (w *Waits) End(kind WaitKind) { w.open[kind].Store(w.open[kind].Load() - 1) }

// Load needs no lock.
func (w *Waits) Load() snapshot.Waits {
	return snapshot.Waits{Endless: int(w.open[Endless].Load()), AtLimit: int(w.open[AtLimit].Load()), Timed: int(w.open[Timed].Load()), Begun: w.begun.Load()}
}
