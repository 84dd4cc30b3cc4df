package binding

// #include "thread.h"
import "C"

import (
	"context"
	"math"
	"time"
	"unsafe"

	"go.opentelemetry.io/otel/propagation"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/engine"
)

// options are those settings of an operation that most kinds have.
type options struct {
	engine.Tag
	ctx   context.Context
	after []event.ID
	limit time.Duration
}

// options reads the settings of a copy, a fill or a reduction. given may be null.
func (c *call) options(o *options, given *C.sluice_options) {
	if given == nil {
		o.ctx = c.context()
		return
	}
	ctx := c.taskContext()
	if given.traceparent != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": C.GoString(given.traceparent)})
	}
	o.ctx = c.interruptible(ctx)
	c.reserved(&given.reserved, "sluice_options")
	if c.err != nil {
		return // The other fields may be garbage too.
	}
	o.after = c.events(nil, given.after, given.after_count, "options.after")
	o.Label, o.Record = C.GoString(given.label), (*region.Path)(unsafe.Pointer(given.path))
	o.limit = c.limit(float64(given.expect))
	if given.signal != nil {
		o.Counter, o.Signals = c.counter(given.signal, "options.signal"), 1
	}
}

// optionsWithoutSignal reads the settings of any other kind of operation. As in Go, a signal becomes a precondition
// that has failed.
func (c *call) optionsWithoutSignal(o *options, given *C.sluice_options, kind ledger.Kind) {
	c.options(o, given)
	if o.Signals > 0 && c.err == nil {
		o.after = append(o.after, c.rank.Engine.RefuseSignal(kind, o.Tag))
	}
}

// limit reads options.expect.
func (c *call) limit(seconds float64) time.Duration {
	switch {
	case math.IsNaN(seconds):
		c.invalid("options.expect is NaN; give seconds, 0 or SLUICE_FOREVER")
		return 0
	case seconds < 0 || seconds > snapshot.NoLimit.Seconds()/2:
		return snapshot.NoLimit
	}
	return time.Duration(math.Ceil(seconds * float64(time.Second)))
}

// reserved checks the fields that later releases may give a meaning.
func (c *call) reserved(fields *[4]unsafe.Pointer, name string) {
	// They may hold any bits, so Go must not see them as pointers.
	if *(*[4]uintptr)(unsafe.Pointer(fields)) != [4]uintptr{} {
		c.invalid("the reserved fields of the %s are not zero; clear the whole structure before you set its fields", name)
	}
}
