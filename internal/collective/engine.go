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

// An Engine runs one rank's collectives. The progress.Node's lock guards it.
type Engine struct {
	core *ops.Core
	node *progress.Node
	// world has every rank.
	world *Group
	// lines holds the groups that have a collective under way, here or elsewhere.
	lines map[uint64]*line
	// rulings holds those that have parted any ranks.
	rulings []*ops.Verdict
	// accuse asks the watchdog for a verdict on a mismatch, and mismatches holds those
	// that it has given, by group.
	accuse     func(snapshot.Finding)
	mismatches map[string]*fault.Error
	// crowd reports whether ranks take turns on the cores of one machine.
	crowd func(ranks []int) bool
	// closing is set once the application makes no more calls, except from tasks, and
	// closedAt is where it called Close.
	closing  bool
	closedAt ledger.Site
	// dissolved is set once a rank has left the job in good order.
	dissolved bool

	spareSteps fifo.FreeList[step]
}

// A line is the state of a group, whose collectives run one at a time, in the order
// of their calls.
type line struct {
	id uint64
	// calls holds the unfinished collectives; the first is running.
	calls fifo.Queue[*exchange]
	// inbox holds the steps that no call has taken yet, oldest first. No rank can be
	// more than one collective ahead, and a step is at most a frame until it is
	// pulled, which bounds it.
	inbox []*step
}

// NewEngine returns an Engine. Call it before the core's node starts. accuse must not
// block, and crowd must give every rank the same answers.
func NewEngine(core *ops.Core, accuse func(snapshot.Finding), crowd func(ranks []int) bool) *Engine {
	ranks := make([]int, core.Node.Ranks())
	for rank := range ranks {
		ranks[rank] = rank
	}
	e := &Engine{
		core: core, node: core.Node, lines: map[uint64]*line{}, world: NewGroup("", ranks, core.Node.Rank()),
		accuse: accuse, crowd: crowd, mismatches: map[string]*fault.Error{},
	}
	e.node.Handle(wire.Step, e.onStep)
	e.node.Handle(wire.Pull, e.onPull)
	e.node.Handle(wire.Piece, e.onPiece)
	core.OnVerdict(e.rule)
	return e
}

// World returns the group of all ranks.
func (e *Engine) World() *Group { return e.world }

func (e *Engine) line(id uint64) *line {
	l := e.lines[id]
	if l == nil {
		l = &line{id: id}
		e.lines[id] = l
	}
	return l
}

// broken returns why a group can never meet again, or nil.
func (e *Engine) broken(g *Group) *fault.Error {
	if e.dissolved {
		return ops.ErrClosed
	}
	return e.parted(g)
}

// parted returns the first verdict that keeps a group from meeting, or nil.
func (e *Engine) parted(g *Group) *fault.Error {
	for _, r := range e.rulings {
		if g.star && (slices.ContainsFunc(g.ranks, r.Evicts) || r.Isolates(g.ranks[0], g.ranks)) || !g.star && r.Splits(g.ranks) {
			return r.Err
		}
	}
	return nil
}

func (e *Engine) rule(r *ops.Verdict) {
	if r.Err.Code == fault.Verdict && r.Err.Report().Cause == watchdog.CollectiveMismatch {
		e.mismatches[r.Err.Report().Group] = r.Err
	}
	if r.Splits(e.world.ranks) {
		e.rulings = append(e.rulings, r)
	}
	e.advanceAll()
}

// blamed counts the culprits of the rulings.
func (e *Engine) blamed() int {
	var culprits []int
	for _, r := range e.rulings {
		if r.Err.Code == fault.Verdict {
			culprits = snapshot.Union(culprits, r.Err.Report().Culprits)
		}
	}
	return len(culprits)
}

func (e *Engine) advanceAll() {
	for _, l := range e.lines {
		e.advance(l)
	}
}

// advance runs a line's calls as far as the steps that have come allow.
func (e *Engine) advance(l *line) {
	for l.calls.Len() > 0 {
		x := l.calls.At(0)
		err := e.broken(x.group)
		if err != nil {
			l.inbox = nil
		} else if !x.advance(l) {
			return
		}
		// A rank may have closed because of a verdict that breaks the group, and that this
		// one has yet to hear. That is no mismatch.
		closedAfter := int(max(x.witnesses[0].blamed, x.witnesses[1].blamed))
		if err == nil && closedAfter > e.blamed() {
			return
		}
		if x.mismatched() && (err == nil || closedAfter == 0) {
			if err = cmp.Or(e.mismatches[x.group.entry.String()], err); err == nil {
				x.awaitVerdict()
				return
			}
			err = &fault.Error{Code: err.Code, Text: err.Text + ": " + x.disagreement(), Cause: err.Cause}
		}
		if err != nil {
			err = err.In(x.Name)
		}
		l.calls.Pop()
		e.core.Finish(&x.op, err)
	}
	if e.closing {
		e.excuse(l)
	}
	// The world's is likely to be needed again.
	if len(l.inbox) == 0 && l.id != e.world.id {
		delete(e.lines, l.id)
	}
}

// Run makes a collective call, and returns the combination of every rank's value.
// If ctx ends first the collective still takes place, so that the ranks stay in
// step. It takes the lock.
func (e *Engine) Run(ctx context.Context, g *Group, call Call) ([]byte, error) {
	e.node.Lock()
	ticket, err := e.admit(ctx, g, len(call.Value))
	if err != nil {
		e.node.FlushAndUnlock()
		return nil, err.In(call.Name)
	}
	return e.run(ctx, g, call, ticket)
}

// admit gives a group's only unfinished call no place. It waits for other ranks, and they
// may be waiting for something that needs that place.
func (e *Engine) admit(ctx context.Context, g *Group, bytes int) (ops.Ticket, *fault.Error) {
	if l := e.lines[g.id]; l == nil || l.calls.Len() == 0 {
		return e.core.AdmitUncounted(ctx)
	}
	return e.core.Admit(ctx, e.node.Rank(), e.node.Rank(), bytes)
}

// run needs the lock, and releases it.
func (e *Engine) run(ctx context.Context, g *Group, call Call, ticket ops.Ticket) ([]byte, error) {
	x := e.newExchange(g, call)
	x.patient = ticket == ops.Ticket{} || e.core.CallerOf(ctx) != nil
	id := x.launch(ops.SpanOf(ctx), ticket)
	e.node.FlushAndUnlock()
	if err := e.core.WaitFor(ctx, id); err != nil {
		return nil, err
	}
	return x.value, nil
}
