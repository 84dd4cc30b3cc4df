package link_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// handshakeBytes is what a connection carries before its first frame.
const handshakeBytes = 238

// symptoms has the ways in which the dialer and the acceptor can see a break. There are 5, so that they combine with the
// other choices of breakAt.
var symptoms = [][2]sim.Symptom{
	{sim.Reset, sim.Reset}, {sim.Reset, sim.ResetOnWrite}, {sim.ResetOnWrite, sim.Reset}, {sim.Silence, sim.Reset}, {sim.Reset, sim.Silence},
}

// breakAt runs an exchange in which the first few connections break at a byte, once with the bytes before that lost and
// once with them delivered. It reports whether any connection was long enough.
func breakAt(t *testing.T, config pairConfig, offset int, exchange func(p *pair)) (broke bool) {
	t.Helper()
	for i, losesUnread := range []bool{false, true} {
		seen := symptoms[(offset+i)%len(symptoms)]
		b := &sim.Break{AfterBytes: offset, LosesUnread: losesUnread, Dialer: seen[0], Acceptor: seen[1]}
		runPair(t, config, func(p *pair) {
			defer func() {
				if p.Failed() {
					p.Logf("the connections broke with %+v", *b)
				}
			}()
			// A dial that gets no answer is repeated only after half a minute.
			left := 4
			if offset < handshakeBytes && b.Dialer != sim.Reset {
				left = 1
			}
			p.network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
				if left--; left < 0 {
					return nil
				}
				return b
			})
			exchange(p)
			broke = broke || p.network.Breaks() > 0
		})
	}
	return broke
}

// breakAtEveryByte calls breakAt until the offset is beyond the exchange, which must have at least leastBytes.
func breakAtEveryByte(t *testing.T, config pairConfig, leastBytes int, exchange func(p *pair)) {
	t.Helper()
	offset, stride := 0, 1
	if testenv.Race {
		stride = 7
	}
	for breakAt(t, config, offset, exchange) {
		offset += stride
	}
	if offset < leastBytes {
		t.Errorf("the exchange ended after %d B", offset)
	}
}

func TestEverythingArrivesOnceAndInOrderAfterAResetAtAnyByte(t *testing.T) {
	for name, config := range map[string]pairConfig{"roomy": {}, "narrow": {linkBytes: 23}, "checksums": {checksum: true}} {
		t.Run(name, func(t *testing.T) {
			breakAtEveryByte(t, config, 600, func(p *pair) {
				var transfers []*transfer
				for _, e := range []*end{p.a, p.b} {
					e.post("first")
					transfers = append(transfers, e.send("packed", 40), e.send("empty", 0))
					e.with(func(peer *link.Peer) { postWithTail(peer, "a tail of two parts") })
					transfers = append(transfers, e.send("from its source", 30, direct))
					p.settle()
					e.with(func(peer *link.Peer) { postWithTail(peer, "written at once") })
					e.post("last")
				}
				p.expectArrived(transfers...)
				time.Sleep(time.Minute)
				for _, e := range []*end{p.a, p.b} {
					e.expectFrames("first", "a tail of two parts", "written at once", "last")
					e.expectCompleted("packed", "empty", "from its source")
				}
				p.expectHealthy()
			})
		})
	}
}

// Items for a GPU take a bulk lane whatever their size.
func TestBulkLaneResumesAfterAResetAtAnyByte(t *testing.T) {
	breakAtEveryByte(t, pairConfig{linkBytes: 50}, 450, func(p *pair) {
		p.expectArrived(p.a.send("one", 70, toGPU), p.a.send("empty", 0, toGPU), p.a.send("three", 70, toGPU, direct))
		time.Sleep(time.Minute)
		p.expectArrived(p.a.send("later", 10, toGPU))
		time.Sleep(time.Minute)
		p.expectHealthy()
	})
}

func TestLargeItemResumesAroundTheEndOfAFragment(t *testing.T) {
	for offset := range 48 {
		option := []func(*link.Item){direct, exact}[offset%2]
		broke := breakAt(t, pairConfig{}, handshakeBytes+wire.FragmentBytes+offset, func(p *pair) {
			p.expectArrived(p.a.send("large", wire.FragmentBytes+20_000, whole, option))
		})
		if !broke {
			t.Fatal("no connection broke")
		}
	}
}

