package binding

// #include "thread.h"
import "C"

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
)

// expired is a context whose deadline has passed.
var expired = func() context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
	cancel()
	return ctx
}()

//export goWait
func goWait(t *C.threadState, rt C.sluice_runtime, events *C.sluice_event, count C.size_t, timeout C.double) C.sluice_code {
	c := begin(t, rt)
	return c.end(c.wait(c.events(make([]event.ID, 0, 64), events, count, "events"), timeout))
}

// wait waits for some events, unless the call has a bad argument.
func (c *call) wait(ids []event.ID, timeout C.double) error {
	c.site()
	if c.err == nil && !math.IsNaN(float64(timeout)) && c.rank.Core.Succeeded(ids...) {
		return nil
	}
	ctx, cancel := c.contextWithin(timeout)
	defer cancel()
	if c.err != nil {
		return c.err
	}
	err := c.rank.Core.Wait(ctx, len(ids), func(i int) event.ID { return ids[i] })
	c.rank.Logs.Sync()
	return err
}

//export goFired
func goFired(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_event, fired *C.int) C.sluice_code {
	c := begin(t, rt)
	id := c.event(encoded, "event")
	need(&c, fired, "fired")
	if c.err == nil && id.Number != 0 && int(id.Rank) != c.rank.Engine.Rank {
		c.invalid("%v is not rank %d's; test it by sluice_wait with a timeout of 0", id, c.rank.Engine.Rank)
	}
	if c.err != nil {
		return c.refused()
	}
	*fired = 0
	if c.rank.Core.Fired(id) {
		*fired = 1
	}
	return C.SLUICE_OK
}

//export goMerge
func goMerge(t *C.threadState, rt C.sluice_runtime, events *C.sluice_event, count C.size_t, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	ids := c.events(nil, events, count, "events")
	if c.err != nil {
		return c.refusedOperation(ledger.Merge, &options{}, done)
	}
	return c.submitted(c.rank.Core.Merge(c.context(), len(ids), func(i int) event.ID { return ids[i] }), done)
}

//export goCancel
func goCancel(t *C.threadState, rt C.sluice_runtime, events *C.sluice_event, count C.size_t, safe *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	ids := c.events(nil, events, count, "events")
	if c.err != nil {
		return c.refusedOperation(ledger.Cancel, &options{}, safe)
	}
	return c.submitted(c.rank.Core.Cancel(ids), safe)
}

//export goUserEvent
func goUserEvent(t *C.threadState, rt C.sluice_runtime, label *C.char, to *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	site := c.site()
	need(&c, to, "event")
	if c.err != nil {
		return c.refusedOperation(ledger.UserEvent, &options{}, to)
	}
	return c.submitted(c.rank.Core.NewUserEvent(C.GoString(label), site), to)
}

//export goTrigger
func goTrigger(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_event, given *C.sluice_options, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	target := c.event(encoded, "event")
	var o options
	c.optionsWithoutSignal(&o, given, ledger.Trigger)
	if c.err != nil {
		return c.refusedOperation(ledger.Trigger, &o, done)
	}
	return c.submitted(c.rank.Core.Trigger(o.ctx, target, o.after, o.Label), done)
}

//export goRecordStream
func goRecordStream(t *C.threadState, rt C.sluice_runtime, ordinal C.int, stream C.uintptr_t, done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	place := c.place(ordinal)
	if c.err != nil {
		return c.refusedOperation(ledger.Stream, &options{}, done)
	}
	return c.submitted(c.rank.Engine.RecordStream(c.context(), place, gpu.Stream(stream)), done)
}

//export goHoldStream
func goHoldStream(t *C.threadState, rt C.sluice_runtime, ordinal C.int, stream C.uintptr_t, events *C.sluice_event, count C.size_t) C.sluice_code {
	c := begin(t, rt)
	place, ids := c.place(ordinal), c.events(nil, events, count, "events")
	if c.err != nil {
		return c.refused()
	}
	return c.end(c.rank.Engine.HoldStream(c.context(), place, gpu.Stream(stream), ids))
}
