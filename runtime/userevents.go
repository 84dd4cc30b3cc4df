package runtime

import (
	"reflect"
	"strings"

	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/task/codec"
)

// A rank that is given a user event is expected to trigger it. The watchdog is told where
// each one went, so that it can blame that rank and not the one that waits.

func holdsUserEvents(t reflect.Type) bool {
	signature, _ := codec.Signature(t) // A type that has none is never sent.
	return strings.Contains(signature, "UserEvent")
}

// noteSent tells the watchdog that the user events in a value are going to a rank, or to ledger.ManyRanks.
func noteSent[T any](core *ops.Core, value T, to int) {
	core.NoteSent(appendUserEvents(nil, reflect.ValueOf(&value).Elem()), to)
}

func appendUserEvents(ids []event.ID, v reflect.Value) []event.ID {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[UserEvent]():
		// Interface would refuse one in an unexported field.
		ids = append(ids, (*UserEvent)(v.Addr().UnsafePointer()).id)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			ids = appendUserEvents(ids, v.Field(i))
		}
	case (kind == reflect.Slice || kind == reflect.Array) && holdsUserEvents(v.Type().Elem()):
		for i := range v.Len() {
			ids = appendUserEvents(ids, v.Index(i))
		}
	}
	return ids
}
