package runtime

import (
	"context"
	"reflect"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/task/codec"
	"github.com/sluice/sluice/internal/untyped"
)

// A Group is a list of ranks that call collectives together, like an MPI communicator. All of
// them must make the same calls in the same order, or all get [ErrMismatch] and the watchdog
// gives a verdict. Different groups are independent. A collective on little data takes about log2
// of the group's size in steps. None completes on any rank before all have called it.
//
// If a collective's context ends while it waits for the other ranks, the call still counts in
// that order. A call that is refused, with [ErrNotSubmitted], [ErrLimit] or for its own arguments, does not count.
// Until the application has waited for the event of a refused call, the group's later collectives fail on every rank.
//
// Its methods are the collectives on regions, which return events. The functions [AllGather], [Broadcast] and
// [AllReduce] are those on Go values, which block.
type Group struct {
	rt     *Runtime
	engine *collective.Engine
	group  *collective.Group
}

// World returns the group of all ranks, in order.
func (rt *Runtime) World() *Group { return &rt.world }

// Group returns the group of some ranks, which must include this one. It sends nothing: each
// member calls it with the same name and the same ranks in the same order, whenever
// it likes. The name tells apart groups of the same ranks. A Group needs no freeing.
func (rt *Runtime) Group(name string, ranks ...int) (*Group, error) {
	group, err := rt.untyped.NewGroup(name, ranks)
	if err != nil {
		return nil, err
	}
	return &Group{rt: rt, engine: rt.world.engine, group: group}, nil
}

// Ranks returns the group's ranks, in its order.
func (g *Group) Ranks() []int { return slices.Clone(g.group.Ranks()) }

// Barrier returns once every rank of the group has called it. It does not wait
// for their copies or tasks.
func (g *Group) Barrier(ctx context.Context) error {
	_, err := g.engine.Run(ctx, g.group, collective.Call{Name: "Barrier", Site: ledger.Caller()})
	return err
}

// AllGather returns every member's value, in the group's order. It is how ranks
// exchange regions and events. T is as for a task's argument: see [Register].
func AllGather[T any](ctx context.Context, g *Group, value T) ([]T, error) {
	t, err := typeFor[T]("AllGather")
	if err != nil {
		return nil, err
	}
	joined, err := g.rt.untyped.AllGather(ctx, g.group, t, codec.Append(nil, &value), ledger.Caller())
	if err != nil {
		return nil, err
	}
	values := make([]T, len(g.group.Ranks()))
	if err := codec.DecodeEach(joined, values); err != nil {
		return nil, fault.New(fault.Mismatch, "AllGather[%s] got other values: %w", t.Name, err)
	}
	return values, nil
}

// Broadcast returns the value that one member passed, and ignores the others'. root
// is that member's rank in the job. T is as for [AllGather].
func Broadcast[T any](ctx context.Context, g *Group, root int, value T) (T, error) {
	var result T
	t, err := typeFor[T]("Broadcast")
	if err != nil {
		return result, err
	}
	var encoded []byte
	if root == g.rt.Rank() {
		encoded = codec.Append(nil, &value)
	}
	encoded, err = g.rt.untyped.Broadcast(ctx, g.group, root, t, encoded, ledger.Caller())
	if err != nil {
		return result, err
	}
	if err := codec.Decode(encoded, &result); err != nil {
		return result, fault.New(fault.Mismatch, "Broadcast[%s] from rank %d got another value: %w", t.Name, root, err)
	}
	return result, nil
}

// AllReduce returns the combination of every member's value. The order of the
// operations depends only on the group's size, so floats come out the same to the
// last bit on every rank and in every run.
func AllReduce[T Reducible](ctx context.Context, g *Group, value T, o Operator) (T, error) {
	values := []T{value}
	err := allReduce(ctx, g, values, o, ledger.Caller())
	return values[0], err
}

// AllReduceSlice is [AllReduce] for each of any number of values, in place. It leaves them as they were if it fails, and
// so works on a copy of them. [Group.AllReduce] needs no copy.
func AllReduceSlice[T Reducible](ctx context.Context, g *Group, values []T, o Operator) error {
	return allReduce(ctx, g, values, o, ledger.Caller())
}

func allReduce[T Reducible](ctx context.Context, g *Group, values []T, o Operator, site ledger.Site) error {
	return g.rt.untyped.AllReduce(ctx, g.group, arith.ElementOf(reflect.TypeFor[T]()), bytesOf(values), arith.Operator(o), site)
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(reflect.TypeFor[T]().Size()))
}

// typeFor returns the encoding of the values that a function is to send.
func typeFor[T any](function string) (*untyped.Type, error) {
	t, err := untyped.TypeOf(reflect.TypeFor[T]())
	if err != nil {
		return nil, fault.New(fault.Invalid, "%s cannot send a %v: %w", function, reflect.TypeFor[T](), err)
	}
	return t, nil
}
