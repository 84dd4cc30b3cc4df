package binding

// #include "thread.h"
import "C"

import "github.com/sluice/sluice/internal/core/ledger"

//export goCounterNew
func goCounterNew(t *C.threadState, rt C.sluice_runtime, label *C.char, feeders *C.int, count C.size_t, to *C.sluice_counter) C.sluice_code {
	c := begin(t, rt)
	site, ranks := c.site(), integers(&c, feeders, count, "feeders")
	need(&c, to, "counter")
	if c.err != nil {
		return c.refused()
	}
	id, err := c.rank.Engine.Counters.New(C.GoString(label), site, ranks)
	putCounter(to, id)
	return c.end(err)
}

//export goCounterAdd
func goCounterAdd(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_counter, n C.uint64_t, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	c.optionsWithoutSignal(&o, given, ledger.Signal)
	id := c.counter(encoded, "counter")
	if c.err != nil {
		return c.refusedOperation(ledger.Signal, &o, done)
	}
	return c.submitted(c.rank.Engine.Counters.Add(o.ctx, id, uint64(n), o.after, o.Label), done)
}

//export goCounterReached
func goCounterReached(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_counter, n C.uint64_t, given *C.sluice_options,
	done *C.sluice_event) C.sluice_code {
	c := begin(t, rt)
	var o options
	c.optionsWithoutSignal(&o, given, ledger.CounterWait)
	id := c.counter(encoded, "counter")
	if c.err != nil {
		return c.refusedOperation(ledger.CounterWait, &o, done)
	}
	return c.submitted(c.rank.Engine.Counters.Reached(o.ctx, id, uint64(n), o.after, o.Label), done)
}

//export goCounterCount
func goCounterCount(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_counter, to *C.uint64_t) C.sluice_code {
	c := begin(t, rt)
	id := c.counter(encoded, "counter")
	need(&c, to, "count")
	if c.err != nil {
		return c.refused()
	}
	count, err := c.rank.Engine.Counters.Count(id)
	*to = C.uint64_t(count)
	return c.end(err)
}

//export goCounterFree
func goCounterFree(t *C.threadState, rt C.sluice_runtime, encoded *C.sluice_counter) C.sluice_code {
	c := begin(t, rt)
	id := c.counter(encoded, "counter")
	if c.err != nil {
		return c.refused()
	}
	return c.end(c.rank.Engine.Counters.Free(id))
}
