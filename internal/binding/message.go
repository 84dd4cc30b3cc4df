package binding

// #include "thread.h"
import "C"

import (
	"bytes"
	"unsafe"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/collective/message"
	"github.com/sluice/sluice/internal/core/ledger"
)

// message reads the arguments that all sends and receives share.
func (c *call) message(o *options, kind ledger.Kind, peer C.int, tag C.int64_t, given *C.sluice_options) message.Call {
	m := message.Call{Peer: int(peer), Tag: int(tag), Site: c.site()}
	c.optionsWithoutSignal(o, given, kind)
	if given != nil && c.err == nil {
		m.Label, m.Path, m.Listening = o.Label, o.Record, given.listening != 0
		m.Limit = o.limit
		// A sluice_message has the layout of a message.Status.
		m.Status = (*message.Status)(unsafe.Pointer(given.message))
	}
	return m
}

//export goSend
func goSend(t *C.threadState, rt C.sluice_runtime, to C.int, tag C.int64_t, encoded *C.sluice_region, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	var src region.Region
	m := c.message(&o, ledger.Send, to, tag, given)
	c.region(&src, encoded, "src")
	if c.err != nil {
		return c.refusedOperation(ledger.Send, &o, done)
	}
	return c.submitted(c.rank.Messages.Send(o.ctx, &m, &src, o.after), done)
}

//export goReceive
func goReceive(t *C.threadState, rt C.sluice_runtime, from C.int, tag C.int64_t, encoded *C.sluice_region, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	var dst region.Region
	m := c.message(&o, ledger.Receive, from, tag, given)
	c.region(&dst, encoded, "dst")
	if c.err != nil {
		return c.refusedOperation(ledger.Receive, &o, done)
	}
	return c.submitted(c.rank.Messages.Receive(o.ctx, &m, &dst, o.after), done)
}

//export goSendValue
func goSendValue(t *C.threadState, rt C.sluice_runtime, to C.int, tag C.int64_t, signature *C.char, value unsafe.Pointer, size C.size_t,
	given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	m := c.message(&o, ledger.Send, to, tag, given)
	valueType := c.valueType(signature)
	encoded := c.value(valueType, value, size, "value")
	if c.err != nil {
		return c.refusedOperation(ledger.Send, &o, done)
	}
	return c.submitted(c.rank.SendValue(o.ctx, &m, valueType, encoded, o.after), done)
}

//export goReceiveValue
func goReceiveValue(t *C.threadState, rt C.sluice_runtime, from C.int, tag C.int64_t, signature *C.char, given *C.sluice_options,
	handle *C.sluice_future, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	m := c.message(&o, ledger.Receive, from, tag, given)
	valueType := c.valueType(signature)
	if need(&c, handle, "future") {
		handle.id = 0
	}
	if c.err != nil {
		return c.refusedOperation(ledger.Receive, &o, done)
	}
	f := &future{rank: c.rank}
	f.id = c.rank.Messages.ReceiveValue(o.ctx, &m, valueType.Name, func(encoded []byte) error {
		f.value = bytes.Clone(encoded)
		return nil
	}, o.after)
	return c.submittedFuture(f, handle, done)
}
