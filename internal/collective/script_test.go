package collective

import (
	"context"
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ops"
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
			core := ops.NewCore(job.Rank(rank).Node, job.Rank(rank).Ledger, job.Incarnations, 1024)
			report := func(finding snapshot.Finding) { s.findings[rank] = append(s.findings[rank], finding) }
			s.engines = append(s.engines, NewEngine(core, report, func([]int) bool { return s.oversubscribed }))
			t.Cleanup(core.Halt)
		}
		job.Start()
		f(t, s)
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
