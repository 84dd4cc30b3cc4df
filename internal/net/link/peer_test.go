package link_test

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestFramesWaitForCreditThatComesLateOrTwice(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		peer, window := s.Peer(1), int(wire.Message.Window(2))
		peer.HoldCredit()
		for i := range window + 3 {
			s.post(1, wire.Piece, strconv.Itoa(i))
		}
		if sent, stalls := len(peer.TakeFrames()), s.rank.Ledger.CreditStalls.Load(); sent != window || stalls != 3 {
			s.Fatalf("%d frames left and %d stalled, with a window of %d", sent, stalls, window)
		}

		s.post(1, wire.Done, "needs no credit")
		s.expectFrame(1, wire.Done, "needs no credit")

		peer.SendCredit(wire.Message, 2)
		s.expectFrame(1, wire.Piece, strconv.Itoa(window))
		s.expectFrame(1, wire.Piece, strconv.Itoa(window+1))
		peer.SendCredit(wire.Message, 2)
		peer.SendCredit(wire.Message, 1)
		peer.ExpectNothing()
		s.with(1, func(p *link.Peer) {
			if p.Credit(wire.Message) != 0 {
				s.Errorf("a late total has changed the credit to %d", p.Credit(wire.Message))
			}
		})

		peer.SendCredit(wire.Message, 3)
		s.expectFrame(1, wire.Piece, strconv.Itoa(window+2))
		peer.ExpectNothing()
	})
}

func TestItemsWaitForCredit(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		peer, sources := s.Peer(1), make([]*source, wire.Data.Window(2)+1)
		for i := range sources {
			sources[i] = newSource(0)
		}
		peer.HoldCredit()
		s.send(1, sources...)
		if sent := len(peer.TakeFrames()); sent != len(sources)-1 {
			s.Fatalf("%d of %d items left", sent, len(sources))
		}

		peer.SendCredit(wire.Data, 1)
		peer.SendCredit(wire.Data, 1)
		s.expectFinished(sources[0], nil)
		s.expectUnfinished(sources[1])
		s.expectWhole(1, sources[len(sources)-1])
		peer.ExpectNothing()
	})
}

func TestCreditReturnsWithOtherOutputOrAtAQuarterOfTheWindow(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		peer, quarter := s.Peer(1), int(wire.Work.Window(2))/4
		expectReturned := func(want int) {
			s.Helper()
			if got := peer.CreditReturned(wire.Work); got != uint64(want) {
				s.Fatalf("%d units of credit have returned, want %d", got, want)
			}
		}
		release := func(n int) { s.with(1, func(p *link.Peer) { p.Release(wire.Work, n) }) }
		peer.Write(bytes.Repeat(testpeer.Frame{Kind: wire.Request}.Bytes(), 2*quarter))

		release(1)
		expectReturned(0)
		s.post(1, wire.Done, "")
		expectReturned(1)

		release(quarter)
		expectReturned(1)
		release(1)
		expectReturned(quarter + 2)
	})
}

func TestAPeerThatExceedsItsCreditIsCutOff(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		peer := s.Peer(1)
		peer.Write(bytes.Repeat(testpeer.Frame{Kind: wire.Request}.Bytes(), int(wire.Work.Window(2))))
		if peer.Closed() {
			s.Fatal("a full window was refused")
		}
		peer.Send(wire.Request, nil)
		if !peer.Closed() || !strings.Contains(s.failure(1), "without credit") {
			s.Errorf("the link's failure is %q", s.failure(1))
		}
	})
}
