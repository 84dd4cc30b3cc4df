package link_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestFramesWaitInOrderForTheDial(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		s.Peer(1).HoldAccept()
		s.post(1, wire.Done, "first")
		s.post(1, wire.Done, "second")
		s.Peer(1).ExpectNothing()
		if !s.rank.Ledger.View(1).Connecting {
			s.Error("the counters do not show the dial")
		}

		s.Peer(1).ReleaseAccept()
		s.expectFrame(1, wire.Done, "first")
		s.expectFrame(1, wire.Done, "second")
		if view := s.rank.Ledger.View(1); view.Connecting || view.Sent != uint64(2*wire.HeaderBytes+len("firstsecond")) {
			s.Errorf("the counters show %+v", view)
		}
	})
}

// The network may let only one of the two dials through.
func TestTheDialThatGetsThroughIsKept(t *testing.T) {
	for own, other := range []int{1, 0} {
		run(t, testpeer.Config{Real: []int{own}}, func(s *script) {
			peer := s.Peer(other)
			peer.HoldAccept()
			s.post(other, wire.Done, "ping")
			if kept := peer.Dial(); !kept {
				s.Fatalf("rank %d has refused the dial of rank %d", own, other)
			}

			peer.ReleaseAccept()
			s.expectFrame(other, wire.Done, "ping")
			peer.Send(wire.Done, []byte("pong"))
			peer.ExpectNothing()
			if !slices.Equal(s.frames, []string{"pong"}) || s.rank.BrokenLinks() > 0 {
				s.Errorf("rank %d got %q, and its link's failure is %q", own, s.frames, s.failure(other))
			}
		})
	}
}

func TestASecondConnectionIsRefused(t *testing.T) {
	run(t, testpeer.Config{Real: []int{1}}, func(s *script) {
		if !s.Peer(0).Dial() || s.Peer(0).Dial() {
			s.Fatal("the rank should keep the first dial, and only that")
		}
		s.post(0, wire.Done, "still there")
		s.expectFrame(0, wire.Done, "still there")
	})
}

func TestARefusedDialBreaksTheLink(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		s.Peer(1).Close()
		s.post(1, wire.Done, "")
		if s.rank.BrokenLinks() != 1 || !strings.Contains(s.failure(1), "connection refused") {
			s.Errorf("the link's failure is %q", s.failure(1))
		}
	})
}

func TestItemsOutliveABrokenLinkUntilItIsDropped(t *testing.T) {
	run(t, smallLink, func(s *script) {
		begun, queued, late := newSource(100_000), newSource(10), newSource(10)
		s.Peer(1).HoldReads()
		s.send(1, begun, queued)
		s.Peer(1).Close()
		if s.rank.BrokenLinks() != 1 {
			s.Fatal("the link has not broken")
		}
		s.expectUnfinished(begun)
		s.expectUnfinished(queued)

		s.with(1, func(p *link.Peer) { p.Drop(errTest) })
		s.send(1, late)
		for _, src := range []*source{begun, queued, late} {
			s.expectFinished(src, errTest)
			if src.item.InDoubt != (src == begun) {
				s.Errorf("InDoubt is %v for the item of %d B", src.item.InDoubt, src.item.Size)
			}
		}
	})
}

func TestCloseFinishesEveryItem(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		src := newSource(10)
		s.Peer(1).HoldCredit()
		s.send(1, src)
		s.rank.Close()
		s.expectFinished(src, testpeer.ErrClosed)
		if !s.Peer(1).Closed() || src.item.InDoubt {
			s.Errorf("the connection is still open, or InDoubt is %v", src.item.InDoubt)
		}
	})
}

// A goroutine that polls would never go to sleep on a node that stayed busy.
func TestAClosedNodeIsNotBusy(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		busy := func() (busy bool) {
			s.rank.Do(func() { busy = s.rank.Node.Busy() })
			return busy
		}
		s.Peer(1).Dial()
		s.post(1, wire.Done, "")
		if !busy() {
			s.Fatal("a node that has just written is not busy")
		}
		s.rank.Close()
		if busy() {
			s.Error("it is still busy after Close")
		}
	})
}
