package link_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport/sim"
)

// timeUntilFrames returns how much simulated time passes until the end has received n frames.
func (e *end) timeUntilFrames(n int) time.Duration {
	began := time.Now()
	for got := 0; got < n && time.Since(began) < 5*time.Minute; time.Sleep(10 * time.Millisecond) {
		e.with(func(*link.Peer) { got = len(e.frames) })
	}
	return time.Since(began)
}

func TestRefusedAddressIsRetriedWhileAnotherIsSilent(t *testing.T) {
	for _, silent := range []bool{false, true} {
		for _, refusedFor := range []time.Duration{100 * time.Millisecond, 13 * time.Second, 30 * time.Second} {
			t.Run(fmt.Sprint(silent, refusedFor), func(t *testing.T) {
				runPair(t, pairConfig{interfaces: 2}, func(p *pair) {
					p.a.post("before")
					p.settle()
					p.b.endpoint.SetDown(1, silent)
					p.b.endpoint.Refuse(true)
					p.b.endpoint.Cut()
					p.a.post("after")
					time.Sleep(refusedFor)
					p.b.endpoint.Refuse(false)
					if took := p.b.timeUntilFrames(2); took > 2*time.Second {
						p.Errorf("second address silent %v, refused for %v: the link came back %v after the first address had healed", silent, refusedFor, took)
					}
				})
			})
		}
	}
}

func TestResetHandshakeIsRetriedWhileAnotherAddressIsSilent(t *testing.T) {
	for _, silent := range []bool{false, true} {
		runPair(t, pairConfig{interfaces: 2}, func(p *pair) {
			p.b.endpoint.SetDown(1, silent)
			left := 1
			p.network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
				if left--; left < 0 {
					return nil
				}
				return &sim.Break{AfterBytes: 10, Dialer: sim.Reset, Acceptor: sim.Reset}
			})
			p.a.post("first")
			if took := p.b.timeUntilFrames(1); took > 2*time.Second {
				p.Errorf("second address silent %v: the first frame took %v", silent, took)
			}
		})
	}
}

func TestGPUItemsStayOffTheMainLaneWhileTheirLaneReconnects(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		p.connectBulkLanes()
		p.b.endpoint.SetSpeed(0, 10<<20)
		onMain := 0
		p.b.with(func(*link.Peer) {
			p.b.onOpen = func(from *link.Lane, _ string) {
				if from == &from.Peer().Lane {
					onMain++
				}
			}
		})
		x := p.a.send("GPU", 8<<20, toGPU)
		time.Sleep(50 * time.Millisecond)
		p.a.Reconnect(1, p.a.counters.View().Lanes[2].Number, "the test says so")
		p.expectArrived(x)
		if onMain > 0 {
			p.Errorf("%d pieces for a GPU took the main lane, though their lane reconnected at once", onMain)
		}
	})
}

func TestFirstGreetingThatGoesSilentIsSoonSentAgain(t *testing.T) {
	runPair(t, pairConfig{interfaces: 2}, func(p *pair) {
		left := 1
		p.network.PlanBreaks(func(_, _ *sim.Endpoint) *sim.Break {
			if left--; left < 0 {
				return nil
			}
			return &sim.Break{AfterBytes: handshakeBytes - 10, Dialer: sim.Silence, Acceptor: sim.Silence}
		})
		p.a.post("first")
		if took := p.b.timeUntilFrames(1); took > 5*time.Second {
			p.Errorf("the first frame took %v", took)
		}
	})
}

func TestPeerThatMayHaveLeftIsDialedOnlyForANewFrame(t *testing.T) {
	runPair(t, pairConfig{}, func(p *pair) {
		p.a.post("before")
		p.settle()
		for _, e := range []*end{p.a, p.b} {
			e.with(func(*link.Peer) { e.ExpectDepartures() })
		}
		p.b.endpoint.Refuse(true)
		p.b.endpoint.Cut()
		time.Sleep(20 * time.Millisecond)
		p.b.endpoint.Refuse(false)
		time.Sleep(2 * time.Second)
		if !p.a.lane(snapshot.MainLane).Reconnecting {
			p.Error("a peer that had refused was dialed again")
		}
		p.a.post("the last barrier")
		if took := p.b.timeUntilFrames(2); took > 100*time.Millisecond {
			p.Errorf("the frame took %v", took)
		}
	})
}
