package runtime

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
)

// Setup gives each rank a state of type T, which its tasks and the rest of its program get from [State]. Init calls f
// as its last step, on the calling goroutine and with its own ctx. The rank starts no task until f has returned, even
// if other ranks have left Init and spawn tasks on it.
//
// f may use the Runtime, for example to allocate regions and exchange them in collectives. It must not call Close or
// wait for a task, since that task may be waiting for a Setup function in turn.
//
// If f fails, Init calls [Runtime.Abort] with the error, closes the Runtime, and returns what Abort did.
//
// Init takes one Setup for each type, so a library can have a state of its own. It calls the functions in the order of
// the options, and each can get the states of those before it.
func Setup[T any](f func(ctx context.Context, rt *Runtime) (T, error)) Option {
	site := ledger.Caller()
	return Option{func(o *options) error {
		if f == nil {
			return errors.New("runtime.Setup got a nil function; give it one that makes the rank's state")
		}
		if slotOf[T](o.states) != nil {
			return fmt.Errorf("two runtime.Setup options make a state of type %v; declare a type of its own for each state", reflect.TypeFor[T]())
		}
		// Several ranks may share the Option, so each makes its own slot here.
		o.states = append(o.states, &typedSlot[T]{f: f, site: site})
		return nil
	}}
}

// State returns the value of type T that the rank's [Setup] function returned. A task calls it with [FromContext]. Tasks
// run concurrently, so guard whatever they change in the state. If Init had no Setup of that very type, the error is an
// [ErrInvalid].
func State[T any](rt *Runtime) (state T, _ error) {
	if rt == nil {
		return state, fault.New(fault.Invalid, "State got a nil Runtime; give FromContext the context of a task")
	}
	slot := slotOf[T](rt.states)
	if slot == nil {
		return state, rt.noStateError(reflect.TypeFor[T]())
	}
	value := slot.value.Load()
	if value == nil {
		return state, fault.New(fault.Invalid, "rank %d has no %v yet; ask for it once its Setup function has returned", rt.Rank(), slot.stateType())
	}
	return *value, nil
}

func (rt *Runtime) noStateError(wanted reflect.Type) error {
	if len(rt.states) == 0 {
		return fault.New(fault.Invalid, "rank %d has no state; give Init a runtime.Setup whose function returns %v", rt.Rank(), wanted)
	}
	var types []string
	for _, slot := range rt.states {
		types = append(types, slot.stateType().String())
	}
	return fault.New(fault.Invalid, "rank %d has no state of type %v; use a type that a Setup function returns: %s",
		rt.Rank(), wanted, strings.Join(types, ", "))
}

// A stateSlot holds one state of one rank.
type stateSlot interface {
	stateType() reflect.Type
	fill(ctx context.Context, rt *Runtime) error
}

type typedSlot[T any] struct {
	f    func(context.Context, *Runtime) (T, error)
	site ledger.Site
	// value is nil until f has returned. A goroutine that f has started may read it meanwhile.
	value atomic.Pointer[T]
}

func slotOf[T any](slots []stateSlot) *typedSlot[T] {
	for _, slot := range slots {
		if typed, ok := slot.(*typedSlot[T]); ok {
			return typed
		}
	}
	return nil
}

func (s *typedSlot[T]) stateType() reflect.Type { return reflect.TypeFor[T]() }

// fill calls the application's function. Unless that succeeds, it ends the job, since other ranks may already rely on
// this one, and closes the Runtime, which the application will never get.
func (s *typedSlot[T]) fill(ctx context.Context, rt *Runtime) (err error) {
	defer func() {
		if err != nil {
			err = rt.abort(fmt.Errorf("runtime.Setup: %w", err), s.site)
			_ = rt.Close() // It returns the same verdict.
		}
	}()
	var value T
	err = errors.New("its function panicked or ended its goroutine") // This error remains if f does not return.
	value, err = s.f(ctx, rt)
	if err == nil {
		s.value.Store(&value)
	}
	return err
}

// makeStates calls the Setup functions, and then lets the rank's tasks start.
func (rt *Runtime) makeStates(ctx context.Context) error {
	if len(rt.states) == 0 {
		return nil
	}
	for _, slot := range rt.states {
		if err := slot.fill(ctx, rt); err != nil {
			return err
		}
	}
	rt.tasks.Release()
	return nil
}
