package task

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/format"
	"github.com/sluice/sluice/internal/core/ledger"
)

// A run is a task as the rank that runs it sees it. It is reused once it has reported.
type run struct {
	order
	engine *Engine
	entry  *ledger.Entry
	// context is set when it gets a worker.
	context *taskContext
	// One of spawn and requester is set. paid is what the latter is owed.
	spawn     *spawn
	requester *partner
	paid      payment

	arrival                uint64
	byAge, byDepth, inHeld fifo.Link[*run]
	// waits counts its goroutines that wait in the runtime.
	waits int
	// serving is set while Close must wait for it, on behalf of a requester that has
	// not disowned it.
	serving bool

	// The worker sets these without the lock.
	result []byte
	err    *fault.Error
}

// newRun returns a run whose order is stale.
func (e *Engine) newRun(entry *ledger.Entry) *run {
	t := e.spareRuns.Get()
	t.engine, t.entry = e, entry
	return t
}

func (t *run) recycle() {
	t.argument, t.context, t.spawn, t.requester, t.result, t.err = nil, nil, nil, nil, nil, nil
	t.waits = 0
	t.engine.spareRuns.Put(t)
}

// contextBatch is how many contexts fit an allocation that needs no header.
const contextBatch = 10

// begin gives the task its context.
func (t *run) begin() {
	e := t.engine
	if len(e.contexts) == 0 {
		e.contexts = make([]taskContext, contextBatch)
	}
	c := &e.contexts[0]
	e.contexts = e.contexts[1:]
	c.engine, c.family, c.depth, c.run = e, t.family, t.depth, t
	t.context = c
}

// setActive says whether Close must wait for a task that is served.
func (t *run) setActive(active bool) {
	if active != t.serving {
		t.serving = active
		t.engine.core.Serve(active)
	}
}

func (t *run) returnCredit() {
	if t.requester != nil {
		t.engine.refund(t.requester, t.class(), t.paid)
		t.paid = payment{}
	}
}

// stop ends a task that has not begun, and cancels the context of one that has.
func (t *run) stop(err *fault.Error) {
	switch {
	case t.byAge.Listed():
		t.engine.queue.remove(t)
	case t.inHeld.Listed():
		t.requester.held.Remove(&t.inHeld)
	default:
		t.context.cancel(err)
		return
	}
	t.returnCredit()
	t.err = err
	t.report()
}

// execute calls the function, without the lock.
func (t *run) execute() {
	returned := false
	defer func() {
		if !returned {
			t.err = t.crash(recover())
		}
	}()
	t.context.setSpan(&t.entry.Span)
	result, err := t.call()
	switch {
	case err != nil:
		t.err = t.explain(err)
	case len(result) > MaxValueBytes:
		t.err = fault.New(fault.Invalid, "its result has %d B, and the limit is %d; put the data in a region and return its handle", len(result), MaxValueBytes)
	default:
		t.result = result
	}
	returned = true
	if s := t.context.made.Load(); s != nil {
		t.engine.core.AwaitOverflow(t.context, &s.caller)
	}
}

func (t *run) call() ([]byte, error) {
	argument := t.argument
	if t.argument = nil; t.gpu < 0 {
		return t.definition.Run(t.context, argument)
	}
	var (
		result []byte
		err    error
	)
	// A launch that failed in the task only repeats what the GPU's own failure says.
	failed := t.engine.onGPU(t.context, int(t.gpu), func(ctx context.Context) { result, err = t.definition.Run(ctx, argument) })
	return result, cmp.Or(failed, err)
}

// explain turns a function's error into one that can travel. One of Sluice's own
// keeps its code.
func (t *run) explain(err error) *fault.Error {
	if stopped := t.context.stopped(); stopped != nil {
		return stopped
	}
	explained := &fault.Error{Code: fault.Task, Text: err.Error()}
	if ours := (*fault.Error)(nil); errors.As(err, &ours) {
		if explained.Code = ours.Code; ours.Code == fault.Verdict {
			explained.Cause = ours.Cause
		}
	} else {
		explained.Text += "\n\treturned by " + t.definition.Origin
	}
	explained.Text = format.Shorten(explained.Text, errorBytes)
	return explained
}

// crash describes a panic, or a call of runtime.Goexit if the value is nil.
func (t *run) crash(value any) *fault.Error {
	what, mark := fmt.Sprintf("panic: %v", value), "\npanic("
	if value == nil {
		what, mark = "its goroutine called runtime.Goexit", "\nruntime.Goexit("
	}
	// The frames above the panic are only ours.
	stack := debug.Stack()
	stack = bytes.TrimRight(stack[max(bytes.Index(stack, []byte(mark)), 0):], "\n")
	return &fault.Error{Code: fault.Task, Text: format.Shorten(what+string(stack), errorBytes)}
}

// report passes the outcome to the requester.
func (t *run) report() {
	if t.spawn == nil {
		t.requester.reply(t, t.result, t.err)
	} else {
		t.spawn.deliver(t.result)
		t.spawn.finish(t.err)
	}
	t.recycle()
}
