package untyped

import (
	"context"
	"fmt"
	"hash/crc32"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/task/codec"
)

// MaxValueBytes limits an encoded value, as tasks, messages and collectives each do.
const MaxValueBytes = min(task.MaxValueBytes, message.MaxValueBytes, collective.MaxValueBytes)

// A Type is the encoding of the values that ranks exchange.
type Type struct {
	// Name is the signature, shortened if it is long. Ranks compare these, since their programs may name a type differently.
	Name            string
	schema          *codec.Schema
	HoldsUserEvents bool
}

// types caches a *Type for each reflect.Type and each signature, since every call on a value needs one. A C program can
// make up any number of signatures, such as "[N]float64" for each N, so the cache is emptied after every maxTypes.
var (
	types     sync.Map
	typesMade atomic.Uint64
)

const maxTypes = 1024

// TypeOf returns the encoding of a Go type.
func TypeOf(t reflect.Type) (*Type, error) {
	if known, found := types.Load(t); found {
		return known.(*Type), nil
	}
	signature, err := codec.Signature(t)
	if err != nil {
		return nil, fmt.Errorf("%w; use numbers, bools, strings, regions, events, and arrays, slices and structs of them", err)
	}
	return newType(t, signature)
}

// ParseType returns the encoding that a signature names. It ignores spaces.
func ParseType(signature string) (*Type, *fault.Error) {
	if known, found := types.Load(signature); found {
		return known.(*Type), nil
	}
	t, err := newType(signature, strings.Join(strings.Fields(signature), ""))
	if err != nil {
		return nil, fault.New(fault.Invalid, "%q is no signature: %w", format.Shorten(signature, 200), err)
	}
	return t, nil
}

func newType(key any, signature string) (*Type, error) {
	schema, err := codec.Parse(signature)
	if err != nil {
		return nil, err
	}
	t := &Type{Name: abridge(signature), schema: schema, HoldsUserEvents: strings.Contains(signature, "UserEvent")}
	if typesMade.Add(1)%maxTypes == 0 {
		types.Clear()
	}
	types.Store(key, t)
	return t, nil
}

// abridge shortens a signature, and keeps different ones apart.
func abridge(signature string) string {
	const longest = 32
	if len(signature) > longest {
		return fmt.Sprintf("%s... #%08x", signature[:longest/2], crc32.ChecksumIEEE([]byte(signature)))
	}
	return signature
}

// Check returns an error unless encoded is a value of the type.
func (t *Type) Check(encoded []byte) *fault.Error {
	if _, err := t.schema.Walk(encoded); err != nil {
		return fault.New(fault.Invalid, "the %d B given are no value of the type %s: %w", len(encoded), t.Name, err)
	}
	return nil
}

// NoteSent tells the watchdog that the user events in a value are going to a rank, or to ledger.ManyRanks. A rank that
// is given one is expected to trigger it, so the watchdog can blame that rank and not the one that waits.
func (r *Rank) NoteSent(t *Type, encoded []byte, to int) {
	if !t.HoldsUserEvents {
		return
	}
	found, _ := t.schema.Walk(encoded) // The value has been checked, or Go has encoded it.
	ids := make([]event.ID, len(found))
	for i := range found {
		reader := wire.NewReader(found[i])
		ids[i] = event.ReadID(&reader)
	}
	r.Core.NoteSent(ids, to)
}

func (r *Rank) inJob(rank int) bool { return rank >= 0 && rank < r.Core.Node.Ranks() }

// SendValue sends an encoded value, which becomes the engine's.
func (r *Rank) SendValue(ctx context.Context, call *message.Call, t *Type, encoded []byte, after []event.ID) event.ID {
	if r.inJob(call.Peer) {
		r.NoteSent(t, encoded, call.Peer)
	}
	return r.Messages.SendValue(ctx, call, t.Name, encoded, after)
}
