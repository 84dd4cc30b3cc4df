package collective

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// combinations has, by the size of the group, the result of combining the values a, b, c and so on.
var combinations = map[int]string{1: "a", 2: "(ab)", 3: "((ab)c)", 4: "((ab)(cd))", 5: "(((ab)c)(de))", 6: "(((ab)(cd))(ef))"}

func TestTheResultDoesNotDependOnWhichMemberComesLast(t *testing.T) {
	for size, want := range combinations {
		runScript(t, size, func(_ *testing.T, s *script) {
			for first := range size {
				var calls []*pendingCall
				for i := range size {
					for _, earlier := range calls {
						earlier.ExpectBlocked()
					}
					rank := (first + i) % size
					calls = append(calls, s.call(rank, "abcdef"[rank:rank+1]))
				}
				expectResult(want, calls...)
			}
		})
	}
}

func TestStepsOfALaterRoundAndALaterCallArriveFirst(t *testing.T) {
	runScript(t, 4, func(t *testing.T, s *script) {
		// Rank 0 swaps with rank 1, and then with rank 2.
		s.Relay(1, 0).Hold(wire.Step)
		first := s.callAll("a", "b", "c", "d")
		expectResult("((ab)(cd))", first[1], first[3])
		first[0].ExpectBlocked()
		if s.Relay(2, 0).Delivered(wire.Step) != 1 {
			t.Fatal("the step of the second round has not arrived")
		}

		second := s.callAll("e", "f", "g", "h")
		s.Relay(1, 0).Release()
		expectResult("((ab)(cd))", first...)
		expectResult("((ef)(gh))", second...)
	})
}

func TestALongStepIsSentAtOnceUnderCreditThatComesBack(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		long := strings.Repeat("0123456789", 10_000)
		for range 30 { // Together they exceed the credit.
			sender := s.call(0, long)
			expectResult("("+long+"b)", s.call(1, "b"), sender)
		}
		if pulls := s.Relay(1, 0).Delivered(wire.Pull); pulls != 0 {
			t.Errorf("%d steps were pulled", pulls)
		}
	})
}

func TestWithoutCreditALongStepStaysAtItsSenderUntilTheReceiverCalls(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		long := strings.Repeat("0123456789", 10_000)
		s.spendEagerCredit(0, 1)
		sender := s.call(0, long)
		if s.Relay(0, 1).Delivered(wire.Step) != 1 || s.Relay(0, 1).Delivered(wire.Piece) != 0 {
			t.Fatal("only the step's first frame should have been sent")
		}
		s.Relay(1, 0).Hold(wire.Pull)
		receiver := s.call(1, "b")
		sender.ExpectBlocked() // It has the result, but still has to send its value.
		s.Relay(1, 0).Release()
		expectResult("("+long+"b)", sender, receiver)
	})
}

func TestGroupsMayBeCalledInDifferentOrders(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		world := s.call(0, "a")
		expectResult("(xy)", s.callIn(NewGroup("reversed", []int{1, 0}, 1), "x"), s.callIn(NewGroup("reversed", []int{1, 0}, 0), "y"))
		world.ExpectBlocked()
		expectResult("(ab)", s.call(1, "b"), world)
		if len(s.engines[0].channels) != 1 {
			t.Error("the rank still has state for a group with no unfinished call")
		}
	})
}

func TestACallWhoseContextEndsStillTakesPlace(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		ctx, cancel := context.WithCancel(t.Context())
		first := s.run(ctx, 0, s.engines[0].World(), Call{Name: "Sum", Value: []byte("a"), Combine: bracket})
		cancel()
		first.ExpectError(context.Canceled)
		second := s.call(0, "c")
		expectResult("(ab)", s.call(1, "b"))
		expectResult("(cd)", s.call(1, "d"), second)
	})
}

func TestMismatchedCallsWaitForTheVerdictAndLeaveTheGroupUsable(t *testing.T) {
	for odd := range 3 {
		runScript(t, 3, func(t *testing.T, s *script) {
			var calls []*pendingCall
			for rank, e := range s.engines {
				call := Call{Name: "Sum", Combine: bracket}
				if rank == odd {
					call = Call{Name: "Barrier"}
				}
				calls = append(calls, s.run(t.Context(), rank, e.World(), call))
			}
			for _, c := range calls {
				c.ExpectBlocked()
			}
			s.mismatchVerdict(odd)
			for _, c := range calls {
				c.ExpectError(fault.Mismatch, "called Sum", "rank "+"012"[odd:odd+1]+" called Barrier")
			}
			expectResult("((ab)c)", s.callAll("a", "b", "c")...)
		})
	}
}

func TestALostMemberFailsOnlyItsGroups(t *testing.T) {
	runScript(t, 3, func(_ *testing.T, s *script) {
		calls := append(s.callAll("a", "b"), s.call(0, "queued"))
		pair := s.callIn(NewGroup("pair", []int{0, 1}, 0), "x")
		s.verdict(rank2Lost, 0, 1)
		for _, c := range append(calls, s.call(1, "later")) {
			c.ExpectError(fault.Verdict, "Sum", "peer-lost")
		}
		expectResult("(xy)", s.callIn(NewGroup("pair", []int{0, 1}, 1), "y"), pair)
	})
}

func TestPiecesThatArriveAfterAVerdictAreIgnored(t *testing.T) {
	runScript(t, 3, func(t *testing.T, s *script) {
		s.Relay(1, 0).Hold(wire.Piece)
		s.spendEagerCredit(1, 0)
		calls := s.callAll("a", strings.Repeat("b", 10_000))
		s.verdict(rank2Lost, 0, 1)
		calls[0].ExpectError(fault.Verdict)
		s.Relay(1, 0).Release()
		if s.Relay(1, 0).Delivered(wire.Piece) == 0 {
			t.Fatal("no piece was on its way")
		}
		expectResult("(xy)", s.callIn(NewGroup("pair", []int{0, 1}, 0), "x"), s.callIn(NewGroup("pair", []int{0, 1}, 1), "y"))
	})
}

func TestARankThatHasNotHeardOfAMismatchShowsTheCallAtFault(t *testing.T) {
	runScript(t, 2, func(t *testing.T, s *script) {
		for _, e := range s.engines {
			never := e.core.NewUserEvent("", 0)
			e.Start(t.Context(), e.World(), &RegionCall{}, []event.ID{never}, "earlier")
		}
		s.Settle()
		s.Relay(1, 0).Hold(wire.Step)
		for rank, names := range [][]string{{"Sum", "later"}, {"Max"}} {
			for _, name := range names {
				s.run(t.Context(), rank, s.engines[rank].World(), Call{Name: name}).ExpectBlocked()
			}
		}
		if len(s.findings[0]) != 0 || len(s.findings[1]) != 1 {
			t.Fatalf("the ranks found %v", s.findings)
		}
		for rank, want := range []string{"Sum", "Max"} {
			var shown snapshot.Snapshot
			s.Rank(rank).Ledger.DescribePending(&shown, 4, nil, s.findings[1][0].Group)
			calls := slices.DeleteFunc(shown.Pending, func(op watchdog.Operation) bool { return op.Group == "" })
			if len(calls) != 1 || calls[0].Label != want {
				t.Errorf("rank %d shows %v, want only %s", rank, calls, want)
			}
		}
	})
}
