package collective

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
)

const (
	// maxDetails is how many descriptions of calls a group keeps.
	maxDetails = 256
	// callBytes, plus memberBytes for each member, is about the memory that a call holds while it waits.
	callBytes   = 1 << 10
	memberBytes = 128
	// maxUncheckedBytes is the size above which a region is checked against its allocation before the call is planned.
	maxUncheckedBytes = 1 << 30
	// maxNameBytes limits the name of a barrier, which travels in every step.
	maxNameBytes = 200
)

// A RegionCall is one rank's part in a collective on regions.
type RegionCall struct {
	Kind plan.Kind
	// A broadcast has only Dst, and a barrier has neither. A region that only the root needs is ignored elsewhere.
	Dst, Src *region.Region
	Operator arith.Operator
	// Root is a rank of the job.
	Root int
	// DstRows and SrcRows are the sizes of the blocks of an AllToAllV.
	DstRows, SrcRows []int
	Site             ledger.Site
	// Name, if it is set, is a barrier's name in place of "Barrier".
	Name string
	// Limit is set if the call is expected. See snapshot.Expected.
	Limit time.Duration
}

// A signature is everything in the description of a call on regions. All but the site and the limit must agree among
// the members.
type signature struct {
	site    ledger.Site
	limit   time.Duration
	name    string
	bytes   int64
	element arith.Element
	root    int32
	kind    plan.Kind
	kernel  arith.Kernel
}

// Start submits a collective on regions. It takes the lock.
func (e *Engine) Start(ctx context.Context, g *Group, r *RegionCall, after []event.ID, label string) event.ID {
	s := callState{label: label, batched: r.Name != "", shape: plan.Shape{Kind: r.Kind, Members: len(g.ranks), Self: g.index}}
	element, err := e.check(&s, g, r)
	info := callInfo{span: ops.SpanOf(ctx), validDuringClose: e.core.CallerOf(ctx) != nil}
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	var ticket ops.Ticket
	if err == nil {
		ticket, err = e.admit(ctx, g, callBytes+memberBytes*len(g.ranks))
	}
	if err != nil {
		s.name = "Group." + r.Kind.String()
		refusal := &event.Failure{Err: s.named(err)}
		if g.checkOrder() == nil {
			g.refusal = refusal
		}
		return e.core.FailedWith(refusal)
	}
	s.failure = g.checkOrder()
	g.prepare(e.topology)
	name := strings.Clone(r.Name) // Keeping anything that r points to would move the caller's regions to the heap.
	sig := signature{site: r.Site, limit: r.Limit, name: name, bytes: s.shape.Bytes, element: element, root: int32(r.Root), kind: r.Kind, kernel: s.shape.Kernel}
	if r.Kind == plan.AllToAllV {
		sig.bytes = 0
	}
	info.detail = g.describe(sig)
	s.name = info.detail.Call
	if r.Limit != 0 {
		e.core.Ledger.NoteExpected(info.detail)
	}
	s.eager = r.Kind == plan.AllToAllV || s.fitsEager(maxMappedEagerBytes) || !g.sharesMemory && s.fitsEager(maxEagerBytes)
	return e.launch(&s, g, ticket, &info, after)
}

func (g *Group) describe(s signature) *ledger.Detail {
	if s == g.lastSignature && g.lastDetail != nil {
		return g.lastDetail
	}
	detail := g.details[s]
	if detail == nil {
		if g.details == nil || len(g.details) == maxDetails {
			g.details = map[signature]*ledger.Detail{}
		}
		detail = &ledger.Detail{Site: s.site, Group: &g.description, Call: s.String(), Limit: s.limit}
		g.details[s] = detail
	}
	g.lastSignature, g.lastDetail = s, detail
	return detail
}