func TestWithdrawnAndRejectedItemsEndOnceAfterAResetAtAnyByte(t *testing.T) {
	breakAtEveryByte(t, pairConfig{linkBytes: 60}, 600, func(p *pair) {
		opened := make(chan struct{})
		p.b.with(func(*link.Peer) {
			p.b.onOpen = func(from *link.Lane, name string) {
				switch name {
				case "withdrawn":
					close(opened)
				case "rejected":
					from.Reject(from.Incoming(), errTest)
				}
			}
		})
		withdrawn, unsent := p.a.prepare("withdrawn", 150, exact), p.a.prepare("unsent", 10)
		rejected, last := p.a.prepare("rejected", 100), p.a.prepare("last", 20)
		p.a.with(func(peer *link.Peer) {
			for _, x := range []*transfer{withdrawn, unsent, rejected, last} {
				peer.Send(wire.Put, []byte(x.name), &x.Item)
			}
			peer.Withdraw(&unsent.Item, errTest)
		})
		select {
		case <-opened:
		case <-time.After(time.Minute):
			p.Fatalf("no item has opened\n%v", p)
		}
		p.a.with(func(peer *link.Peer) {
			if !withdrawn.isDone() {
				peer.Withdraw(&withdrawn.Item, errTest)
			}
		})
		p.expectArrived(last)
		if _, got := withdrawn.result(); got.wrong || got.opens != 1 {
			p.Fatalf("an Exact item that was withdrawn has arrived as %+v", got)
		}
		if err, got := unsent.result(); err != errTest || got.opens > 0 {
			p.Fatalf("an item that was withdrawn at once has finished with %v, and has arrived as %+v", err, got)
		}
		if err, got := rejected.result(); err == nil || !rejected.Rejected || got.opens != 1 {
			p.Fatalf("a rejected item has finished with %v, and has arrived as %+v", err, got)
		}
	})
}

// The sender decides where to cut the item short by what it has written, and the receiver may then turn out to be behind.
func TestItemThatIsWithdrawnDuringAnOutageIsCutShort(t *testing.T) {
	const size = 3 * wire.FragmentBytes
	for _, arrived := range []int{0, 5, 30, 1000, wire.FragmentBytes, wire.FragmentBytes + 1000} {
		runPair(t, pairConfig{linkBytes: 2 * wire.FragmentBytes}, func(p *pair) {
			p.expectArrived(p.a.send("first", link.LargeBytes))
			p.settle()
			p.b.endpoint.Refuse(true)
			p.breakOpenConnections(sim.Break{AfterBytes: arrived, Dialer: sim.Silence, Acceptor: sim.Silence})
			x := p.a.send("withdrawn", size, whole, exact)
			p.settle()
			p.a.with(func(peer *link.Peer) { peer.Withdraw(&x.Item, errTest) })
			time.Sleep(5 * time.Second)
			if x.isDone() {
				p.Fatal("the item has finished while the peer might still have been reading it")
			}
			p.b.endpoint.Refuse(false)
			err, got := x.result()
			if want := (arrived + wire.FragmentBytes - 30) / wire.FragmentBytes * wire.FragmentBytes; err != errTest || x.Arrived || got.wrong || got.bytes != want {
				p.Errorf("after %d B, it has finished with %v, and has arrived as %d B, wrong %v; want %d B", arrived, err, got.bytes, got.wrong, want)
			}
			p.expectArrived(p.a.send("next", size))
		})
	}
}

// breakOpenConnections plans a Break for the connections that are open, and none for later ones.
func (p *pair) breakOpenConnections(b sim.Break) {
	open := true
	p.network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
		if open {
			return &b
		}
		return nil
	})
	open = false
}

func TestLostPayloadIsPackedAgainAndTakesNoBufferMeanwhile(t *testing.T) {
	const size, linkBytes = 1 << 20, 200_000
	runPair(t, pairConfig{linkBytes: linkBytes}, func(p *pair) {
		p.expectArrived(p.a.send("first", link.LargeBytes))
		p.settle()
		p.b.endpoint.Hold(true)
		x := p.a.send("large", size)
		p.settle()
		p.b.endpoint.Refuse(true)
		p.b.endpoint.Cut()
		p.settle()
		before := x.packedBytes.Load()
		p.a.with(func(peer *link.Peer) {
			if held, kept := p.a.pool.Held(), peer.ControlCapacity(); before < linkBytes || held > 1 || kept > 1000 {
				p.Errorf("after packing %d B, the rank holds %d buffers and %d B for frames", before, held, kept)
			}
		})
		p.b.endpoint.Refuse(false)
		p.b.endpoint.Hold(false)
		p.expectArrived(x)
		if again := x.packedBytes.Load() - before; again != size {
			p.Errorf("%d B were packed after the reset, want all %d", again, size)
		}
	})
}

// A heldPacker ends no fill until its channel is closed.
type heldPacker struct {
	*end
	released chan struct{}
}

func (h heldPacker) Submit(done func(*fault.Error)) {
	go func() {
		<-h.released
		h.with(func(*link.Peer) { done(nil) })
	}()
}

