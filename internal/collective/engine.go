package collective

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// An Engine runs one rank's collectives. The rank's lock guards it.
type Engine struct {
	core  *ops.Core
	node  *progress.Node
	world *Group
	// groups holds, by id, the groups that have an unfinished call here or a step from another member.
	groups map[uint64]*groupState
	// verdicts holds the verdicts that have taken a rank or a link out of the job.
	verdicts []*ops.Verdict
	// mismatches holds the errors of the verdicts on mismatched calls, by the group's description.
	mismatches     map[string]*fault.Error
	reportFinding  func(snapshot.Finding)
	oversubscribed func(ranks []int) bool
	// closing is set once the application has called Close, at closeSite. Only tasks make calls after that.
	closing   bool
	closeSite ledger.Site
	// peerClosed is set once another rank has finished Close, which proves that the job is quiet.
	peerClosed bool

	spareSteps fifo.FreeList[step]
}

// A groupState holds a group's unfinished collectives, which run one at a time in the order of their calls.
type groupState struct {
	id    uint64
	calls fifo.Queue[*exchange]
	// inbox holds the steps that no call has taken yet, oldest first. It is bounded, because no rank can be more than
	// one collective ahead, and a step takes at most one frame until it is pulled.
	inbox []*step
}

// NewEngine returns an Engine. Call it before Node.Start. reportFinding asks the watchdog for a verdict on
// a mismatch, and must not block. oversubscribed reports whether some ranks share one host that has too few cores, and
// must give the same answers on every rank.
func NewEngine(core *ops.Core, reportFinding func(snapshot.Finding), oversubscribed func(ranks []int) bool) *Engine {
	ranks := make([]int, core.Node.Ranks())
	for rank := range ranks {
		ranks[rank] = rank
	}
	e := &Engine{
		core: core, node: core.Node, groups: map[uint64]*groupState{}, world: NewGroup("", ranks, core.Node.Rank()),
		reportFinding: reportFinding, oversubscribed: oversubscribed, mismatches: map[string]*fault.Error{},
	}
	e.node.Handle(wire.Step, e.onStep)
	e.node.Handle(wire.Pull, e.onPull)
	e.node.Handle(wire.Piece, e.onPiece)
	core.OnVerdict(e.applyVerdict)
	return e
}

// World returns the group of all ranks.
func (e *Engine) World() *Group { return e.world }

// Run makes a collective call, and returns the combination of every rank's value. If ctx ends first, the collective
// still takes place, so that the ranks' later calls match up. It takes the lock.
func (e *Engine) Run(ctx context.Context, g *Group, call Call) ([]byte, error) {
	e.node.Lock()
	ticket, err := e.admit(ctx, g, len(call.Value))
	if err != nil {
		e.node.FlushAndUnlock()
		return nil, err.In(call.Name)
	}
	return e.runAndUnlock(ctx, g, call, ticket)
}

// admit does not count a group's only unfinished call against -ll:inflight. That call waits for other ranks, and they
// may be waiting for an operation that the call would keep from being admitted.
func (e *Engine) admit(ctx context.Context, g *Group, bytes int) (ops.Ticket, *fault.Error) {
	if state := e.groups[g.id]; state == nil || state.calls.Len() == 0 {
		return e.core.AdmitUncounted(ctx)
	}
	return e.core.Admit(ctx, e.node.Rank(), e.node.Rank(), bytes)
}

// runAndUnlock starts a call, releases the lock, and waits for the result. Close's own calls pass a zero ticket.
func (e *Engine) runAndUnlock(ctx context.Context, g *Group, call Call, ticket ops.Ticket) ([]byte, error) {
	x := e.newExchange(g, call)
	x.validDuringClose = ticket == ops.Ticket{} || e.core.CallerOf(ctx) != nil
	id := e.core.Open(&x.op, x, ledger.Collective, ticket)
	x.op.Entry.Label, x.op.Entry.Span, x.op.Entry.Detail = x.Name, ops.SpanOf(ctx), &x.detail
	e.core.Launch(&x.op, nil)
	e.node.FlushAndUnlock()
	if err := e.core.WaitFor(ctx, id); err != nil {
		return nil, err
	}
	return x.value, nil
}

func (e *Engine) groupState(id uint64) *groupState {
	if e.groups[id] == nil {
		e.groups[id] = &groupState{id: id}
	}
	return e.groups[id]
}

func (e *Engine) advanceAll() {
	for _, state := range e.groups {
		e.advance(state)
	}
}

// advance runs a group's calls as far as the steps that have arrived allow.
func (e *Engine) advance(state *groupState) {
	for state.calls.Len() > 0 {
		x := state.calls.At(0)
		err := e.verdictOn(x.group)
		if e.peerClosed {
			err = ops.ErrClosed
		}
		if err != nil {
			state.inbox = nil
		} else if !x.advance(state) {
			return
		}
		// Another rank may have called Close in place of this collective because a verdict has broken the group. That is
		// not a mismatch, so wait until the verdict arrives here too.
		culpritsAtClose := int(max(x.callers[0].culprits, x.callers[1].culprits))
		if err == nil && culpritsAtClose > e.countCulprits() {
			return
		}
		if x.mismatched() && (err == nil || culpritsAtClose == 0) {
			err = cmp.Or(e.mismatches[x.group.description.String()], err)
			if err == nil {
				x.reportMismatch()
				return
			}
			err = &fault.Error{Code: err.Code, Text: err.Text + ": " + x.describeMismatch(), Cause: err.Cause}
		}
		if err != nil {
			err = err.In(x.Name)
		}
		state.calls.Pop()
		e.core.Finish(&x.op, err)
	}
	if e.closing {
		e.answerWithClose(state)
	}
	// Keep the world's state, which is likely to be needed again.
	if len(state.inbox) == 0 && state.id != e.world.id {
		delete(e.groups, state.id)
	}
}

func (e *Engine) applyVerdict(v *ops.Verdict) {
	if v.Err.Code == fault.Verdict && v.Err.Report().Cause == watchdog.CollectiveMismatch {
		e.mismatches[v.Err.Report().Group] = v.Err
	}
	if v.Splits(e.world.ranks) {
		e.verdicts = append(e.verdicts, v)
	}
	e.advanceAll()
}

// verdictOn returns the error of the first verdict that has made a group's collectives impossible, or nil.
func (e *Engine) verdictOn(g *Group) *fault.Error {
	for _, v := range e.verdicts {
		broken := v.Splits(g.ranks)
		if g.star { // A star needs only the links of its first rank.
			broken = slices.ContainsFunc(g.ranks, v.Evicts) || v.Isolates(g.ranks[0], g.ranks)
		}
		if broken {
			return v.Err
		}
	}
	return nil
}

// countCulprits returns how many ranks e.verdicts blame.
func (e *Engine) countCulprits() int {
	var culprits []int
	for _, v := range e.verdicts {
		if v.Err.Code == fault.Verdict {
			culprits = snapshot.Union(culprits, v.Err.Report().Culprits)
		}
	}
	return len(culprits)
}