// String returns the name of the call, such as "Group.Reduce[1024 x Sum of float32] to rank 0". It counts one block.
func (s signature) String() string {
	if s.kind == plan.Barrier {
		return cmp.Or(s.name, s.kind.String())
	}
	what := s.element.String()
	switch {
	case s.kernel != 0:
		what = fmt.Sprintf("%d x %v", s.bytes/int64(s.kernel.ElementBytes()), s.kernel)
	case s.kind != plan.AllToAllV:
		what = fmt.Sprintf("%d x %s", s.bytes/s.element.Bytes, what)
	}
	name := fmt.Sprintf("Group.%v[%s]", s.kind, what)
	switch s.kind {
	case plan.Broadcast, plan.Scatter:
		return fmt.Sprintf("%s from rank %d", name, s.root)
	case plan.Reduce, plan.Gather:
		return fmt.Sprintf("%s to rank %d", name, s.root)
	}
	return name
}

// check checks a call, sets the shape and the regions of s, and returns the type of the elements. It needs no lock.
func (e *Engine) check(s *callState, g *Group, r *RegionCall) (element arith.Element, err *fault.Error) {
	if r.Name != "" && (len(r.Name) > maxNameBytes || r.Name == snapshot.CloseCall || strings.ContainsFunc(r.Name, unicode.IsControl)) {
		return element, fault.New(fault.Invalid, "a barrier's name must be one line of at most %d bytes, other than %q", maxNameBytes, snapshot.CloseCall)
	}
	if r.Kind == plan.AllToAllV {
		emptyIfUnused(r.Dst, r.DstRows, r.Src)
		emptyIfUnused(r.Src, r.SrcRows, r.Dst)
	}
	shape, dst, src := &s.shape, r.Dst, r.Src
	if r.Kind.Rooted() {
		shape.Root = slices.Index(g.ranks, r.Root)
		switch {
		case shape.Root < 0:
			return element, fault.New(fault.Invalid, "the root, rank %d, is not in the group; give a member's rank in the job", r.Root)
		case shape.Root == g.index || r.Kind == plan.Broadcast:
		case r.Kind == plan.Scatter:
			src = nil
		default:
			dst = nil
		}
	}
	err = cmp.Or(e.checkOwn(&s.own.dst, dst).In("destination"), e.checkOwn(&s.own.src, src).In("source"))
	if err != nil || r.Kind == plan.Barrier {
		return element, err
	}
	// block is a region that holds one block, unless both are split.
	block := cmp.Or(src, dst)
	if r.Kind.SplitsSrc() {
		block = dst
	}
	element, shape.Bytes = block.Element(), block.Bytes()
	if dst != nil && src != nil {
		if element.Class == arith.Raw {
			element.Class, element.Domain = cmp.Or(dst.Class, src.Class), cmp.Or(dst.Domain, src.Domain)
		}
		err = region.CheckSameElements(dst, src)
		if err == nil {
			err = checkSizes(shape, r)
		}
		if err == nil {
			s.own.inPlace, err = checkOverlap(s, r)
		}
	}
	if err == nil && r.Kind.Reduces() {
		var reason error
		shape.Kernel, reason = arith.KernelFor(r.Operator, element)
		if reason != nil {
			err = fault.New(fault.Invalid, "%w", reason)
		}
	}
	return element, err
}

// emptyIfUnused replaces the zero Region with an empty view of the call's other region, if all its counts are 0.
func emptyIfUnused(r *region.Region, rows []int, other *region.Region) {
	if *r == (region.Region{}) && !slices.ContainsFunc(rows, func(count int) bool { return count != 0 }) {
		*r = *other
		r.KeepRange(0, 0, 0)
	}
}

// checkOwn checks a region of the call, which may be nil, and sets end to it.
func (e *Engine) checkOwn(end *datapath.End, r *region.Region) *fault.Error {
	if r == nil {
		return nil
	}
	if err := e.dma.CheckHandle(r); err != nil {
		return err
	}
	if r.Rank() != e.node.Rank() {
		return fault.New(fault.Invalid, "%v is not on rank %d; each member passes its own regions", *r, e.node.Rank())
	}
	// A call is planned under the lock before its memory is pinned, in a time that grows with its size. C can pass a
	// damaged region of any size.
	if r.Bytes() > maxUncheckedBytes {
		if _, err := e.dma.Address(r); err != nil {
			return err
		}
	}
	end.Fold(r)
	return nil
}

