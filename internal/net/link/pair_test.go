package link_test

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// A pair is two real ranks that are connected directly, with bulk lanes and reconnection. Unlike a script, it tests what
// the two ends of a link achieve together.
type pair struct {
	*testing.T
	config pairConfig
	a, b   *end
	// network is nil unless the pair is on the simulated network.
	network *sim.Network
}

type pairConfig struct {
	// linkBytes is 256 KiB by default, and interfaces 1. Each interface has a bulk lane.
	linkBytes, interfaces int
	checksum              bool
	threads               int
	// bulkRoutes may change the routes of the bulk lanes.
	bulkRoutes func([]link.Route) []link.Route
}

// An end is one rank of a pair. The rank's lock guards what it has received.
type end struct {
	*progress.Node
	pair      *pair
	other     *end
	transport transport.Transport
	endpoint  *sim.Endpoint
	pool      *link.Pool
	counters  link.Counters

	// frames has the body of each control frame, followed by any tail.
	frames []string
	// arrivals has the items by their heads, and completed their heads in the order of their last bytes.
	arrivals  map[string]*arrival
	completed []string
	// onOpen is called as an item or a piece opens. inStep is called without the lock, as a step takes bytes.
	onOpen func(from *link.Lane, name string)
	inStep func(from *link.Lane)
}

func identity(rank int) auth.Identity {
	return auth.Identity{Rank: rank, Incarnations: []uint32{100, 101}, Secret: []byte("pair")}
}

// runPair calls f with a pair on the simulated network, under the fake clock.
func runPair(t *testing.T, config pairConfig, f func(p *pair)) {
	t.Helper()
	testenv.Bubble(t, func(t *testing.T) {
		network := sim.NewNetwork(cmp.Or(config.linkBytes, 256<<10))
		p := newPair(t, config, func(bell transport.Bell) transport.Transport { return network.ListenOn(bell, config.interfaces) })
		p.network = network
		f(p)
	})
}

func newPair(t *testing.T, config pairConfig, listen func(transport.Bell) transport.Transport) *pair {
	p := &pair{T: t, config: config}
	p.a, p.b = p.newEnd(0, listen), p.newEnd(1, listen)
	p.a.other, p.b.other = p.b, p.a
	p.a.Start()
	p.b.Start()
	return p
}

func (p *pair) newEnd(rank int, listen func(transport.Bell) transport.Transport) *end {
	pool, err := link.NewPool(4, 64<<10, true)
	testenv.Check(p.T, err)
	bell := transport.NewBell()
	e := &end{pair: p, transport: listen(bell), pool: pool, arrivals: map[string]*arrival{}}
	e.endpoint, _ = e.transport.(*sim.Endpoint)
	e.Node = progress.NewNode(link.Config{
		Identity: identity(rank), Transports: []transport.Transport{e.transport}, Bell: bell,
		Routes: func(int) []link.Route { return []link.Route{e.route(e.other.transport.Addr())} }, BulkRoutes: e.bulkRoutes,
		Pool: pool, Counters: func(int) *link.Counters { return &e.counters }, CreditStalls: new(atomic.Uint64),
		Log: slog.New(slog.DiscardHandler), Unshared: new(sync.Once), Batch: true, Checksum: p.config.checksum, Broken: func() {},
	}, progress.Config{LinkThreads: p.config.threads})
	e.Handle(wire.Cancel, func(_ *link.Peer, body []byte) error {
		e.frames = append(e.frames, string(body))
		return nil
	})
	e.Handle(wire.Piece, e.onFrameWithTail)
	e.HandleItems(wire.Put, func(from *link.Lane, size int64, head []byte) (link.Sink, error) {
		return e.open(from, 0, size, head), nil
	})
	e.HandleItems(wire.PutPiece, func(from *link.Lane, size int64, head []byte) (link.Sink, error) {
		r := wire.NewReader(head)
		position := r.Int64()
		return e.open(from, position, size, r.Bytes(r.Len())), nil
	})
	p.Cleanup(func() {
		e.Close(testpeer.ErrClosed)
		testenv.Check(p.T, pool.Close())
	})
	return e
}