func TestWaitForABufferThatEndsDuringAnOutageIsNotShownAfterwards(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		p.connectBulkLanes()
		packer := heldPacker{end: p.a, released: make(chan struct{})}
		async := func(it *link.Item) { it.Packer = packer }
		holder := p.a.send("takes every buffer", mebibyte, async)
		p.settle()
		waiter := p.a.send("waits", 10, async, toGPU)
		p.settle()
		if !p.a.counters.Starved.Load() {
			p.Error("the counters do not show the wait")
		}
		p.b.endpoint.Refuse(true)
		p.b.endpoint.Cut()
		p.settle()
		p.a.with(func(peer *link.Peer) { peer.Withdraw(&holder.Item, errTest) })
		close(packer.released)
		p.settle()
		p.b.endpoint.Refuse(false)
		p.expectArrived(waiter)
		if p.a.counters.Starved.Load() {
			p.Error("the counters still show a wait for a buffer")
		}
	})
}

func TestKeptControlFramesStayBounded(t *testing.T) {
	for name, c := range map[string]struct {
		class wire.Class
		bytes int
		post  func(*link.Peer, string)
	}{
		"frames": {wire.Query, 100, func(p *link.Peer, body string) { p.Post(wire.Cancel, []byte(body)) }},
		"tails":  {wire.Message, 5000, postWithTail},
	} {
		t.Run(name, func(t *testing.T) {
			runPair(t, pairConfig{}, func(p *pair) {
				window := int(c.class.Window(2))
				var want []string
				for round := 0; len(want) < 60*window; round++ {
					if round%10 == 9 {
						p.b.endpoint.Cut()
					}
					p.a.with(func(peer *link.Peer) {
						for range min(peer.Credit(c.class), 1+round*round%window) {
							want = append(want, fmt.Sprintf("%*d", c.bytes, len(want)))
							c.post(peer, want[len(want)-1])
						}
						// There are two buffers, and each may have grown to twice what it needs.
						if kept := peer.ControlCapacity(); kept > 6*window*c.bytes {
							p.Fatalf("after %d frames of %d B the lane keeps %d B", len(want), c.bytes, kept)
						}
					})
					p.settle()
				}
				time.Sleep(time.Second)
				p.b.with(func(*link.Peer) {
					if !slices.Equal(p.b.frames, want) {
						p.Errorf("the %d frames that have arrived are not the %d that were sent", len(p.b.frames), len(want))
					}
				})
			})
		})
	}
}

func TestBothEndsDialAtOnceAndKeepOneConnection(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		var want []string
		for round := range 30 {
			want = append(want, fmt.Sprint(round))
			ends := []*end{p.a, p.b}
			for _, e := range ends {
				e.endpoint.Hold(true)
			}
			ends[round%2].endpoint.Cut()
			for _, e := range ends {
				e.post(want[round])
			}
			time.Sleep(100 * time.Millisecond)
			// Either end may be the first to answer the other's dial.
			ends[round/2%2].endpoint.Hold(false)
			if round%3 == 0 {
				p.settle()
			}
			ends[1-round/2%2].endpoint.Hold(false)
			time.Sleep(time.Second)
			for _, e := range ends {
				e.expectFrames(want...)
				if n := e.endpoint.Connections(); n != 1 {
					p.Fatalf("rank %d has %d connections", e.Rank(), n)
				}
			}
			p.expectHealthy()
		}
	})
}

func TestSilentInterfaceIsLeftWithinTwoSecondsAndUsedAgainOnceItHeals(t *testing.T) {
	for lost := range 2 {
		runPair(t, pairConfig{interfaces: 2}, func(p *pair) {
			for number := range 2 {
				p.b.endpoint.SetSpeed(number, 10<<20)
			}
			x := p.a.send("large", 8<<20)
			time.Sleep(100 * time.Millisecond)
			p.b.endpoint.SetDown(lost, true)
			p.a.post("frame")
			time.Sleep(2 * time.Second)
			p.b.expectFrames("frame")
			bulk, other := snapshot.LaneNumber(1+lost), fmt.Sprint("sim", 1-lost)
			if lane := p.a.lane(bulk); !x.isDone() || !lane.Detour || lane.Interface != other || !lane.Silent {
				p.Fatalf("the lane has not finished its pieces over %s\n%v", other, p)
			}
			p.expectArrived(x)

			p.b.endpoint.SetDown(lost, false)
			for i := range 10 {
				p.expectArrived(p.a.send(strings.Repeat("x", 1+i), 2<<20))
				p.a.post("frame")
			}
			p.settle()
			for _, lane := range slices.Concat(p.a.counters.View().Lanes, p.b.counters.View().Lanes) {
				if lane.Detour || lane.Outages > 1 {
					p.Fatalf("a lane is still on its detour, or has taken its return for an outage\n%v", p)
				}
			}
			if lane := p.a.lane(bulk); lane.Interface == other {
				p.Fatalf("the lane has not gone back\n%v", p)
			}
			p.expectHealthy()
		})
	}
}
