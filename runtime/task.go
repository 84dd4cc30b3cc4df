package runtime

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	goruntime "runtime"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/task"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/untyped"
)

// A Task is a function that one rank can ask any rank to run, like a remote procedure call.
type Task[A, R any] struct {
	definition untyped.Task
	argument   codec.Of[A]
	result     codec.Of[R]
}

// Register makes a function a task. Ranks find it by its name, so a rank must have
// registered it before it is asked to run it: call Register at package level. Assign
// a task that spawns itself in an init function, as the example shows.
//
// A and R may be made of numbers, bools, strings, regions, events, and arrays,
// slices and structs of those; use struct{} for none. Their unexported fields travel
// too. A value may have up to 64 MiB. Register panics on any other type, and on a
// name that is empty or taken.
//
// f's context gives the Runtime, by [FromContext]. It is canceled by
// [Runtime.Cancel], and by a verdict that fails the task. f should pass it to every
// call that may wait, so that its worker can run other tasks meanwhile.
func Register[A, R any](name string, f func(ctx context.Context, argument A) (R, error)) *Task[A, R] {
	t := &Task[A, R]{}
	t.definition.Name = name
	t.definition.Run = func(ctx context.Context, encoded []byte) ([]byte, error) {
		var argument A
		if err := t.argument.Decode(encoded, &argument); err != nil {
			return nil, fault.New(fault.Mismatch, "its argument is not a %T: %w", argument, err)
		}
		result, err := f(ctx, argument)
		if err != nil {
			return nil, err
		}
		encoded = t.result.Append(nil, &result)
		if t.definition.Result.HoldsUserEvents {
			FromContext(ctx).untyped.NoteSent(t.definition.Result, encoded, ledger.ManyRanks)
		}
		return encoded, nil
	}
	err := describeTask(&t.definition, reflect.ValueOf(f))
	if err == nil {
		// Another rank may spawn it from the moment that it is registered.
		t.argument, t.result = codec.For[A](), codec.For[R]()
		err = task.Register(&t.definition.Definition)
	}
	if err != nil {
		panic(fmt.Sprintf("sluice: cannot register task %q: %v", name, err))
	}
	return t
}

func describeTask(d *untyped.Task, f reflect.Value) error {
	if d.Name == "" || f.IsNil() {
		return errors.New("it needs a name and a function")
	}
	argument, err1 := untyped.TypeOf(f.Type().In(1))
	result, err2 := untyped.TypeOf(f.Type().Out(0))
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	function := goruntime.FuncForPC(f.Pointer())
	file, line := function.FileLine(function.Entry())
	d.SetTypes(argument, result)
	d.Origin = fmt.Sprintf("%s at %s:%d", filepath.Base(function.Name()), file, line)
	return nil
}

// Spawn asks a rank, which may be this one, to run the task. The argument is copied before
// Spawn returns. Like [Runtime.Copy], Spawn blocks at -ll:inflight, and reports a refusal through
// its result. Every 128 bytes of the argument count as one more operation towards that limit.
func (t *Task[A, R]) Spawn(ctx context.Context, rt *Runtime, rank int, argument A, options ...OpOption) Future[R] {
	var call task.Call
	call.Rank, call.Argument, call.GPU = rank, t.argument.Append(nil, &argument), -1
	box := &rt.noResult
	if !t.result.Empty() {
		box = &resultBox{rt: rt}
		call.Result = &box.encoded
	}
	if len(options) == 0 {
		return Future[R]{rt.untyped.Spawn(ctx, &t.definition, &call, nil), box}
	}
	return Future[R]{rt.spawnWith(ctx, &t.definition, &call, options), box}
}

func (rt *Runtime) spawnWith(ctx context.Context, t *untyped.Task, call *task.Call, options []OpOption) event.ID {
	s, after := rt.resolveWithoutSignal(ledger.Task, options, make([]event.ID, 0, usualPreconditions))
	call.Label, call.Priority = s.Label, s.priority
	if s.gpu != nil {
		ordinal, isGPU := s.gpu.GPU()
		call.GPU = int32(ordinal)
		if !isGPU || s.gpu.Rank() != call.Rank {
			call.Refusal = fault.New(fault.Invalid, "OnGPU got %v; give it a GPU of rank %d, which runs the task", *s.gpu, call.Rank)
		}
	}
	return rt.untyped.Spawn(ctx, t, call, after)
}

// A Future is the result of a task, on the rank that spawned it. It may be dropped
// without a Wait.
type Future[R any] struct {
	id  event.ID
	box *resultBox
}

// A resultBox holds the fields that would make a Future too large to pass in registers. Tasks with an empty result
// share Runtime.noResult.
type resultBox struct {
	rt      *Runtime
	encoded []byte
}

// Event returns the event that fires when the task has returned. Unlike the Future,
// it can be sent to other ranks.
func (f Future[R]) Event() Event { return Event{f.id} }

// Wait returns the task's result, and is otherwise like [Runtime.Wait]. Each call
// returns a copy of its own.
//
// A task that fails gives an error with its name and its rank, and the stack if it
// panicked. The error is an [ErrTask] with the text of the task's own error. If the task
// returned or wrapped one of this package's errors, it keeps that kind instead.
func (f Future[R]) Wait(ctx context.Context) (result R, err error) {
	if f.box == nil {
		return result, fault.New(fault.Handle, "the future is the zero Future; use one that Spawn returned")
	}
	if err := f.box.rt.core.WaitFor(ctx, f.id); err != nil || f.box == &f.box.rt.noResult {
		return result, err
	}
	if err := codec.Decode(f.box.encoded, &result); err != nil {
		return result, fault.New(fault.Mismatch, "the task's result is not a %T: %w", result, err)
	}
	return result, nil
}

type runtimeKey struct{}

// FromContext returns the Runtime that runs the task whose context is ctx, or nil
// if ctx does not derive from a task's.
func FromContext(ctx context.Context) *Runtime {
	rt, _ := ctx.Value(runtimeKey{}).(*Runtime)
	return rt
}
