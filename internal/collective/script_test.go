package collective

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/engine"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
	"github.com/sluice/sluice/watchdog"
)

// A script drives a job in which every rank is real. The test delays their frames with the job's relays.
type script struct {
	*testpeer.Job
	t       *testing.T
	engines []*Engine
	// findings holds, by rank, what the engine has reported to the watchdog.
	findings [][]snapshot.Finding
	// oversubscribed may be set before the first call.
	oversubscribed bool
}

func runScript(t *testing.T, ranks int, f func(t *testing.T, s *script)) {
	t.Helper()
	config := testpeer.Config{Ranks: ranks}
	for rank := range ranks {
		config.Real = append(config.Real, rank)
	}
	testpeer.Run(t, config, func(t *testing.T, job *testpeer.Job) {
		s := &script{Job: job, t: t, findings: make([][]snapshot.Finding, ranks)}
		for rank := range ranks {
			report := func(finding snapshot.Finding) { s.findings[rank] = append(s.findings[rank], finding) }
			s.engines = append(s.engines, NewEngine(s.newCopyEngine(rank), s, report))
		}
		job.Start()
		f(t, s)
	})
}

// newCopyEngine returns the copy engine of a rank that shares no memory.
func (s *script) newCopyEngine(number int) *engine.Engine {
	system := mem.Kernel()
	system.Caps = func() []cgroup.Cap { return nil }
	space := testenv.Must(mem.NewSpace(-1, system))
	space.Join(number, s.Incarnations, func(int) (memfd.Address, bool) { return memfd.Address{}, false }, nil)
	log, rank := slog.New(slog.DiscardHandler), s.Rank(number)
	e := engine.NewEngine(ops.NewCore(rank.Node, rank.Ledger, s.Incarnations, 1024), engine.Config{
		Space: space, Pool: testenv.Must(link.NewPool(1, 64<<10, true)), DMALog: log, PlanLog: log, GPULog: log, Copiers: 1,
		MayShareMemory: s.MayShareMemory,
	})
	s.t.Cleanup(func() {
		e.Core.Halt()
		e.Stop()
		rank.Close()
		testenv.Check(s.t, e.Close(time.Hour, false))
	})
	return e
}

func (s *script) OversubscribedOnOneHost([]int) bool { return s.oversubscribed }
func (*script) MayShareMemory(int, int) bool         { return false }

func (*script) OrderByHost(ranks []int) (order []int) {
	for i := range ranks {
		order = append(order, i)
	}
	return order
}

// spendEagerCredit makes the long steps from one rank to another wait until they are pulled.
func (s *script) spendEagerCredit(from, to int) {
	s.Rank(from).Do(func() {
		credit := s.engines[from].node.Peer(to).CreditOf(wire.EagerStep)
		credit.Spend(credit.Available())
	})
}

// bracket is a Combine whose result shows the order of the combinations.
func bracket(lower, upper []byte) []byte { return fmt.Appendf(nil, "(%s%s)", lower, upper) }

// A pendingCall is a collective call on a goroutine of its own.
type pendingCall struct {
	*testpeer.Call
	t      *testing.T
	result []byte
}

func (s *script) run(ctx context.Context, rank int, g *Group, call Call) *pendingCall {
	c := &pendingCall{t: s.t}
	c.Call = s.Go(func() (err error) {
		c.result, err = s.engines[rank].Run(ctx, g, call)
		return err
	})
	return c
}

// call makes a call named "Sum" on the world.
func (s *script) call(rank int, value string) *pendingCall {
	return s.callIn(s.engines[rank].World(), value)
}

func (s *script) callIn(g *Group, value string) *pendingCall {
	return s.run(s.t.Context(), g.Ranks()[g.Index()], g, Call{Name: "Sum", Value: []byte(value), Combine: bracket})
}

// callAll is call on every rank, with one value each.
func (s *script) callAll(values ...string) (calls []*pendingCall) {
	for rank, value := range values {
		calls = append(calls, s.call(rank, value))
	}
	return calls
}

// expectResult ends the test unless all the calls have returned that result.
func expectResult(want string, calls ...*pendingCall) {
	for i, c := range calls {
		c.t.Helper()
		c.ExpectSuccess()
		if string(c.result) != want {
			c.t.Fatalf("call %d gave %.40q of %d B, want %.40q of %d B", i, c.result, len(c.result), want, len(want))
		}
	}
}

// verdict delivers a verdict that does not end the job to some ranks.
func (s *script) verdict(report *watchdog.Report, ranks ...int) {
	for _, rank := range ranks {
		s.engines[rank].core.ApplyVerdict(report, false)
	}
	s.Settle()
}

// mismatchVerdict delivers to all ranks the verdict on the one finding that a rank has reported.
func (s *script) mismatchVerdict(finder int) {
	s.t.Helper()
	s.Settle()
	if len(s.findings[finder]) != 1 {
		s.t.Fatalf("rank %d has reported %+v, want one finding", finder, s.findings[finder])
	}
	finding := s.findings[finder][0]
	for rank := range s.engines {
		s.verdict(&watchdog.Report{Cause: finding.Cause, Group: finding.Group, Culprits: finding.Culprits}, rank)
	}
}

var rank2Lost = &watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{2}}

func cut(a, b int) *watchdog.Report {
	return &watchdog.Report{Cause: watchdog.LinkFailed, Culprits: []int{a, b}}
}