func (e *end) route(addr string) link.Route {
	return link.Route{Transport: e.transport, Addr: addr, Reconnects: e.transport.Network() != transport.SHM}
}

func (e *end) bulkRoutes(int, transport.Network) (routes []link.Route) {
	for addr := range strings.SplitSeq(e.other.transport.Addr(), ",") {
		routes = append(routes, e.route(addr))
	}
	if change := e.pair.config.bulkRoutes; change != nil {
		return change(routes)
	}
	return routes
}

// with calls f with the lock and the link.
func (e *end) with(f func(*link.Peer)) {
	e.Lock()
	defer e.FlushAndUnlock()
	f(e.Peer(1 - e.Rank()))
}

func (e *end) post(body string) { e.with(func(p *link.Peer) { p.Post(wire.Cancel, []byte(body)) }) }

func postWithTail(p *link.Peer, tail string) {
	half := len(tail) / 2
	p.PostWithTail(wire.Piece, wire.Body(nil).Int32(int32(len(tail))), [][]byte{[]byte(tail[:half]), []byte(tail[half:])})
}

func (e *end) onFrameWithTail(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	tail := make([]byte, r.Int32())
	from.ExpectTail(tail, func(*link.Peer) { e.frames = append(e.frames, string(tail)) })
	return nil
}

// A transfer is an item that one end of a pair sends. It implements link.UnlockedSource.
type transfer struct {
	testpeer.NoEntry
	link.Item
	from    *end
	name    string
	payload []byte
	// packedBytes counts what the link has asked for, and results the calls of Finished. The first closes done.
	packedBytes atomic.Int64
	results     []*fault.Error
	done        chan struct{}
}

var pairNoise = noise(33 << 20)

func (e *end) send(name string, size int, options ...func(*link.Item)) *transfer {
	x := e.prepare(name, size, options...)
	x.start()
	return x
}

// prepare returns an item that the options have changed, and that the other end expects.
func (e *end) prepare(name string, size int, options ...func(*link.Item)) *transfer {
	x := &transfer{from: e, name: name, payload: pairNoise[len(name):][:size], done: make(chan struct{})}
	x.Item = link.Item{Source: x, Size: int64(size), Entry: x, PieceKind: wire.PutPiece}
	for _, option := range options {
		option(&x.Item)
	}
	e.other.with(func(*link.Peer) { e.other.arrivals[name] = &arrival{want: x.payload} })
	return x
}

func (x *transfer) start() {
	x.from.with(func(p *link.Peer) { p.Send(wire.Put, []byte(x.name), &x.Item) })
}

func direct(it *link.Item) { it.Direct = true }
func exact(it *link.Item)  { it.Exact = true }
func toGPU(it *link.Item)  { it.ToGPU = true }
func whole(it *link.Item)  { it.PieceKind = 0 }

func (x *transfer) Pack(dst []byte, offset int64) {
	x.packedBytes.Add(int64(copy(dst, x.payload[offset:])))
}

func (x *transfer) PackUnlocked(dst []byte, offset int64) bool {
	x.Pack(dst, offset)
	return true
}

func (x *transfer) Span(offset int64) []byte { return x.payload[offset:] }

func (x *transfer) Finished(err *fault.Error) {
	if x.results = append(x.results, err); len(x.results) == 1 {
		close(x.done)
	}
}

func (x *transfer) isDone() bool {
	select {
	case <-x.done:
		return true
	default:
		return false
	}
}

// An arrival is what has come of one item, in all its pieces.
type arrival struct {
	want []byte
	// bytes counts what the sinks have taken, and wrong is set if any of that differs from want.
	bytes, opens, ends int
	wrong              bool
}

// An arrivalSink takes an item or a piece. It implements link.UnlockedSink.
type arrivalSink struct {
	*arrival
	to       *end
	from     *link.Lane
	name     string
	left     []byte
	taken    int
	differs  bool
	unlocked bool
}

