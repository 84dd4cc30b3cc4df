package link_test

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// In these tests the script dials rank 1 in rank 0's name, on the pair's simulated network.

var forgedFrame = testpeer.Frame{Kind: wire.Cancel, Body: []byte("forged")}.Bytes()

// A recordingEndpoint keeps what is written to the streams that it dials.
type recordingEndpoint struct {
	*sim.Endpoint
	written []byte
}

type recordingStream struct {
	transport.Stream
	endpoint *recordingEndpoint
}

func (e *recordingEndpoint) Dial(ctx context.Context, addr string) (transport.Stream, error) {
	s, err := e.Endpoint.Dial(ctx, addr)
	return recordingStream{s, e}, err
}

func (s recordingStream) Write(p []byte) (int, error) {
	s.endpoint.written = append(s.endpoint.written, p...)
	return s.Stream.Write(p)
}

// dialAsRank0 returns a stream to rank 1 that has passed the handshake.
func (p *pair) dialAsRank0(from transport.Endpoint) transport.Stream {
	p.Helper()
	id := identity(0)
	s, err := id.Dial(p.Context(), from, p.b.transport.Addr(), 1, auth.Data)
	testenv.Check(p.T, err)
	return s
}

// greet sends a greeting and a frame, and returns the answer.
func (p *pair) greet(s transport.Stream, g wire.Greeting, frame []byte) wire.Greeting {
	p.Helper()
	_, err := s.Write(append(g.Bytes(), frame...))
	testenv.Check(p.T, err)
	answer, err := wire.ReadGreeting(s)
	testenv.Check(p.T, err)
	p.settle()
	return answer
}

// expectUndisturbed checks that the link goes on after the frame "before", with no further outage.
func (p *pair) expectUndisturbed(outages int) {
	p.Helper()
	p.a.post("after")
	p.expectArrived(p.a.send("item", 100), p.b.send("item", 100))
	time.Sleep(time.Minute)
	p.b.expectFrames("before", "after")
	p.expectHealthy()
	if got := p.b.lane(snapshot.MainLane).Outages; got != outages {
		p.Errorf("the link has had %d outages, want %d", got, outages)
	}
}

func TestRankWithoutTheSecretCannotResumeALink(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		p.a.post("before")
		p.settle()
		wrongSecret, earlierProcess := identity(0), identity(0)
		wrongSecret.Secret, earlierProcess.Incarnations = []byte("another job"), []uint32{99, 101}
		for _, id := range []auth.Identity{wrongSecret, earlierProcess} {
			if _, err := id.Dial(p.Context(), p.network.Listen(nil), p.b.transport.Addr(), 1, auth.Data); err == nil {
				p.Errorf("the handshake has succeeded for %+v", id)
			}
		}
		p.expectUndisturbed(0)
	})
}

func TestReplayOfAConnectionCannotResumeALink(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		// Rank 1 never gets this greeting, so its ticket stays good.
		recorder := &recordingEndpoint{Endpoint: p.network.Listen(nil)}
		testenv.Check(p.T, p.dialAsRank0(recorder).Close())
		greeting := wire.Greeting{Ticket: 1001}.Bytes()
		p.a.post("before")
		p.settle()
		for _, handshake := range [][]byte{recorder.written, nil} {
			s, err := recorder.Endpoint.Dial(p.Context(), p.b.transport.Addr())
			testenv.Check(p.T, err)
			_, err = s.Write(append(append(handshake, greeting...), forgedFrame...))
			testenv.Check(p.T, err)
			// The rank closes the connection after at most its hello and a proof of zeros.
			if answer, _ := io.ReadAll(s); len(answer) >= len(recorder.written)+len(greeting) {
				p.Errorf("the rank has answered with %d B", len(answer))
			}
		}
		p.expectUndisturbed(0)
	})
}

func TestGreetingThatWasHeldUpCannotDisplaceALaterConnection(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		first, second := p.dialAsRank0(p.network.Listen(nil)), p.dialAsRank0(p.network.Listen(nil))
		p.a.post("before")
		p.settle()
		// 3 is the ticket of rank 0's first dial.
		if answer := p.greet(first, wire.Greeting{Ticket: 3}, forgedFrame); answer.Reply != wire.Outdated {
			p.Errorf("a repeated ticket got the answer %+v", answer)
		}
		p.b.endpoint.Refuse(true)
		p.breakOpenConnections(sim.Break{Dialer: sim.Reset, Acceptor: sim.Reset})
		p.b.post("lost")
		p.settle()
		p.network.PlanBreaks(nil)
		if answer := p.greet(second, wire.Greeting{Ticket: 3}, forgedFrame); answer.Reply != wire.Outdated {
			p.Errorf("during an outage, an earlier ticket got the answer %+v", answer)
		}
		p.b.endpoint.Refuse(false)
		p.expectUndisturbed(1)
	})
}

