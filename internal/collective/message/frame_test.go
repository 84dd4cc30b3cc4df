package message

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// envelope returns the envelope of a value of 8 B.
func envelope(id uint64, flags uint8, tag int) wire.Body {
	b := wire.Body(nil).Uint64(id).Uint8(flags | isInline | isReady).Int64(int64(tag))
	return b.Text("number", maxTypeBytes).Int64(0).Uint32(0).Int64(8).Uint64(id)
}

func withPeer(t *testing.T, window int64, script func(t *testing.T, e *Engine, peer *testpeer.Peer)) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		e := newTestEngine(t, job, 0, window)
		job.Start()
		script(t, e, job.Peer(1))
	})
}

func TestAllSendersTogetherStayWithinTheBudget(t *testing.T) {
	for _, ranks := range []int{1, 2, 17, 1000, 1 << 20} {
		if total := windowBytes(ranks) * int64(ranks); total > budgetBytes {
			t.Errorf("%d ranks may make one hold %d B", ranks, total)
		}
	}
}

func TestSenderThatExceedsItsCreditIsDisconnected(t *testing.T) {
	withPeer(t, 2*cost(8, true), func(t *testing.T, _ *Engine, peer *testpeer.Peer) {
		for id := range uint64(3) {
			peer.Send(wire.Envelope, envelope(1+id, isOldest, 0))
			if closed := peer.Closed(); closed != (id == 2) {
				t.Fatalf("after %d envelopes, closed is %v", 1+id, closed)
			}
		}
	})
}

func TestDeclinedOfferIsAskedForOnlyWhileTheSenderHasOne(t *testing.T) {
	withPeer(t, 0, func(t *testing.T, e *Engine, peer *testpeer.Peer) {
		peer.Send(wire.Envelope, envelope(1, isOffer|isOldest, 7))
		peer.ExpectBody(wire.Decision, wire.Body(nil).Uint64(1).Uint8(uint8(declined)))
		receive := e.receiveNumber(AnySource, 7, new(int), nil)
		peer.ExpectBody(wire.Want, wire.Body(nil).Int64(7))
		peer.Send(wire.Envelope, envelope(1, isOffer|isOldest, 7))
		peer.ExpectBody(wire.Decision, wire.Body(nil).Uint64(1).Uint8(uint8(accepted)))
		peer.Expect(wire.Answer)
		testenv.Check(t, e.result(receive))
		e.receiveNumber(AnySource, 7, new(int), nil)
		peer.ExpectNothing()
	})
}

func TestWantsDoNotPileUpForAStalledPeer(t *testing.T) {
	testpeer.Run(t, testpeer.Config{Real: []int{0, 1}}, func(t *testing.T, job *testpeer.Job) {
		receiver, sender := newTestEngine(t, job, 0, 0), newTestEngine(t, job, 1, 0)
		job.Start()
		credit := int(wire.Query.Window(2))
		sender.sendNumber(0, 2*credit, 5, 8)
		job.Settle()
		job.Relay(0, 1).Hold(wire.Want)
		var got int
		for tag := range 2*credit + 1 {
			receiver.receiveNumber(1, tag, &got, nil)
		}
		job.Relay(0, 1).Release()
		job.Settle()
		if wants := job.Relay(0, 1).Delivered(wire.Want); got != 5 || wants != credit+1 {
			t.Errorf("received %d after %d Wants", got, wants)
		}
	})
}

func TestDelayedAnswerIsSentEvenIfNoReplyComes(t *testing.T) {
	withPeer(t, maxWindowBytes, func(_ *testing.T, e *Engine, peer *testpeer.Peer) {
		peer.Send(wire.Envelope, envelope(1, isOldest, 0))
		peer.ExpectNothing()
		e.node.Lock()
		e.peer(1).delayed.promptReplies = promptRepliesNeeded
		e.node.FlushAndUnlock()
		e.receiveNumber(1, 0, new(int), nil)
		peer.Expect(wire.Answer)
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		if e.peer(1).delayed.promptReplies != 0 {
			t.Error("answers are still delayed")
		}
	})
}

// A reply that has to wait for credit sends no frame, and so does not take the delayed answer along.
func TestEveryAnswerIsSentWhileRepliesLackCredit(t *testing.T) {
	const requests = 100
	withPeer(t, requests*cost(8, true), func(t *testing.T, e *Engine, peer *testpeer.Peer) {
		for id := range uint64(requests) {
			peer.Send(wire.Envelope, envelope(1+id, isOldest, 0))
		}
		peer.ExpectNothing()
		for range requests {
			e.receiveNumber(1, 0, new(int), nil)
			e.sendNumber(1, 0, 0, maxInlineBytes)
		}
		answers := slices.DeleteFunc(peer.TakeFrames(), func(f testpeer.Frame) bool { return f.Kind != wire.Answer })
		if len(answers) != requests {
			t.Errorf("%d of %d messages were answered", len(answers), requests)
		}
	})
}

// FuzzFrame sends two frames to a rank that has sends and receives in every state. The rank must not panic.
func FuzzFrame(f *testing.F) {
	failure := fault.New(fault.Canceled, "canceled")
	for id := range uint64(7) {
		b := wire.Body(nil).Uint64(id)
		bodies := map[wire.Kind]wire.Body{
			wire.Envelope: envelope(id, isOffer*uint8(id%2), int(id)), wire.Ready: b.Uint64(0), wire.Want: b, wire.AskValue: b,
			wire.Withdraw: wire.AppendError(wire.Body(nil).Uint64(id).Bool(id%2 == 0), failure),
			wire.Answer:   appendAnswer(nil, id, 0, nil), wire.Decision: wire.Body(nil).Uint64(id).Uint8(uint8(id % 3)),
		}
		for kind := wire.Envelope; kind <= wire.AskValue; kind++ {
			f.Add(uint8(kind-wire.Envelope), []byte(bodies[kind]), uint8(wire.Answer-wire.Envelope), []byte(bodies[wire.Answer]))
		}
	}
	f.Fuzz(func(t *testing.T, firstKind uint8, first []byte, secondKind uint8, second []byte) {
		withPeer(t, 2*cost(8, true), func(_ *testing.T, e *Engine, peer *testpeer.Peer) {
			e.sendNumber(1, 0, 0, 2*maxInlineBytes)
			e.sendNumber(1, 0, 0, 8, e.core.NewUserEvent("", 0))
			for tag := range 3 {
				e.sendNumber(1, tag/2, 0, 8)
			}
			e.receiveNumber(1, 1, new(int), nil)
			e.receiveNumber(AnySource, 2, new(int), nil, e.core.NewUserEvent("", 0))
			peer.Send(wire.Envelope, envelope(2, isOldest, 2))
			for _, frame := range []testpeer.Frame{{Kind: wire.Kind(firstKind), Body: first}, {Kind: wire.Kind(secondKind), Body: second}} {
				if !peer.Closed() && len(frame.Body) <= wire.MaxBodyBytes {
					peer.Send(wire.Envelope+frame.Kind%(wire.LongValue-wire.Envelope), frame.Body)
				}
			}
			peer.TakeFrames()
		})
	})
}
