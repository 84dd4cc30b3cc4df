package link_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/shm"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// onEveryTransport calls f with a pair on the simulated network, on TCP over loopback, and on shared memory.
func onEveryTransport(t *testing.T, config pairConfig, f func(p *pair)) {
	t.Run("sim", func(t *testing.T) { runPair(t, config, f) })
	for name, listen := range map[string]func(transport.Bell) (transport.Transport, error){
		"tcp": func(bell transport.Bell) (transport.Transport, error) {
			return tcp.New("127.0.0.1", transport.Ports{}, bell)
		},
		"shm": func(bell transport.Bell) (transport.Transport, error) { return shm.New(bell) },
	} {
		t.Run(name, func(t *testing.T) {
			f(newPair(t, config, func(bell transport.Bell) transport.Transport {
				listener, err := listen(bell)
				testenv.Check(t, err)
				return listener
			}))
		})
	}
}

// A gate holds up the first step of each lane that comes to it.
type gate struct {
	mu      sync.Mutex
	seen    map[*link.Lane]bool
	entered chan struct{}
	opened  chan struct{}
	open    func()
}

func (e *end) holdSteps() *gate {
	g := &gate{seen: map[*link.Lane]bool{}, entered: make(chan struct{}, 8), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	e.with(func(*link.Peer) { e.inStep = g.pass })
	return g
}

func (g *gate) pass(l *link.Lane) {
	g.mu.Lock()
	first := !g.seen[l]
	g.seen[l] = true
	g.mu.Unlock()
	if first {
		g.entered <- struct{}{}
		<-g.opened
	}
}

func (p *pair) expectStep(g *gate) {
	p.Helper()
	select {
	case <-g.entered:
	case <-time.After(time.Minute):
		p.Fatalf("no further step has begun\n%v", p)
	}
}

// connectBulkLanes waits until both kinds of bulk item have a lane, since they use the main lane if that takes long.
func (p *pair) connectBulkLanes() {
	for i := 0; p.a.lane(1).Acknowledged == 0 || p.a.counters.View().Lanes[2].Acknowledged == 0; i++ {
		p.expectArrived(p.a.send(fmt.Sprint("host ", i), link.LargeBytes), p.a.send(fmt.Sprint("GPU ", i), link.LargeBytes, toGPU))
	}
}

func TestStepRunsWithoutTheLock(t *testing.T) {
	onEveryTransport(t, pairConfig{}, func(p *pair) {
		p.connectBulkLanes()
		g := p.b.holdSteps()
		defer g.open()
		large := p.a.send("large", 4*mebibyte)
		p.expectStep(g)
		// The rank's only poller is in the step, but another goroutine can use the link.
		back := p.b.send("back", 8)
		if large.isDone() || !p.b.counters.View().Working() {
			p.Errorf("the step is not under way\n%v", p)
		}
		g.open()
		p.expectArrived(large, back)
	})
}

func TestLinkThreadsRunTheStepsOfTwoLanesAtOnce(t *testing.T) {
	onEveryTransport(t, pairConfig{threads: 2}, func(p *pair) {
		p.connectBulkLanes()
		g := p.b.holdSteps()
		defer g.open()
		// Both lanes must have bytes by the receiver's next poll, since only a poll finds steps.
		first, second := p.a.prepare("host", 4*mebibyte), p.a.prepare("GPU", 4*mebibyte, toGPU)
		p.b.with(func(*link.Peer) {
			before := p.a.counters.View()
			first.start()
			second.start()
			for _, lane := range before.Lanes[1:] {
				for p.a.lane(lane.Number).Sent < lane.Sent+link.LargeBytes/2 {
					runtime.Gosched()
				}
			}
		})
		p.expectStep(g)
		p.expectStep(g)
		g.open()
		p.expectArrived(first, second)
	})
}

// This is mostly for the race detector.
func TestLinkThreadsKeepItemsExactThroughWithdrawalsAndReconnections(t *testing.T) {
	threeLanes := func(routes []link.Route) []link.Route { return slices.Repeat(routes, 3) }
	for _, checksum := range []bool{false, true} {
		onEveryTransport(t, pairConfig{threads: 3, checksum: checksum, bulkRoutes: threeLanes}, func(p *pair) {
			for round := range 12 {
				var kept, withdrawn []*transfer
				for _, e := range []*end{p.a, p.b} {
					name := fmt.Sprint(round, " ")
					withdrawn = append(withdrawn, e.send(name+"withdrawn", 2*mebibyte, exact))
					kept = append(kept, e.send(name+"packed", mebibyte+round), e.send(name+"direct", 2*mebibyte, direct), e.send(name+"GPU", 300_000, toGPU))
					kept = append(kept, e.send(name+"small", 8))
				}
				p.expectArrived(kept[3])
				for i, x := range withdrawn {
					x.from.Reconnect(1-i, snapshot.LaneNumber(round%4)+snapshot.PeersLane*snapshot.LaneNumber(round/4%2), "the test says so")
					x.from.with(func(peer *link.Peer) {
						if !x.isDone() {
							peer.Withdraw(&x.Item, errTest)
						}
					})
				}
				p.expectArrived(kept...)
				for _, x := range withdrawn {
					if err, got := x.result(); got.wrong || err == nil && got.bytes != len(x.payload) {
						p.Fatalf("%s has finished with %v after %d B, wrong %v", x.name, err, got.bytes, got.wrong)
					}
				}
			}
		})
	}
}
