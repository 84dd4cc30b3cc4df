package link_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestAnItemFinishesWhenItIsAcknowledged(t *testing.T) {
	for _, size := range []int{0, 1, 70_000, wire.FragmentBytes, 2*wire.FragmentBytes + 1} {
		for _, direct := range []bool{false, true} {
			t.Run(fmt.Sprintf("%d B, direct %v", size, direct), func(t *testing.T) {
				run(t, testpeer.Config{}, func(s *script) {
					src := newSource(size)
					src.item.Direct = direct
					s.Peer(1).HoldCredit()
					s.send(1, src)
					s.expectWhole(1, src)
					s.expectUnfinished(src)
					if s.rank.Pool.Held() > 0 || direct && src.packedBytes > 0 {
						s.Errorf("%d buffers are held, and %d B were packed", s.rank.Pool.Held(), src.packedBytes)
					}

					s.Peer(1).ReleaseCredit()
					s.expectFinished(src, nil)
				})
			})
		}
	}
}

// The simulated network has no guarded connections.
func TestMemoryThatMayFaultGoesThroughABuffer(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		src := newSource(100_000)
		src.item.Direct, src.item.MayFault = true, true
		s.send(1, src)
		s.expectWhole(1, src)
		if src.packedBytes != len(src.payload) {
			s.Errorf("%d B were packed", src.packedBytes)
		}
	})
}

func TestAControlFramePassesAtTheEndOfTheFragment(t *testing.T) {
	run(t, smallLink, func(s *script) {
		s.Peer(1).HoldReads()
		s.send(1, newSource(wire.FragmentBytes+1))
		s.post(1, wire.Done, "")
		s.Peer(1).ReleaseReads()
		for _, kind := range []wire.Kind{wire.Put, wire.Fragment, wire.Done, wire.Fragment} {
			s.Peer(1).Expect(kind)
		}
		s.Peer(1).ExpectNothing()
	})
}

func TestAnItemWithdrawnBeforeItLeavesIsNeverSent(t *testing.T) {
	run(t, smallLink, func(s *script) {
		// All three lie in one buffer, behind the full link.
		first, withdrawn, last := newSource(2000), newSource(10), newSource(20)
		s.Peer(1).HoldReads()
		s.send(1, first, withdrawn, last)
		s.withdraw(1, withdrawn)
		s.expectFinished(withdrawn, errTest)
		if last.number != first.number+1 {
			s.Errorf("the items that remain have the numbers %d and %d", first.number, last.number)
		}

		s.Peer(1).ReleaseReads()
		s.expectWhole(1, first)
		s.expectWhole(1, last)
		s.Peer(1).ExpectNothing()
		s.expectFinished(last, nil)
	})
}

func TestAnItemWithdrawnWhileItLeavesEndsWithItsFragment(t *testing.T) {
	for _, exact := range []bool{false, true} {
		run(t, smallLink, func(s *script) {
			src, next := newSource(2*wire.FragmentBytes), newSource(10)
			src.item.Exact = exact
			s.Peer(1).HoldReads()
			s.send(1, src, next)
			want := slices.Clone(src.payload[:wire.FragmentBytes])
			if !exact {
				clear(want[s.rank.Ledger.Link(1).ItemSent.Load():])
			}
			s.withdraw(1, src)
			s.expectUnfinished(src)

			s.Peer(1).ReleaseReads()
			if got := s.Peer(1).ExpectItem(wire.Put); !got.Aborted || !bytes.Equal(got.Payload, want) {
				s.Errorf("exact %v: %d B arrived, %d of them zeros, aborted %v", exact, len(got.Payload), bytes.Count(got.Payload, []byte{0}), got.Aborted)
			}
			s.expectFinished(src, errTest)
			if src.item.Arrived {
				s.Error("an item that was cut short counts as arrived")
			}
			s.expectWhole(1, next)
		})
	}
}

func TestAnItemWithdrawnAfterItLeftWaitsForItsAcknowledgement(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		src := newSource(10)
		s.Peer(1).HoldCredit()
		s.send(1, src)
		s.withdraw(1, src)
		s.expectWhole(1, src)
		s.Peer(1).ExpectNothing()
		s.expectUnfinished(src)

		s.Peer(1).ReleaseCredit()
		s.expectFinished(src, errTest)
		if !src.item.Arrived {
			s.Error("the peer has every byte, but the item does not count as arrived")
		}
	})
}

func TestARejectedItemFailsWithThePeersError(t *testing.T) {
	run(t, smallLink, func(s *script) {
		left, leaving := newSource(10), newSource(2*wire.FragmentBytes)
		s.Peer(1).HoldCredit()
		s.Peer(1).HoldReads()
		s.send(1, left, leaving)
		for number := range uint64(2) {
			s.Peer(1).Send(wire.Reject, wire.AppendError(wire.Body(nil).Uint64(number), fault.New(fault.Handle, "freed")))
		}
		s.Peer(1).ReleaseReads()
		s.expectWhole(1, left)
		if !s.Peer(1).ExpectItem(wire.Put).Aborted {
			s.Error("the rank went on sending an item that was rejected")
		}
		s.expectUnfinished(left)

		s.Peer(1).ReleaseCredit()
		for _, src := range []*source{left, leaving} {
			if len(src.results) != 1 || !errors.Is(src.results[0], fault.Handle) || !src.item.Rejected {
				s.Errorf("the item has finished with %v, and Rejected is %v", src.results, src.item.Rejected)
			}
		}
	})
}

