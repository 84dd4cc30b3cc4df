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

const (
	// maxErrorBytes is how much of a task's error is kept. It is enough for a stack trace.
	maxErrorBytes = 8 << 10
	// contextBatch is how many contexts are allocated together. With more, Go would add a header to the allocation.
	contextBatch = 10
)

// A run is a task on the rank that runs it. It is reused once it has reported its outcome.
type run struct {
	spec
	engine *Engine
	entry  *ledger.Entry
	// context is set when the task gets a worker.
	context *taskContext
	// spawn is set for this rank's own task, and requester and charge are set for another rank's.
	spawn     *spawn
	requester *peerState
	charge    charge

	arrival                uint64
	byAge, byDepth, inHeld fifo.Link[*run]
	// waits counts the task's goroutines that are waiting inside Sluice.
	waits int
	// serving makes Close wait for another rank's task. It is set until the task returns or a verdict gives up on it.
	serving bool

	// The worker sets these without the lock.
	result []byte
	err    *fault.Error
}

func (e *Engine) newRun(entry *ledger.Entry, from *spec) *run {
	t := e.spareRuns.Get()
	t.engine, t.entry = e, entry
	// The fields of from have just been stored, and copying the whole struct with wider loads would stall the CPU.
	t.definition, t.argument, t.priority, t.gpu = from.definition, from.argument, from.priority, from.gpu
	t.family, t.depth = from.family, from.depth
	return t
}

func (t *run) makeContext() {
	e := t.engine
	if len(e.contexts) == 0 {
		e.contexts = make([]taskContext, contextBatch)
	}
	c := &e.contexts[0]
	e.contexts = e.contexts[1:]
	c.engine, c.family, c.depth, c.run = e, t.family, t.depth, t
	t.context = c
}

func (t *run) setServing(serving bool) {
	if serving != t.serving {
		t.serving = serving
		t.engine.core.Serve(serving)
	}
}

// releaseCharge returns the credit or room of a task that is leaving the queue.
func (t *run) releaseCharge() {
	t.engine.release(t.requester, t.class(), t.charge)
	t.charge = charge{}
}

// stop ends a task that is still queued, and cancels the context of one that has begun.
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
	t.releaseCharge()
	t.err = err
	t.report()
}

// execute calls the task's function, without the lock. The watchdog recognizes a task's stack by this method's name.
func (t *run) execute() {
	returned := false
	defer func() {
		if !returned {
			t.err = panicError(recover())
		}
	}()
	if span := &t.entry.Span; span.Trace.IsValid() {
		// The operations that the task submits become part of its requester's trace.
		t.context.state().parent = span.Under(t.engine.base)
	}
	result, err := t.call()
	switch {
	case err != nil:
		t.err = t.convertError(err)
	case len(result) > MaxValueBytes:
		t.err = fault.New(fault.Invalid, "its result has %d B, and the limit is %d; put the data in a region and return its handle", len(result), MaxValueBytes)
	default:
		t.result = result
	}
	returned = true
	if s := t.context.lazy.Load(); s != nil {
		t.engine.core.AwaitOverflow(t.context, &s.caller)
	}
}

func (t *run) call() ([]byte, error) {
	argument := t.argument
	t.argument = nil // The garbage collector can free it once the function has decoded it.
	if t.gpu < 0 {
		return t.definition.Run(t.context, argument)
	}
	var result []byte
	var err error
	gpuErr := t.engine.onGPU(t.context, int(t.gpu), func(ctx context.Context) { result, err = t.definition.Run(ctx, argument) })
	// If the GPU has failed, the function's own error is only a symptom of that.
	return result, cmp.Or(gpuErr, err)
}

// convertError turns the function's error into one that can be sent to another rank. Sluice's errors keep their code.
func (t *run) convertError(err error) *fault.Error {
	if stopErr := t.context.stopErr(); stopErr != nil {
		return stopErr
	}
	converted := &fault.Error{Code: fault.Task, Text: err.Error()}
	if ours, isOurs := errors.AsType[*fault.Error](err); isOurs {
		converted.Code = ours.Code
		if ours.Code == fault.Verdict {
			converted.Cause = ours.Cause
		}
	} else {
		converted.Text += "\n\treturned by " + t.definition.Origin
	}
	converted.Text = format.Shorten(converted.Text, maxErrorBytes)
	return converted
}

// panicError describes a panic, or a call of runtime.Goexit if the value is nil.
func panicError(value any) *fault.Error {
	what, firstFrame := fmt.Sprintf("panic: %v", value), "\npanic("
	if value == nil {
		what, firstFrame = "its goroutine called runtime.Goexit", "\nruntime.Goexit("
	}
	// Drop the frames above the panic, which are those of the recovery.
	stack := debug.Stack()
	stack = bytes.TrimRight(stack[max(bytes.Index(stack, []byte(firstFrame)), 0):], "\n")
	return &fault.Error{Code: fault.Task, Text: format.Shorten(what+string(stack), maxErrorBytes)}
}

// report passes the outcome to the requester, and recycles the run.
func (t *run) report() {
	if t.spawn == nil {
		t.engine.reply(t)
	} else {
		t.spawn.deliver(t.result)
		t.spawn.finish(t.err)
	}
	t.argument, t.context, t.spawn, t.requester, t.result, t.err, t.waits = nil, nil, nil, nil, nil, nil, 0
	t.engine.spareRuns.Put(t)
}
