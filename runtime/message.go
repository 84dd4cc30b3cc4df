package runtime

import (
	"context"
	"reflect"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/untyped"
)

// AnySource and AnyTag let a receive match a message from any rank, or with any tag. Neither is -1, so a rank or a
// tag that was miscalculated is an error.
const (
	AnySource = message.AnySource
	AnyTag    = message.AnyTag
)

// A Message describes what a receive was matched with, like an MPI_Status.
type Message struct {
	// Source and Tag are the rank that sent the message, and the tag that it gave.
	Source, Tag int
	// Length counts the message's elements, and is 1 for a value. Bytes is their size.
	Length int
	Bytes  int64
}

// RecordMessage makes a receive describe its message in *m, before its event fires. It does so also for a message that
// does not fit.
func RecordMessage(m *Message) OpOption { return OpOption{message: m} }

// Listening tells the watchdog that a receive may wait for any time, as one for the next request to a service does. A
// receive with [AnySource] or [AnyTag] is always listening.
//
// A job in which only such receives wait is idle, and draws no warning while any rank could still send. If one is left
// at Close, it fails with [ErrClosed], but Close does not return that error.
func Listening() OpOption { return OpOption{listening: true} }

// Send sends the elements of src, a region of this rank, to a rank, which may be this one. The tag is any number from
// 0. Like MPI_Issend, it returns an event that succeeds once the message has been received. Until then, do not change
// src. So two ranks that exchange messages must both call Receive before they wait for their sends.
//
// The order of the calls decides the matching, as in MPI: a message goes to the earliest receive that matches it, and
// never overtakes an earlier one from the same rank. [After] delays only the data. If a precondition fails, the send
// keeps its place in that order, and the receive that matches it fails with the same error.
//
// [Runtime.Cancel] withdraws a message that has not been matched. The send's event then waits for the receiver's
// answer, and succeeds if the message was delivered after all. Send blocks at -ll:inflight like [Runtime.Copy]. A send
// that is refused takes no place in the order.
func (rt *Runtime) Send(ctx context.Context, to, tag int, src dma.Region, options ...OpOption) Event {
	call, after := rt.messageCall(ledger.Send, to, tag, ledger.Caller(), options, make([]event.ID, 0, usualPreconditions))
	return Event{rt.messages.Send(ctx, &call, openRegion(&src), after)}
}

// Receive receives a message from a rank or [AnySource], with a tag or [AnyTag], into dst, a region of this rank. Like
// MPI_Irecv, it returns an event that succeeds once the elements are visible in dst. Until then, do not use dst.
//
// The elements fill dst in row-major order, so the two shapes may differ. A shorter message leaves the rest of dst as
// it was; see [RecordMessage]. A longer one, or one of another element type, changes nothing and fails both ends with
// [ErrMismatch].
//
// Matching and [After] are as for [Runtime.Send]. [Runtime.Cancel] of a receive that has not been matched leaves every
// message for the other receives. Receive does not block at -ll:inflight, unless 262,144 receives are unfinished.
func (rt *Runtime) Receive(ctx context.Context, from, tag int, dst dma.Region, options ...OpOption) Event {
	call, after := rt.messageCall(ledger.Receive, from, tag, ledger.Caller(), options, make([]event.ID, 0, usualPreconditions))
	return Event{rt.messages.Receive(ctx, &call, openRegion(&dst), after)}
}

// SendValue is like [Runtime.Send], for a value that [ReceiveValue] receives. T is as for a task's argument: see
// [Register]. The value is copied before SendValue returns, and every 128 bytes of it count towards -ll:inflight.
func SendValue[T any](ctx context.Context, rt *Runtime, to, tag int, value T, options ...OpOption) Event {
	call, after := rt.messageCall(ledger.Send, to, tag, ledger.Caller(), options, make([]event.ID, 0, usualPreconditions))
	t, err := messageType[T]()
	if err != nil {
		return Event{rt.messages.Refuse(ledger.Send, &call, err)}
	}
	return Event{rt.untyped.SendValue(ctx, &call, t, codec.Append(nil, &value), after)}
}

// ReceiveValue is like [Runtime.Receive], for a value that [SendValue] sent. It sets *value before its event succeeds.
// A message of another type leaves *value as it was, and fails both ends with [ErrMismatch].
func ReceiveValue[T any](ctx context.Context, rt *Runtime, from, tag int, value *T, options ...OpOption) Event {
	call, after := rt.messageCall(ledger.Receive, from, tag, ledger.Caller(), options, make([]event.ID, 0, usualPreconditions))
	t, err := messageType[T]()
	if err == nil && value == nil {
		err = fault.New(fault.Invalid, "the pointer is nil; give the address of a variable of type %v", reflect.TypeFor[T]())
	}
	if err != nil {
		return Event{rt.messages.Refuse(ledger.Receive, &call, err)}
	}
	decoder := codec.For[T]()
	return Event{rt.messages.ReceiveValue(ctx, &call, t.Name, func(encoded []byte) error { return decoder.Decode(encoded, value) }, after)}
}

func (rt *Runtime) messageCall(kind ledger.Kind, peer, tag int, site ledger.Site, options []OpOption, after []event.ID) (message.Call, []event.ID) {
	call := message.Call{Peer: peer, Tag: tag, Site: site}
	if len(options) == 0 {
		return call, nil
	}
	s, after := rt.resolveWithoutSignal(kind, options, after)
	call.Label, call.Path, call.Limit = s.Label, s.Record, s.limit
	for i := range options {
		if m := options[i].message; m != nil {
			call.Status = (*message.Status)(m)
		}
		call.Listening = call.Listening || options[i].listening
	}
	return call, after
}

func messageType[T any]() (*untyped.Type, *fault.Error) {
	t, err := untyped.TypeOf(reflect.TypeFor[T]())
	if err != nil {
		return nil, fault.New(fault.Invalid, "a message cannot hold a %v: %w", reflect.TypeFor[T](), err)
	}
	return t, nil
}