func TestABufferBehindAFullLinkIsReclaimedAndPackedAgain(t *testing.T) {
	run(t, testpeer.Config{Ranks: 3, Buffers: 1, LinkBytes: 1000}, func(s *script) {
		stalled, healthy := newSource(50_000), newSource(50_001)
		s.Peer(1).HoldReads()
		s.send(1, stalled)
		s.send(2, healthy)
		s.expectWhole(2, healthy)
		s.expectFinished(healthy, nil)
		unsent := len(stalled.payload) - int(s.rank.Ledger.Link(1).ItemSent.Load())

		s.Peer(1).ReleaseReads()
		s.expectWhole(1, stalled)
		if reclaims := s.rank.Pool.Stats().Reclaims; reclaims != 1 || stalled.packedBytes != len(stalled.payload)+unsent {
			s.Errorf("after %d reclaims %d B were packed, want the payload and %d B again", reclaims, stalled.packedBytes, unsent)
		}
	})
}

func TestWithoutReclaimingAnIdleFlowStarvesAnother(t *testing.T) {
	run(t, testpeer.Config{Ranks: 3, Buffers: 1, NoReclaim: true}, func(s *script) {
		starved, later := newSource(10), newSource(10)
		s.send(1, newSource(10))
		s.send(2, starved)
		s.post(2, wire.Done, "needs no buffer")
		s.expectFrame(2, wire.Done, "needs no buffer")
		s.Peer(2).ExpectNothing()
		if !s.rank.Ledger.Link(2).Starved.Load() {
			s.Error("the counters do not show the wait")
		}

		s.rank.Do(func() { s.rank.Node.WithdrawStarved(errTest) })
		s.expectFinished(starved, errTest)

		s.send(2, later)
		s.with(1, func(p *link.Peer) { p.Drop(errTest) })
		s.expectWhole(2, later)
	})
}

func TestAnItemThatIsPackedLateLeavesInOrder(t *testing.T) {
	run(t, testpeer.Config{Buffers: 8, BufferBytes: 4096}, func(s *script) {
		async := new(packer)
		late, next := async.newSource(40_000), newSource(10)
		s.send(1, late, next)
		s.post(1, wire.Done, "does not wait")
		s.expectFrame(1, wire.Done, "does not wait")
		s.Peer(1).ExpectNothing()
		if len(async.submitted) != link.PipelineDepth {
			s.Fatalf("%d buffers are being filled", len(async.submitted))
		}

		// The second buffer is full before the first.
		async.submitted[0], async.submitted[1] = async.submitted[1], async.submitted[0]
		s.fill(async, nil)
		s.Peer(1).ExpectNothing()

		s.fillAll(async)
		s.expectWhole(1, late)
		s.expectWhole(1, next)
		s.expectFinished(late, nil)
	})
}

func TestItemsOfTwoPackersShareNoBuffer(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		a, b := new(packer), new(packer)
		sources := []*source{a.newSource(10), a.newSource(20), b.newSource(30)}
		s.send(1, sources...)
		if len(a.submitted) != 1 || len(b.submitted) != 1 {
			s.Fatalf("the packers were given %d and %d buffers", len(a.submitted), len(b.submitted))
		}
		s.fillAll(a)
		s.fillAll(b)
		for _, src := range sources {
			s.expectWhole(1, src)
		}
	})
}

func TestABufferWhosePackingFailsNeverLeaves(t *testing.T) {
	run(t, testpeer.Config{BufferBytes: 4096}, func(s *script) {
		async := new(packer)
		failing, next := async.newSource(6000), newSource(10)
		s.send(1, failing, next)
		s.fill(async, errTest)
		// The packer may still read the source, for the second buffer.
		s.expectUnfinished(failing)

		s.fill(async, nil)
		s.expectFinished(failing, errTest)
		s.expectWhole(1, next)
		s.Peer(1).ExpectNothing()
	})
}

func TestAnExactItemIsPaddedIfItsPackingFails(t *testing.T) {
	run(t, testpeer.Config{BufferBytes: 4096}, func(s *script) {
		async := new(packer)
		src := async.newSource(6000)
		src.item.Exact = true
		s.send(1, src)
		s.fill(async, nil)
		want := slices.Clone(src.payload)
		clear(want[s.rank.Ledger.Link(1).ItemSent.Load():])

		s.fill(async, errTest)
		if got := s.Peer(1).ExpectItem(wire.Put); !bytes.Equal(got.Payload, want) {
			s.Errorf("%d of %d B are zeros", bytes.Count(got.Payload, []byte{0}), len(got.Payload))
		}
		s.expectFinished(src, errTest)
	})
}

func TestDropWaitsForThePacker(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		async := new(packer)
		src := async.newSource(10)
		s.send(1, src)
		s.with(1, func(p *link.Peer) { p.Drop(errTest) })
		s.expectUnfinished(src)
		s.fill(async, nil)
		s.expectFinished(src, errTest)
	})
}

func TestOnlyATracedItemReportsItsStages(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		plain, packed, direct := newSource(10), newSource(10), newSource(10)
		packed.traced, direct.traced, direct.item.Direct = true, true, true
		s.send(1, plain, packed, direct)
		got := fmt.Sprint(plain.trace, slices.Compact(packed.trace), slices.Compact(direct.trace))
		if got != "[] [pack write] [write]" {
			s.Errorf("the traces are %s", got)
		}
	})
}
