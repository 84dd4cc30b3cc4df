package engine

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

const overSim = region.PathStreamed + region.Path(transport.Sim)

func TestThirdPartyCopyGoesStraightToItsDestination(t *testing.T) {
	runScript(t, []int{0, 1, 2}, false, func(t *testing.T, s *script) {
		data := testBytes(7200)
		src, dst := s.ranks[1].holding(data), s.ranks[2].zeros(len(data))
		s.Relay(0, 1).Hold(wire.Request)
		s.Relay(1, 2).Hold(wire.Put)
		s.Relay(2, 1).Hold(wire.Credit)
		s.Relay(1, 0).Hold(wire.Done)
		expectHeld := func(from, to int, want ...wire.Kind) {
			t.Helper()
			var got []wire.Kind
			for _, f := range s.Relay(from, to).Held() {
				got = append(got, f.Kind)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("rank %d has sent rank %d frames of the kinds %v, want %v", from, to, got, want)
			}
		}

		c := s.copy(dst, src)
		expectHeld(0, 1, wire.Request)
		expectHeld(1, 2)

		s.Relay(0, 1).Release()
		expectHeld(1, 2, wire.Put, wire.Fragment)
		s.ranks[2].expectContents(dst, make([]byte, len(data)))

		s.Relay(1, 2).Release()
		s.ranks[2].expectContents(dst, data)
		expectHeld(1, 0) // The source has not had the destination's credit.

		s.Relay(2, 1).Release()
		expectHeld(1, 0, wire.Done)
		c.ExpectBlocked()

		s.Relay(1, 0).Release()
		c.expectPath("sim")
		if n := s.Relay(1, 0).Delivered(wire.Fragment) + s.Relay(0, 2).Delivered(wire.Fragment); n > 0 {
			t.Errorf("%d fragments passed through the requester", n)
		}
	})
}

func TestRequesterReportsWhatTheSourceAnswers(t *testing.T) {
	runScript(t, []int{0}, false, func(_ *testing.T, s *script) {
		source := s.Peer(1)
		refused := s.copy(s.scripted(2, 64), s.scripted(1, 64))
		mapped := s.copy(s.scripted(2, 64), s.scripted(1, 64))
		first, second := expectSerial(source, wire.Request), expectSerial(source, wire.Request)

		source.Send(wire.Done, doneBody(second, region.PathMapped, nil))
		mapped.expectPath("mapped")
		refused.ExpectBlocked()
		source.Send(wire.Done, doneBody(first, region.PathNone, mem.Freed(1).In("source")))
		refused.expectError("source: rank 1 has freed the region")
		s.Peer(2).ExpectNothing()
	})
}

func TestDoneFromAnotherRankBreaksItsLink(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		c := s.copy(s.scripted(2, 64), s.scripted(1, 64))
		serial := expectSerial(s.Peer(1), wire.Request)
		s.Peer(2).Send(wire.Done, doneBody(serial, overSim, nil))
		c.ExpectBlocked()
		if s.Rank(0).BrokenLinks() != 1 {
			t.Error("the frame was accepted")
		}
		s.Peer(1).Send(wire.Done, doneBody(serial, overSim, nil))
		c.expectPath("sim")
	})
}

func TestSourceRefusesARequestForAFreedRegion(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		src, requester := s.ranks[0].zeros(64), s.Peer(1)
		testenv.Check(t, s.ranks[0].Free(src))
		requester.Send(wire.Request, requestBody(7, s.scripted(2, 64), src))
		expectError(t, expectFailure(requester, wire.Done), "source: rank 0 has freed the region")
		s.Peer(2).ExpectNothing()
	})
}

func TestRequestWithEndsOfDifferentSizesBreaksTheLink(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		s.Peer(1).Send(wire.Request, requestBody(7, s.scripted(2, 65), s.ranks[0].zeros(64)))
		if s.Rank(0).BrokenLinks() != 1 {
			t.Error("the request was accepted")
		}
		s.Peer(2).ExpectNothing()
	})
}

func TestStalledDestinationLeavesCreditForOtherRequests(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, source := s.ranks[0], s.Peer(1)
		var window int
		s.Rank(0).Do(func() { window = r.Node.Peer(1).Credit(wire.Work) })
		for range window {
			r.Copy(t.Context(), s.scripted(2, 64), s.scripted(1, 64), nil, Tag{})
		}
		if sent := len(source.TakeFrames()); sent != window/2 {
			t.Fatalf("the copies to one destination have taken %d of %d credits", sent, window)
		}
		c := s.copy(r.zeros(64), s.scripted(1, 64))
		source.Send(wire.Done, doneBody(expectSerial(source, wire.Request), overSim, nil))
		c.expectPath("sim")
	})
}

func TestCanceledThirdPartyCopyIsSafeOnlyAfterTheDone(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		source := s.Peer(1)
		c := s.copy(s.scripted(2, 64), s.scripted(1, 64))
		serial := expectSerial(source, wire.Request)

		safe := s.cancel(c)
		c.expectError("canceled")
		if stopped := expectSerial(source, wire.StopCopy); stopped != serial {
			t.Fatalf("request %d was stopped, want %d", stopped, serial)
		}
		safe.ExpectBlocked()
		source.Send(wire.Done, doneBody(serial, overSim, ops.ErrCanceled))
		testenv.Check(t, safe.Result())
	})
}

func TestDestinationRevokesItsOwnRequestAlone(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		r, source, data := s.ranks[0], s.Peer(1), testBytes(2000)
		dst := r.zeros(len(data))
		c := s.copy(dst, s.scripted(1, len(data)))
		serial := expectSerial(source, wire.Request)
		source.Write(testpeer.Opening(wire.Put, putHead(dst, serial), len(data)).Bytes())
		source.Send(wire.Fragment, data[:1000])

		testenv.Check(t, s.cancel(c).Result())
		c.expectError("canceled")
		source.Expect(wire.StopCopy)
		expectError(t, expectFailure(source, wire.Reject), "canceled")

		// Neither the rest of the item nor a later one for that request is written.
		source.Send(wire.Fragment, data[1000:])
		source.SendItem(wire.Put, putHead(dst, serial), data)
		r.expectContents(dst, append(data[:1000], make([]byte, 1000)...))
		source.Send(wire.Done, doneBody(serial, overSim, ops.ErrCanceled))
		if s.Rank(0).BrokenLinks() > 0 {
			t.Error("the late Done broke the link")
		}
	})
}

func TestStopCopyCutsAServedCopyShort(t *testing.T) {
	runScript(t, []int{0}, false, func(t *testing.T, s *script) {
		const size = 3 * wire.FragmentBytes
		requester, destination := s.Peer(1), s.Peer(2)
		destination.HoldReads()
		requester.Send(wire.Request, requestBody(7, s.scripted(2, size), s.ranks[0].zeros(size)))
		requester.Send(wire.StopCopy, wire.Body(nil).Uint64(7))
		requester.ExpectNothing() // The destination can still read the start of the item.

		destination.ReleaseReads()
		if it := destination.ExpectItem(wire.Put); !it.Aborted {
			t.Errorf("all %d B were sent", len(it.Payload))
		}
		expectError(t, expectFailure(requester, wire.Done), "canceled")
	})
}
