package runtime

import (
	"context"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/task/codec"
)

const sendableTypes = "use numbers, bools, strings, regions, events, and arrays, slices and structs of them"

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
	sorted := slices.Sorted(slices.Values(ranks))
	switch {
	case name == "" || strings.ContainsRune(name, 0):
		return nil, fault.New(fault.Invalid, "%q is no name for a group; use some text", name)
	case !slices.Contains(ranks, rt.Rank()):
		return nil, fault.New(fault.Invalid, "group %q: rank %d is not among %v; only its members make a group", name, rt.Rank(), ranks)
	case sorted[0] < 0 || sorted[len(sorted)-1] >= rt.Size() || len(slices.Compact(sorted)) < len(ranks):
		return nil, fault.New(fault.Invalid, "group %q: got the ranks %v; name ranks from 0 to %d, each once", name, ranks, rt.Size()-1)
	}
	return &Group{rt: rt, engine: rt.world.engine, group: collective.NewGroup(name, ranks, rt.Rank())}, nil
}

// Ranks returns the group's ranks, in its order.
func (g *Group) Ranks() []int { return slices.Clone(g.group.Ranks()) }

// Barrier returns once every rank of the group has called it. It does not wait
// for their copies or tasks.
func (g *Group) Barrier(ctx context.Context) error {
	_, err := g.run(ctx, collective.Call{Name: "Barrier", Site: ledger.Caller()})
	return err
}

func (g *Group) run(ctx context.Context, call collective.Call) ([]byte, error) {
	if len(call.Value) > collective.MaxValueBytes {
		return nil, fault.New(fault.Invalid, "%s cannot send %d B, only %d; put the data in a region and send its handle",
			call.Name, len(call.Value), collective.MaxValueBytes)
	}
	return g.engine.Run(ctx, g.group, call)
}

func encodeFor[T any](g *Group, value T) []byte {
	if holdsUserEvents(reflect.TypeFor[T]()) {
		noteSent(g.rt.core, value, ledger.ManyRanks)
	}
	return codec.Append(nil, &value)
}

// AllGather returns every member's value, in the group's order. It is how ranks
// exchange regions and events. T is as for a task's argument: see [Register].
func AllGather[T any](ctx context.Context, g *Group, value T) ([]T, error) {
	name, err := callName[T]("AllGather")
	if err != nil {
		return nil, err
	}
	joined, err := g.run(ctx, collective.Call{Name: name, Site: ledger.Caller(), Kind: plan.AllGather, Value: encodeFor(g, value)})
	if err != nil {
		return nil, err
	}
	values := make([]T, len(g.group.Ranks()))
	if err := codec.DecodeEach(joined, values); err != nil {
		return nil, fault.New(fault.Mismatch, "%s got other values: %w", name, err)
	}
	return values, nil
}

// Broadcast returns the value that one member passed, and ignores the others'. root
// is that member's rank in the job. T is as for [AllGather].
func Broadcast[T any](ctx context.Context, g *Group, root int, value T) (T, error) {
	var result T
	name, err := callName[T]("Broadcast")
	if err != nil {
		return result, err
	}
	at := slices.Index(g.group.Ranks(), root)
	call := collective.Call{Name: fmt.Sprintf("%s from rank %d", name, root), Site: ledger.Caller(), Kind: plan.Broadcast, Root: at}
	if at < 0 {
		return result, fault.New(fault.Invalid, "%s: that rank is not in the group; give a member's rank in the job", call.Name)
	}
	if at == g.group.Index() {
		call.Value = encodeFor(g, value)
	}
	encoded, err := g.run(ctx, call)
	if err != nil {
		return result, err
	}
	if err := codec.Decode(encoded, &result); err != nil {
		return result, fault.New(fault.Mismatch, "%s got another value: %w", call.Name, err)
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
	kernel, failed := kernelOf[T](o)
	if failed != nil {
		return failed.In("AllReduce")
	}
	name := "AllReduce[" + strconv.Itoa(len(values)) + " x " + kernel.String() + "]"
	return g.engine.ReduceValues(ctx, g.group, collective.Call{Name: name, Site: site, Kind: plan.AllReduce, Kernel: kernel}, bytesOf(values))
}

func bytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(reflect.TypeFor[T]().Size()))
}

// callName names a call by its type's encoding, since ranks may run different
// programs that give the type different names.
func callName[T any](function string) (string, error) {
	t := reflect.TypeFor[T]()
	signature, err := codec.Signature(t)
	if err != nil {
		return "", fault.New(fault.Invalid, "%s cannot send a %v: %w; %s", function, t, err, sendableTypes)
	}
	return function + "[" + abridge(signature) + "]", nil
}

// abridge shortens a signature, and keeps different ones apart.
func abridge(signature string) string {
	const longest = 32
	if len(signature) > longest {
		return fmt.Sprintf("%s... #%08x", signature[:longest/2], crc32.ChecksumIEEE([]byte(signature)))
	}
	return signature
}
