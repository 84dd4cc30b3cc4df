// Package event keeps the events that one rank owns. An event that has succeeded costs no memory, and failures stay in
// a table of bounded size. event.go has the types, table.go creates and fires events, and watch.go notifies watchers.
package event

import (
	"fmt"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/wire"
)

// An ID names an event anywhere in the job. The zero ID has already succeeded.
type ID struct {
	// Number counts the owner's events from 1, and is never reused. Slot, its index in the owner's Table, is reused.
	Number      uint64
	Slot        uint32
	Rank        int32
	Incarnation uint32
}

func (id ID) String() string { return fmt.Sprintf("event %d:%d", id.Rank, id.Number) }

// Ref returns the name of the event in snapshots.
func (id ID) Ref() snapshot.Ref { return snapshot.Ref{Rank: int(id.Rank), Number: id.Number} }

// AppendID encodes id.
func AppendID(b wire.Body, id ID) wire.Body {
	return b.Uint64(id.Number).Uint32(id.Slot).Int32(id.Rank).Uint32(id.Incarnation)
}

// ReadID decodes what AppendID wrote.
func ReadID(r *wire.Reader) ID {
	return ID{Number: r.Uint64(), Slot: r.Uint32(), Rank: r.Int32(), Incarnation: r.Uint32()}
}

// A Failure is the result of an event that did not succeed. The events that depend on it share the same Failure.
type Failure struct {
	Err *fault.Error
	// Safe, unless it is zero, is a second event that fires when the failed operation can no longer access its memory.
	Safe ID
	// Refused, unless it is zero, is the event of the call that was refused with this failure.
	Refused ID
	// Observed is set, under the rank's lock, once the application or another rank has been given the failure.
	Observed bool
}

func (f *Failure) Error() string {
	if f.Safe != (ID{}) {
		return f.Err.Text + "; its memory may still be read or written, until the error's memory-safe event fires (runtime.MemorySafe in Go)"
	}
	return f.Err.Text
}

func (f *Failure) Unwrap() error { return f.Err }
