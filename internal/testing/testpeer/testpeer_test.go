package testpeer_test

import (
	"bytes"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func TestAScriptedPeerEchoesAMessage(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		rank, peer := job.Rank(0), job.Peer(1)
		finished := false
		rank.Node.HandleMessages(wire.LongResult, 4<<20, func(from *link.Peer, body []byte) error {
			from.SendMessage(wire.LongSpawn, testpeer.NoEntry{}, nil, body, func(*fault.Error) { finished = true })
			return nil
		})
		job.Start()

		payload := bytes.Repeat([]byte("abc"), 1<<20)
		peer.HoldCredit()
		peer.SendItem(wire.LongResult, nil, payload)
		if echo := peer.ExpectItem(wire.LongSpawn); !bytes.Equal(echo.Payload, payload) || finished {
			t.Fatalf("%d B came back, and finished is %v", len(echo.Payload), finished)
		}
		peer.ExpectNothing()
		peer.ReleaseCredit()
		if !finished || peer.CreditReturned(wire.Data) != 1 {
			t.Error("each end should have acknowledged one item")
		}
	})
}

func TestARelayHoldsAnAnswerBetweenTwoCores(t *testing.T) {
	testpeer.Run(t, testpeer.Config{Real: []int{0, 1}}, func(t *testing.T, job *testpeer.Job) {
		var cores []*ops.Core
		for number := range 2 {
			rank := job.Rank(number)
			cores = append(cores, ops.NewCore(rank.Node, rank.Ledger, job.Incarnations, 64))
		}
		job.Start()

		var id event.ID
		job.Rank(1).Do(func() { id = cores[1].Failed(fault.New(fault.Task, "on purpose")) })
		answers := job.Relay(1, 0)
		answers.Hold(wire.Trigger)
		wait := job.Go(func() error { return cores[0].WaitFor(t.Context(), id) })
		wait.ExpectBlocked()
		if held := answers.Held(); len(held) != 1 || job.Relay(0, 1).Delivered(wire.Subscribe) != 1 {
			t.Fatalf("the relay holds %v", held)
		}

		answers.Release()
		if err := wait.Result(); err == nil {
			t.Error("the failure did not arrive")
		}
		answers.Cut()
		if job.Rank(0).BrokenLinks() != 1 || job.Rank(1).BrokenLinks() != 1 {
			t.Error("both ranks should have seen the cut")
		}
	})
}