// When both ends dial at once, rank 0's refusal of rank 1's greeting may overtake its own greeting.
func TestGreetingThatWinsIsAcceptedAfterTheRefusalOfTheOther(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		listener, id := p.network.Listen(nil), identity(0)
		p.a.transport = listener
		refused := make(chan struct{})
		go id.Serve(p.Context(), listener, auth.Data, func(s transport.Stream, _ int) {
			_, _ = wire.ReadGreeting(s)
			_, _ = s.Write(wire.Greeting{Reply: wire.Outdated, Ticket: 3}.Bytes())
			_, _ = io.ReadAll(s)
			close(refused)
		})
		defer func() { testenv.Check(p.T, listener.Close()) }()
		s := p.dialAsRank0(p.network.Listen(nil))
		p.b.post("first")
		<-refused
		if answer := p.greet(s, wire.Greeting{Ticket: 3}, nil); answer.Reply != wire.Accepted {
			p.Errorf("the winning greeting got the answer %+v, so neither dial has succeeded", answer)
		}
	})
}

func TestLateBytesOfAnEarlierConnectionAreNeverRead(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		earlier, later := p.dialAsRank0(p.network.Listen(nil)), p.dialAsRank0(p.network.Listen(nil))
		before := testpeer.Frame{Kind: wire.Cancel, Body: []byte("before")}.Bytes()
		p.greet(earlier, wire.Greeting{Ticket: 3}, append(before, forgedFrame[:7]...))
		answer := p.greet(later, wire.Greeting{Ticket: 5}, nil)
		if want := (wire.Position{ControlBytes: uint64(len(before))}); answer.Reply != wire.Accepted || answer.Position != want {
			p.Fatalf("the answer is %+v, want the position %+v", answer, want)
		}
		if _, err := earlier.Write(forgedFrame[7:]); err == nil {
			p.Error("the earlier connection is still open")
		}
		_, err := later.Write(testpeer.Frame{Kind: wire.Cancel, Body: []byte("after")}.Bytes())
		testenv.Check(p.T, err)
		p.settle()
		p.b.expectFrames("before", "after")
	})
}

func TestGreetingWithAnImpossiblePositionEndsTheLink(t *testing.T) {
	// Rank 1 has written a frame of 10 B, an item that has been acknowledged, and one of 120 B that has not.
	for name, position := range map[string]wire.Position{
		"frames that were never written":     {ControlBytes: 11, Items: 1},
		"the last frame byte of all":         {ControlBytes: math.MaxUint64, Items: 1},
		"before a receipt":                   {ControlBytes: 4, Items: 1},
		"before an acknowledged item":        {ControlBytes: 10},
		"an item that was never written":     {ControlBytes: 10, Items: 3},
		"inside one that was never written":  {ControlBytes: 10, Items: 2, ItemBytes: 1},
		"the last item of all":               {ControlBytes: 10, Items: math.MaxUint64},
		"the end of an item, as if it is in": {ControlBytes: 10, Items: 1, ItemBytes: 120},
		"a negative byte":                    {ControlBytes: 10, Items: 1, ItemBytes: -1},
	} {
		runPair(t, pairConfig{}, func(p *pair) {
			first, second := p.dialAsRank0(p.network.Listen(nil)), p.dialAsRank0(p.network.Listen(nil))
			p.greet(first, wire.Greeting{Ticket: 3}, nil)
			p.b.post("before")
			acknowledged, written := p.b.send("item", 100), p.b.send("next", 100)
			p.settle()
			_, err1 := first.Write(testpeer.Frame{Kind: wire.Credit, Body: wire.Body(nil).Uint8(uint8(wire.Data)).Uint64(1)}.Bytes())
			_, err2 := first.Write(testpeer.Frame{Kind: wire.Received, Body: wire.Body(nil).Uint64(5)}.Bytes())
			testenv.Check(p.T, errors.Join(err1, err2))
			p.settle()
			p.greet(second, wire.Greeting{Ticket: 5, Position: position}, forgedFrame)
			if failure := p.b.counters.View().Failure; !strings.Contains(failure, "claims to have read") || !acknowledged.isDone() || written.isDone() {
				p.Errorf("%s: the link's failure is %q, and the last item has finished with %v", name, failure, written.results)
			}
			p.b.expectFrames()
			if more, _ := io.ReadAll(second); len(more) > 0 {
				p.Errorf("%s: the rank has written %d B", name, len(more))
			}
		})
	}
}

func TestGreetingCannotOpenALaneThatItsSenderDoesNotOwn(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		p.a.post("before")
		p.settle()
		for _, lane := range []snapshot.LaneNumber{snapshot.PeersLane + 1, math.MaxUint8} {
			answer := p.greet(p.dialAsRank0(p.network.Listen(nil)), wire.Greeting{Lane: uint8(lane), Ticket: 3}, forgedFrame)
			if answer.Reply != wire.LaneRefused {
				p.Errorf("lane %d got the answer %+v", lane, answer)
			}
		}
		p.expectUndisturbed(0)
	})
}
