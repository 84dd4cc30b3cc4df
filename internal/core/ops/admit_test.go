package ops

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
)

func TestAllowanceSharesItsPlacesAmongRanks(t *testing.T) {
	for name, test := range map[string]struct {
		// Each pair in turn takes single places until it is refused.
		pairs []pair
		want  []int
	}{
		"local operations may take every place":           {[]pair{{0, 0}, {0, 1}}, []int{64, 0}},
		"each stalled peer leaves room for the next":      {[]pair{{0, 1}, {0, 2}, {0, 3}}, []int{50, 12, 2}},
		"a stalled peer leaves room for local operations": {[]pair{{0, 1}, {0, 0}}, []int{50, 14}},
		"a stuck third-party copy leaves extra places":    {[]pair{{1, 2}, {0, 1}, {0, 2}}, []int{50, 2, 2}},
	} {
		a := allowance{limit: 64, byRank: make([]int32, 4), extras: map[pair]int32{}}
		var held []Ticket
		for i, p := range test.pairs {
			before := len(held)
			for {
				ticket := Ticket{places: 1, pair: p}
				if taken := a.take(&ticket); !taken {
					break
				}
				held = append(held, ticket)
			}
			if got := len(held) - before; got != test.want[i] {
				t.Errorf("%s: pair %v got %d places, want %d", name, p, got, test.want[i])
			}
		}
		for _, ticket := range held {
			a.charge(&ticket, -ticket.places)
		}
		if a.used != 0 || len(a.extras) != 0 {
			t.Errorf("%s: places are still charged: %+v", name, a)
		}
	}
}

func TestALargeOperationTakesAQuarterOfTheFreePlaces(t *testing.T) {
	a := allowance{limit: 16, byRank: make([]int32, 1)}
	for _, want := range []int32{4, 3, 3, 2, 1, 1, 1, 1} {
		ticket := Ticket{places: 1000}
		if taken := a.take(&ticket); !taken || ticket.places != want {
			t.Fatalf("taken is %v with %d places, want %d places", taken, ticket.places, want)
		}
	}
}

func TestSubmitsAtTheLimitAreAdmittedInOrder(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		a, b := s.start(), s.start()
		first := s.submit(t.Context(), &work{})
		second := s.submit(t.Context(), &work{})
		first.ExpectBlocked()

		s.finish(b, nil)
		first.ExpectSuccess()
		second.ExpectBlocked()
		s.finish(a, errOnPurpose)
		second.ExpectSuccess()
	})
}

func TestASubmitWhoseContextEndsTakesNoPlace(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		s.start()
		last := s.start()
		ctx, cancel := context.WithCancel(t.Context())
		blocked := s.submit(ctx, &work{})
		cancel()
		blocked.ExpectError(fault.Refused, "-ll:inflight 2")
		blocked.ExpectError(context.Canceled)

		s.finish(last, nil)
		s.start()
	})
}

func TestASubmitBlockedOnOnePeerDoesNotDelayAnother(t *testing.T) {
	runScript(t, 16, func(t *testing.T, s *script) {
		for range 13 {
			s.admit(t.Context(), &work{rank: 1})
		}
		blocked := s.submit(t.Context(), &work{rank: 1})
		s.finish(s.admit(t.Context(), &work{rank: 2}), nil)
		blocked.ExpectBlocked()
	})
}

func TestEachSubmitterMayHaveOneOperationBeyondTheLimit(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		s.start()
		task := s.task(1, 0)
		beyond := s.admit(task, &work{})
		next := s.submit(task, &work{})
		s.admit(s.task(2, 0), &work{})
		time.Sleep(time.Minute)
		next.ExpectBlocked()

		s.finish(beyond, nil)
		next.ExpectSuccess()
	})
}

// large is the size of an operation that takes an eighth of the overflow, rounded down.
const large = 1 << 20

// fillOverflow fills a limit of 1, and then the overflow with the operations of nine tasks of family 1.
func (s *script) fillOverflow(depth int64) (beyond []*work) {
	s.start()
	for range 9 {
		beyond = append(beyond, s.admit(s.task(1, depth), &work{bytes: large}))
	}
	return beyond
}

func TestAFullOverflowPrefersDeepTasksButStarvesNone(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		beyond := s.fillOverflow(5)
		shallow := s.submit(s.task(1, 1), &work{bytes: large})
		deep := s.submit(s.task(1, 5), &work{bytes: large})
		deep.ExpectBlocked()
		s.admit(s.task(1, 6), &work{}) // It is deeper than all in the overflow.

		s.finish(beyond[0], nil)
		deep.ExpectSuccess()
		shallow.ExpectBlocked()
		time.Sleep(paceInterval)
		shallow.ExpectSuccess()
	})
}

func TestATaskWaitsForWhatItLeavesInAFullOverflow(t *testing.T) {
	runScript(t, 1, func(t *testing.T, s *script) {
		last := s.fillOverflow(1)[8]
		task := last.ticket.submitter
		returned := s.Go(func() error {
			s.core.AwaitOverflow(context.WithValue(t.Context(), s.core, task), task)
			return nil
		})
		returned.ExpectBlocked()
		s.finish(last, nil)
		returned.ExpectSuccess()
	})
}

func TestARunawayRecursionIsRefusedInAllItsBranches(t *testing.T) {
	runScript(t, 1, func(_ *testing.T, s *script) {
		s.fillOverflow(overflowPlaces)
		branch := s.submit(s.task(1, 3), &work{})
		branch.ExpectBlocked()

		s.submit(s.task(1, overflowPlaces+1), &work{}).ExpectError(fault.Limit, "descend from task 0:1", "-ll:inflight 1")
		branch.ExpectError(fault.Limit)
		s.submit(s.task(1, 0), &work{}).ExpectError(fault.Limit)
		s.admit(s.task(2, overflowPlaces+1), &work{})
	})
}

func TestASubmitThatCanNeverBeAdmittedIsRefused(t *testing.T) {
	runScript(t, 1, func(t *testing.T, s *script) {
		s.admit(t.Context(), &work{after: []event.ID{s.userEvent("forgotten")}})
		other := s.admit(s.task(1, 0), &work{})
		for range refusalsWithProof {
			blocked := s.submit(t.Context(), &work{})
			blocked.ExpectBlocked()
			s.core.Remedy(snapshot.RefuseSubmits)
			blocked.ExpectError(fault.Limit, "-ll:inflight 1", "forgotten")
		}
		// A further attempt needs no proof, until some operation ends.
		s.submit(t.Context(), &work{}).ExpectError(fault.Limit)
		s.finish(other, nil)
		s.submit(t.Context(), &work{}).ExpectBlocked()
	})
}

func TestDrainRefusesTheApplicationButWaitsForTasks(t *testing.T) {
	runScript(t, 1, func(t *testing.T, s *script) {
		running := s.start()
		blocked := s.submit(t.Context(), &work{})
		drained := s.drain(0)
		blocked.ExpectError(fault.Closed)

		ofTask := s.admit(s.task(1, 0), &work{})
		s.finish(running, nil)
		drained.ExpectBlocked()
		s.finish(ofTask, nil)
		drained.ExpectSuccess()
	})
}