func (e *end) open(from *link.Lane, position, size int64, head []byte) link.Sink {
	a := e.arrivals[string(head)]
	a.opens++
	if e.onOpen != nil {
		e.onOpen(from, string(head))
	}
	return &arrivalSink{arrival: a, to: e, from: from, name: string(head), left: a.want[position:][:size]}
}

func (s *arrivalSink) Write(p []byte) int {
	if s.unlocked && s.to.inStep != nil && len(p) > 0 {
		s.to.inStep(s.from)
	}
	s.differs = s.differs || !bytes.HasPrefix(s.left, p)
	s.left, s.taken = s.left[len(p):], s.taken+len(p)
	return len(p)
}

func (*arrivalSink) Window(int) []byte { return nil }
func (*arrivalSink) Wrote(int)         {}
func (s *arrivalSink) Relock()         { s.unlocked = false }

func (s *arrivalSink) Unlock(limit int) int {
	s.unlocked = true
	return limit
}

func (s *arrivalSink) End() error {
	s.bytes, s.wrong = s.bytes+s.taken, s.wrong || s.differs
	s.ends++
	if s.bytes == len(s.want) {
		s.to.completed = append(s.to.completed, s.name)
	}
	return nil
}

// settle lets everything happen that takes no timeout.
func (*pair) settle() {
	time.Sleep(time.Millisecond)
	synctest.Wait()
}

// result waits for an item to finish, and returns its error and what has arrived.
func (x *transfer) result() (err *fault.Error, got arrival) {
	p := x.from.pair
	p.Helper()
	select {
	case <-x.done:
	case <-time.After(time.Minute):
		p.Fatalf("%s has not finished\n%v", x.name, p)
	}
	var results []*fault.Error
	x.from.with(func(*link.Peer) { results = slices.Clone(x.results) })
	x.from.other.with(func(*link.Peer) { got = *x.from.other.arrivals[x.name] })
	if len(results) != 1 || got.opens != got.ends {
		p.Fatalf("%s has finished with %v, after %d openings and %d ends", x.name, results, got.opens, got.ends)
	}
	return results[0], got
}

// expectArrived waits for some items, each byte of which must arrive exactly once.
func (p *pair) expectArrived(transfers ...*transfer) {
	p.Helper()
	for _, x := range transfers {
		if err, got := x.result(); err != nil || !x.Arrived || got.wrong || got.bytes != len(x.payload) {
			p.Fatalf("%s has finished with %v, and %d of its %d B have arrived; some are wrong: %v\n%v", x.name, err, got.bytes, len(x.payload), got.wrong, p)
		}
	}
}

func (e *end) expectFrames(want ...string) {
	e.pair.Helper()
	var got []string
	e.with(func(*link.Peer) { got = slices.Clone(e.frames) })
	if !slices.Equal(got, want) {
		e.pair.Fatalf("rank %d has got the frames %q, want %q\n%v", e.Rank(), got, want, e.pair)
	}
}

func (e *end) expectCompleted(want ...string) {
	e.pair.Helper()
	var got []string
	e.with(func(*link.Peer) { got = slices.Clone(e.completed) })
	if !slices.Equal(got, want) {
		e.pair.Fatalf("rank %d has completed the items %q, want %q", e.Rank(), got, want)
	}
}

func (e *end) lane(number snapshot.LaneNumber) snapshot.Lane { return e.counters.View().Lane(number) }

// expectHealthy checks that each lane which the link needs has a connection, and that the ends agree on its bytes.
func (p *pair) expectHealthy() {
	p.Helper()
	for _, e := range []*end{p.a, p.b} {
		view := e.counters.View()
		for _, lane := range view.Lanes {
			if view.Failure != "" || lane.Reconnecting || lane.Unacknowledged != 0 || lane.Sent != e.other.lane(lane.Number.AtPeer()).Received && lane.Number == snapshot.MainLane {
				p.Fatalf("the link is not healthy\n%v", p)
			}
		}
	}
}

func (p *pair) String() string {
	return fmt.Sprintf("rank 0 sees %+v\nrank 1 sees %+v", p.a.counters.View(), p.b.counters.View())
}
