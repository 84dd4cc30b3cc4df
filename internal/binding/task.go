package binding

// #include "thread.h"
import "C"

import (
	"cmp"
	"context"
	goruntime "runtime"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/untyped"
	"github.com/sluice/sluice/runtime"
)

// maxRunningTasks bounds the functions that have begun and not returned. Each keeps a thread even while it waits, and
// Go ends a process that has 10,000.
const maxRunningTasks = 4096

var runningTasks atomic.Int64

// A taskRun is one call of a task's function.
type taskRun struct {
	ctx        context.Context
	resultType *untyped.Type
	result     []byte
	// returned is set once the function has given its result.
	returned bool
}

func runningTask(t *C.threadState) *taskRun {
	if t.task == 0 {
		return nil
	}
	return cgo.Handle(t.task).Value().(*taskRun)
}

// task reads a task's name and types.
func (c *call) task(given *C.sluice_task) *untyped.Task {
	if !need(c, given, "task") {
		return nil
	}
	t := &untyped.Task{}
	t.Name = C.GoString(given.name)
	if t.Name == "" {
		c.invalid("the task has no name; give it one")
	}
	argument, result := c.taskType(given.argument), c.taskType(given.result)
	if c.err == nil {
		t.SetTypes(argument, result)
	}
	return t
}

//export goRegister
func goRegister(thread *C.threadState, given *C.sluice_task, function C.sluice_task_function, user C.uintptr_t) C.sluice_code {
	c := newCall(thread)
	site, t := c.site(), c.task(given)
	if function == nil {
		c.invalid("the argument function is a null pointer")
	}
	if c.err != nil {
		return c.refused()
	}
	t.Origin = "the function registered at " + cmp.Or(site.String(), "an unknown line")
	t.Run = func(ctx context.Context, argument []byte) ([]byte, error) {
		return runTask(ctx, t, function, user, argument)
	}
	if err := task.Register(&t.Definition); err != nil {
		return c.check(fault.New(fault.Invalid, "cannot register task %q: %w", t.Name, err))
	}
	return C.SLUICE_OK
}

func runTask(ctx context.Context, t *untyped.Task, function C.sluice_task_function, user C.uintptr_t, argument []byte) ([]byte, error) {
	known, isOpen := ranks.Load(runtime.FromContext(ctx))
	if !isOpen {
		return nil, fault.New(fault.Closed, "the rank that was to run it has been closed")
	}
	r := known.(*rank)
	defer runningTasks.Add(-1)
	if runningTasks.Add(1) > maxRunningTasks {
		return nil, fault.New(fault.Limit, "%d tasks have begun on rank %d and not returned, and in C or Python each keeps a thread; "+
			"order tasks by their preconditions, instead of waiting inside them", maxRunningTasks, r.rt.Rank())
	}
	run := &taskRun{ctx: ctx, resultType: t.Result}
	handle := cgo.NewHandle(run)
	defer handle.Delete()
	// The copy is aligned for any type.
	var copied C.sluice_value
	putValue(&copied, argument)
	defer C.free(copied.data)

	// The function's error is in its thread's state, so the goroutine must stay there until it has read that.
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	var thread *C.threadState
	code := C.callTask(function, user, C.uintptr_t(handle), C.uint64_t(task.Goroutine(ctx)), r.handle, copied.data, copied.size, &thread) //nolint:gocritic // It objects to the code that cgo generates.
	switch {
	case code != C.SLUICE_OK:
		return nil, lastError(thread, code)
	case !run.returned && t.Result.Check(nil) != nil:
		return nil, fault.New(fault.Task, "its function succeeded without giving a result of the type %s; call sluice_task_return", t.Result.Name)
	}
	r.NoteSent(t.Result, run.result, ledger.ManyRanks)
	return run.result, nil
}

//export goSpawn
func goSpawn(thread *C.threadState, rt C.sluice_runtime, named *C.sluice_task, target C.int, argument unsafe.Pointer, size C.size_t,
	given *C.sluice_options, handle *C.sluice_future, done *C.sluice_event) C.sluice_code {
	c := begin(thread, rt)
	var o options
	c.optionsWithoutSignal(&o, given, ledger.Task)
	t := c.task(named)
	spawn := task.Call{Rank: int(target), Label: o.Label, GPU: -1}
	if c.err == nil {
		spawn.Argument = c.value(t.Argument, argument, size, "argument")
	}
	if c.err == nil && given != nil {
		spawn.Priority = int32(given.priority)
		if given.gpu != nil {
			spawn.GPU = c.place(*given.gpu).GPU
		}
	}
	f := &future{rank: c.rank}
	if handle != nil {
		handle.id, spawn.Result = 0, &f.value
	}
	if c.err != nil {
		return c.refusedOperation(ledger.Task, &o, done)
	}
	f.id = c.rank.Spawn(o.ctx, t, &spawn, o.after)
	return c.submittedFuture(f, handle, done)
}

// inTask starts a call that only a task's function may make.
func inTask(t *C.threadState) (call, *taskRun) {
	c, run := newCall(t), runningTask(t)
	if run == nil {
		c.invalid("this thread is not running a task's function")
	}
	return c, run
}

//export goTaskReturn
func goTaskReturn(t *C.threadState, result unsafe.Pointer, size C.size_t) C.sluice_code {
	c, run := inTask(t)
	if c.err == nil {
		run.result = c.value(run.resultType, result, size, "result")
		run.returned = c.err == nil
	}
	return c.check(c.err)
}

//export goTaskCheck
func goTaskCheck(t *C.threadState) C.sluice_code {
	c, run := inTask(t)
	if c.err != nil {
		return c.refused()
	}
	return c.end(run.ctx.Err())
}

//export goTaskStream
func goTaskStream(t *C.threadState, to *unsafe.Pointer) C.sluice_code {
	c, run := inTask(t)
	need(&c, to, "stream")
	if c.err != nil {
		return c.refused()
	}
	stream, onGPU := runtime.TaskStream(run.ctx)
	if !onGPU {
		return c.check(fault.New(fault.Invalid, "the task has no stream; spawn it with the option gpu"))
	}
	putAddress(to, uintptr(stream))
	return C.SLUICE_OK
}
