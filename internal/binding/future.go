package binding

// #include "thread.h"
import "C"

import "github.com/sluice/sluice/internal/core/event"

// A future is what a sluice_future names. The engine sets value before the event succeeds.
type future struct {
	rank  *rank
	id    event.ID
	value []byte
}

func (f *future) owner() *rank { return f.rank }

// submittedFuture is like submitted, for an operation that gives a value. A refused one gets no handle to free.
func (c *call) submittedFuture(f *future, handle *C.sluice_future, done *C.sluice_event) C.sluice_code {
	code := c.submitted(f.id, done)
	if code == C.SLUICE_OK && handle != nil {
		handle.id = newHandle(f)
	}
	return code
}

//export goFutureGet
func goFutureGet(t *C.threadState, handle C.sluice_future, timeout C.double, value *C.sluice_value) C.sluice_code {
	c := newCall(t)
	f := lookUp[*future](&c, handle.id, "sluice_future")
	c.clearValue(value, "value")
	if c.err != nil {
		return c.end(c.wait(nil, timeout))
	}
	err := c.wait([]event.ID{f.id}, timeout)
	if err == nil {
		putValue(value, f.value)
	}
	return c.end(err)
}

//export goFutureFree
func goFutureFree(t *C.threadState, handle C.sluice_future) C.sluice_code {
	return freeHandle[*future](t, handle.id, "sluice_future")
}