// checkSizes checks the sizes of a call that has both regions, and completes its shape.
func checkSizes(s *plan.Shape, r *RegionCall) (err *fault.Error) {
	dst, src, members := r.Dst, r.Src, int64(s.Members)
	dstCount, srcCount := dst.Bytes()/dst.ElementBytes, src.Bytes()/src.ElementBytes
	var need string
	switch kind := s.Kind; {
	case kind == plan.AllToAllV:
		return splitUnevenly(s, r)
	case kind == plan.AllToAll && dstCount == srcCount && srcCount%members == 0:
		s.Bytes /= members
	case kind == plan.AllToAll:
		need = "they must have the same number of elements, and that must be a multiple of the group's %d members"
	case kind.SplitsDst() && (dstCount%members != 0 || dstCount/members != srcCount):
		need = "the destination must have as many elements as the source for each of the group's %d members"
	case kind.SplitsSrc() && (srcCount%members != 0 || srcCount/members != dstCount):
		need = "the source must have as many elements as the destination for each of the group's %d members"
	case !kind.SplitsDst() && !kind.SplitsSrc() && !dst.SameShape(src, 0):
		return fault.New(fault.Invalid, "the source is %v but the destination is %v; their shapes must match", *src, *dst)
	}
	if need != "" {
		return fault.New(fault.Invalid, "the source is %v and the destination is %v; "+need, *src, *dst, members)
	}
	return nil
}

func splitUnevenly(s *plan.Shape, r *RegionCall) *fault.Error {
	s.Bytes = 0
	split := func(whole *region.Region, rows []int) ([]int64, *fault.Error) {
		if len(rows) != s.Members {
			return nil, fault.New(fault.Invalid, "got %d counts; give one for each of the group's %d members", len(rows), s.Members)
		}
		positions, left, rowBytes := make([]int64, s.Members+1), whole.Shape[0], whole.Bytes()/max(whole.Shape[0], 1)
		for member, count := range rows {
			if count < 0 || int64(count) > left {
				return nil, fault.New(fault.Invalid, "count %d is %d, but %v has %d rows left after the earlier counts; keep each from 0 to that",
					member, count, *whole, left)
			}
			left -= int64(count)
			positions[member+1] = positions[member] + int64(count)*rowBytes
			s.Bytes = max(s.Bytes, int64(count)*rowBytes)
		}
		return positions, nil
	}
	var dstErr, srcErr *fault.Error
	s.DstAt, dstErr = split(r.Dst, r.DstRows)
	s.SrcAt, srcErr = split(r.Src, r.SrcRows)
	return cmp.Or(dstErr.In("destination"), srcErr.In("source"))
}

// checkOverlap reports whether a call that has both regions is in place. Any other overlap is an error.
func checkOverlap(s *callState, r *RegionCall) (inPlace bool, _ *fault.Error) {
	shape, own := &s.shape, &s.own
	if !r.Dst.Overlaps(r.Src) {
		return false, nil
	}
	var need string
	switch kind := shape.Kind; {
	case kind == plan.AllToAllV:
		inPlace, need = own.dst == own.src && slices.Equal(r.DstRows, r.SrcRows), "the same region and the same counts for both"
	case kind.SplitsDst() == kind.SplitsSrc():
		inPlace, need = own.dst == own.src, "the same region as both"
	case kind.SplitsDst():
		inPlace, need = isOwnBlock(shape, &own.src, r.Dst), "this member's block of the destination as the source"
	default:
		inPlace, need = isOwnBlock(shape, &own.dst, r.Src), "this member's block of the source as the destination"
	}
	if !inPlace {
		return false, fault.New(fault.Invalid, "the source and the destination overlap; to work in place, pass %s", need)
	}
	return true, nil
}

// isOwnBlock reports whether part is this member's block of a region.
func isOwnBlock(s *plan.Shape, part *datapath.End, whole *region.Region) bool {
	var all, block datapath.End
	all.Fold(whole)
	block = all.Window(int64(s.Self)*s.Bytes, s.Bytes)
	if rows := *whole; rows.Shape[0]%int64(s.Members) == 0 {
		rows.Shape[0] /= int64(s.Members)
		rows.Offset += int64(s.Self) * rows.Shape[0] * rows.Strides[0]
		block = datapath.End{}
		block.Fold(&rows)
	}
	return *part == block
}
