package untyped

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/collective"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/ledger"
)

// NewGroup returns the group of some ranks, which must include this one.
func (r *Rank) NewGroup(name string, ranks []int) (*collective.Group, *fault.Error) {
	self, size, sorted := r.Core.Node.Rank(), r.Core.Node.Ranks(), slices.Sorted(slices.Values(ranks))
	switch {
	case name == "" || strings.ContainsRune(name, 0):
		return nil, fault.New(fault.Invalid, "%q is no name for a group; use some text", name)
	case !slices.Contains(ranks, self):
		return nil, fault.New(fault.Invalid, "group %q: rank %d is not among %v; only its members make a group", name, self, ranks)
	case sorted[0] < 0 || sorted[len(sorted)-1] >= size || len(slices.Compact(sorted)) < len(ranks):
		return nil, fault.New(fault.Invalid, "group %q: got the ranks %v; name ranks from 0 to %d, each once", name, ranks, size-1)
	}
	return collective.NewGroup(name, ranks, self), nil
}

// AllGather returns every member's encoded value, one after another. The caller's value becomes the engine's.
func (r *Rank) AllGather(ctx context.Context, g *collective.Group, t *Type, encoded []byte, site ledger.Site) ([]byte, error) {
	return r.exchange(ctx, g, t, collective.Call{Name: "AllGather[" + t.Name + "]", Site: site, Kind: plan.AllGather, Value: encoded})
}

// Broadcast returns the root's encoded value. encoded becomes the engine's, and must be nil on the other members.
func (r *Rank) Broadcast(ctx context.Context, g *collective.Group, root int, t *Type, encoded []byte, site ledger.Site) ([]byte, error) {
	name, at := fmt.Sprintf("Broadcast[%s] from rank %d", t.Name, root), slices.Index(g.Ranks(), root)
	if at < 0 {
		return nil, fault.New(fault.Invalid, "%s: that rank is not in the group; give a member's rank in the job", name)
	}
	return r.exchange(ctx, g, t, collective.Call{Name: name, Site: site, Kind: plan.Broadcast, Root: at, Value: encoded})
}

func (r *Rank) exchange(ctx context.Context, g *collective.Group, t *Type, call collective.Call) ([]byte, error) {
	if len(call.Value) > collective.MaxValueBytes {
		return nil, fault.New(fault.Invalid, "%s cannot send %d B, only %d; put the data in a region and send its handle",
			call.Name, len(call.Value), collective.MaxValueBytes)
	}
	r.NoteSent(t, call.Value, ledger.ManyRanks)
	return r.Collectives.Run(ctx, g, call)
}

// AllReduce combines every member's numbers, in place. It leaves them as they were if it fails.
func (r *Rank) AllReduce(ctx context.Context, g *collective.Group, number arith.Element, numbers []byte, o arith.Operator, site ledger.Site) error {
	kernel, err := KernelFor(o, number)
	if err != nil {
		return err.In("AllReduce")
	}
	name := "AllReduce[" + strconv.Itoa(len(numbers)/int(number.Bytes)) + " x " + kernel.String() + "]"
	return r.Collectives.ReduceValues(ctx, g, collective.Call{Name: name, Site: site, Kind: plan.AllReduce, Kernel: kernel}, numbers)
}

// KernelFor is arith.KernelFor, with an error for the application.
func KernelFor(o arith.Operator, e arith.Element) (arith.Kernel, *fault.Error) {
	kernel, err := arith.KernelFor(o, e)
	if err != nil {
		return 0, fault.New(fault.Invalid, "%w", err)
	}
	return kernel, nil
}
