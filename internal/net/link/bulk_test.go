package link_test

import (
	"context"
	"fmt"
	"math"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// All times here are those of the fake clock, in which only the simulated network takes any.

const mebibyte = 1 << 20

// slowPair calls f with a pair whose interfaces have speeds in MiB/s.
func slowPair(t *testing.T, speeds []float64, f func(p *pair)) {
	t.Helper()
	runPair(t, pairConfig{interfaces: len(speeds)}, func(p *pair) {
		for number, speed := range speeds {
			p.b.endpoint.SetSpeed(number, int(speed*mebibyte))
		}
		f(p)
	})
}

// seconds returns how long an item takes.
func (p *pair) seconds(name string, size int) float64 {
	p.Helper()
	began := time.Now()
	p.expectArrived(p.a.send(name, size, direct))
	return time.Since(began).Seconds()
}

func TestLanesShareAnItemInProportionToTheirSpeeds(t *testing.T) {
	const size = 32 * mebibyte
	for _, speeds := range [][]float64{{100, 100}, {100, 25}, {25, 100}, {40, 80, 120}} {
		slowPair(t, speeds, func(p *pair) {
			took, total := p.seconds("large", size), 0.0
			for _, speed := range speeds {
				total += speed
			}
			if rate := size / mebibyte / took; rate < 0.9*total {
				p.Errorf("lanes of %v MiB/s gave %.0f MiB/s", speeds, rate)
			}
			for i, speed := range speeds {
				if share := float64(p.a.lane(snapshot.LaneNumber(1+i)).Acknowledged) / size; math.Abs(share-speed/total) > 0.03 {
					p.Errorf("of lanes of %v MiB/s, number %d carried %.0f%%", speeds, 1+i, 100*share)
				}
			}
		})
	}
}

// It must carry one piece for its speed to be known.
func TestFarSlowerLaneDoesNotHoldUpTheEndOfItems(t *testing.T) {
	for _, speeds := range [][]float64{{100, 1}, {1, 100}} {
		slowPair(t, speeds, func(p *pair) {
			p.seconds("first", 4*mebibyte)
			for i, size := range []int{link.LargeBytes, 300_000, mebibyte, 4 * mebibyte, 32 * mebibyte} {
				// The millisecond is the network's own step.
				if took, alone := p.seconds(fmt.Sprint("item ", i), size), float64(size)/(100*mebibyte); took > 1.1*alone+0.001 {
					p.Errorf("over lanes of %v MiB/s, %d B took %.3f s, and would take %.3f s on the faster alone", speeds, size, took, alone)
				}
			}
		})
	}
}

func TestLaneThatHasBecomeFastIsUsedAgain(t *testing.T) {
	slowPair(t, []float64{20, 1}, func(p *pair) {
		p.seconds("first", mebibyte)
		p.b.endpoint.SetSpeed(1, 20*mebibyte)
		time.Sleep(10 * time.Second)
		p.seconds("second", mebibyte)
		if took := p.seconds("third", 16*mebibyte); took > 0.45 {
			p.Errorf("two lanes of 20 MiB/s took %.2f s for 16 MiB", took)
		}
	})
}

func TestSmallItemsAndFramesPassALargeItem(t *testing.T) {
	slowPair(t, []float64{10}, func(p *pair) {
		large := p.a.send("large", 16*mebibyte)
		time.Sleep(100 * time.Millisecond)
		p.a.post("frame")
		if took := p.seconds("small", 8); took > 0.001 {
			p.Errorf("the small item took %.3f s", took)
		}
		p.b.expectFrames("frame")
		p.expectArrived(large)
		p.b.expectCompleted("small", "large")
	})
}

func TestSizeClassesShareALane(t *testing.T) {
	slowPair(t, []float64{100}, func(p *pair) {
		// Neither the huge item nor the many small ones may have to wait for all of the others.
		huge := p.a.send("huge", 32*mebibyte, direct)
		var many []*transfer
		for i := range 200 {
			many = append(many, p.a.send(fmt.Sprint("many ", i), mebibyte/2, direct))
		}
		p.expectArrived(many[0])
		if huge.isDone() {
			p.Error("the first of the smaller items has waited for the end of the huge one")
		}
		p.expectArrived(huge)
		finished := 0
		for _, x := range many {
			if x.isDone() {
				finished++
			}
		}
		if finished < 48 || finished > 80 {
			p.Errorf("%d items of 0.5 MiB have finished alongside one of 32 MiB", finished)
		}
		p.expectArrived(many...)
	})
}

func TestWithdrawnItemFinishesOnceEveryLaneHasEndedItsPiece(t *testing.T) {
	slowPair(t, []float64{10, 10, 10}, func(p *pair) {
		x, next := p.a.send("withdrawn", 32*mebibyte, exact), p.a.send("next", 20*mebibyte)
		time.Sleep(100 * time.Millisecond)
		p.a.with(func(peer *link.Peer) { peer.Withdraw(&x.Item, errTest) })
		if err, got := x.result(); err != errTest || x.Arrived || got.wrong || got.bytes > 10*mebibyte {
			p.Errorf("it has finished with %v after %d B, wrong %v", err, got.bytes, got.wrong)
		}
		p.expectArrived(next)
	})
}

// A deadEnd is a route whose dials get no answer.
type deadEnd struct{ transport.Endpoint }

func (deadEnd) Dial(ctx context.Context, _ string) (transport.Stream, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// An unrouted is a route whose dials fail as a socket's do.
type unrouted struct{ transport.Endpoint }

func (unrouted) Addr() string { return "10.8.0.1:7000" }

func (unrouted) Dial(context.Context, string) (transport.Stream, error) {
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.EHOSTUNREACH}
}

func TestFailedDialNamesBothEndsOfItsRoute(t *testing.T) {
	spoil := func(routes []link.Route) []link.Route {
		routes[1].Via = unrouted{routes[1].Transport}
		return routes
	}
	runPair(t, pairConfig{interfaces: 2, bulkRoutes: spoil}, func(p *pair) {
		p.seconds("first", mebibyte)
		p.settle()
		_, addr, _ := strings.Cut(p.b.transport.Addr(), ",")
		if got, want := p.a.lane(2).Tried, "dial "+addr+" from 10.8.0.1: no route to host"; got != want {
			p.Errorf("the lane has tried %q, want %q", got, want)
		}
	})
}

func TestItemsUseTheMainLaneIfNoBulkLaneConnects(t *testing.T) {
	for name, spoil := range map[string]func(p *pair, route *link.Route){
		"connection refused": func(_ *pair, route *link.Route) { route.Addr = "nowhere" },
		"no answer":          func(_ *pair, route *link.Route) { route.Via = deadEnd{route.Transport} },
		"lane refused": func(p *pair, route *link.Route) {
			refuser, id := p.network.Listen(nil), identity(1)
			context.AfterFunc(p.Context(), refuser.Kill)
			go id.Serve(p.Context(), refuser, auth.Data, func(s transport.Stream, _ int) {
				if _, err := wire.ReadGreeting(s); err == nil {
					_, _ = s.Write(wire.Greeting{Reply: wire.LaneRefused}.Bytes())
				}
			})
			route.Addr = refuser.Addr()
		},
	} {
		t.Run(name, func(t *testing.T) {
			var only link.Route
			runPair(t, pairConfig{bulkRoutes: func([]link.Route) []link.Route { return []link.Route{only} }}, func(p *pair) {
				// A route that could reconnect would fall back to the peer's other addresses.
				only = link.Route{Transport: p.a.transport, Addr: p.b.transport.Addr()}
				spoil(p, &only)
				if took := p.seconds("first", 3*mebibyte); took > 0.25 {
					p.Errorf("the first item took %.2f s", took)
				}
				time.Sleep(time.Minute)
				if took := p.seconds("later", 3*mebibyte); took > 0.01 {
					p.Errorf("a later item took %.2f s", took)
				}
				p.settle()
				p.expectHealthy()
				if main, bulk := p.a.lane(snapshot.MainLane), p.a.lane(1); main.Sent < 6*mebibyte || bulk.Sent+uint64(bulk.Outages) > 0 {
					p.Errorf("the items have not all used the main lane, or there was an outage\n%v", p)
				}
				if tried := p.a.lane(1).Tried; !strings.Contains(tried, strings.Replace(name, "lane refused", "no room", 1)) {
					p.Errorf("the bulk lane gives this reason: %q", tried)
				}
			})
		})
	}
}

func TestInterfaceThatIsDownAtFirstIsUsedOnceItIsUp(t *testing.T) {
	slowPair(t, []float64{20, 20}, func(p *pair) {
		p.b.endpoint.SetDown(1, true)
		if took := p.seconds("first", 8*mebibyte); took > 0.45 {
			p.Errorf("one lane of 20 MiB/s took %.2f s for 8 MiB", took)
		}
		time.Sleep(time.Minute)
		p.b.endpoint.SetDown(1, false)
		p.seconds("second", 8*mebibyte)
		if took := p.seconds("third", 8*mebibyte); took > 0.23 || p.a.lane(2).Outages > 0 {
			p.Errorf("two lanes of 20 MiB/s took %.2f s for 8 MiB\n%v", took, p)
		}
	})
}
