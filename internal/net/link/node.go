// Package link moves frames between a rank and its peers. It connects to a peer on first use, sends frames and items
// under credit, and passes the frames that arrive to the handlers of the packages above. A control frame is sent whole,
// and has at most 4 KiB. An [Item] is a payload of any size, which is sent as several frames. "The lock" is the rank's
// lock, which the [Owner] provides and which guards all the state of a Node.
//
//   - node.go has a rank's links, peer.go the link to one peer, and lane.go one of the lanes that make up a link.
//   - dial.go dials, connect.go greets and accepts, resume.go goes on after a lost connection, path.go chooses
//     addresses, and silence.go finds connections that have been cut off.
//   - poll.go serves the lanes that can make progress, and step.go does their large reads and writes outside the lock.
//   - control.go queues control frames, and credit.go limits them.
//   - item.go encodes an item. output.go queues it, pack.go packs it into a buffer of pool.go, and write.go writes it.
//   - bulk.go cuts large items into pieces, and share.go shares those among the lanes.
//   - input.go reads, and dispatch.go passes on frames and acknowledges items. reply.go may delay that briefly.
//   - message.go sends a long message as an item, and tail.go sends one behind a control frame.
//   - rdma.go passes RDMA writes to the transport.
//   - guarded.go handles memory that may fault. counters.go and trace.go serve the watchdog and traces.
package link

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Route is one way to reach a peer.
type Route struct {
	Transport transport.Transport
	// Addr has one address, or several that are joined with commas.
	Addr string
	// Via, if it is set, dials in the Transport's place, through one interface. Its Addr is the source address.
	Via transport.Endpoint
	// Reconnects is set if the route can replace a connection that has been lost.
	Reconnects bool
	// OnlyForGPUs is set on a bulk route that adds no speed. Its lane only keeps a busy GPU from holding up the main lane.
	OnlyForGPUs bool
}

func (r Route) network() transport.Network { return r.Transport.Network() }

// Config describes a Node.
type Config struct {
	Identity auth.Identity
	// Every one of the Transports rings Bell. The Node closes them.
	Transports []transport.Transport
	Bell       transport.Bell
	// Routes gives the ways to reach a peer, best first.
	Routes func(peer int) []Route
	// BulkRoutes gives a route for each bulk lane to a peer whose main lane uses a network. One that Reconnects has a
	// single address. If BulkRoutes is nil, all items use the main lane and none is divided.
	BulkRoutes func(peer int, network transport.Network) []Route
	Pool       *Pool
	// Counters returns where to keep the counters of the link to a peer.
	Counters func(peer int) *Counters
	// CreditStalls counts the frames and items that had to wait for credit.
	CreditStalls *atomic.Uint64
	Log          *slog.Logger
	// Unshared limits the rank to one warning that memory cannot be shared. The copy engine uses it too.
	Unshared *sync.Once
	// Batch lets several items share a write. Checksum adds CRC32C to every connection.
	Batch, Checksum bool
	// WithholdCredit delays the return of credit by one poll, so that it can share a write with a reply. The delay
	// helps only on an oversubscribed host, where the ranks wait for each other anyway.
	WithholdCredit bool
	// ShareAcks allows that delay on any host, for the items to which the application is likely to reply (reply.go).
	ShareAcks bool
	// Broken is called, and must not block, when a connection has been lost or a link has failed.
	Broken func()
}

// An Owner has the lock that guards a Node, and calls its Flush and Poll.
type Owner interface {
	Lock()
	// FlushAndUnlock calls Flush, arranges a Poll if there are active peers, and releases the lock.
	FlushAndUnlock()
	// WakePoller asks for a Poll without delay. The caller holds the lock.
	WakePoller()
}

// A Handler receives the body of a frame, which it must not keep. An error means that the peer broke the protocol, and
// ends the connection.
type Handler func(from *Peer, body []byte) error

// An Opener receives the opening frame of an item, and returns the Sink for the item's payload.
type Opener func(from *Lane, size int64, head []byte) (Sink, error)

// A Node is a rank's end of all its links. Its methods and those of its peers need the lock, unless they say otherwise.
type Node struct {
	config Config
	owner  Owner

	handlers       [wire.Kinds]Handler
	openers        [wire.Kinds]Opener
	creditHandlers [wire.Classes][]func(*Peer)
	afterPoll      func()

	peers []*Peer
	// ownLanes and peersLanes count the bulk lanes on which this rank sends and receives. maxBulkLanes limits each, so
	// that lanes which only add speed leave the process most of its descriptors.
	ownLanes, peersLanes, maxBulkLanes int
	// active holds the lanes that the next poll serves, urgent those whose output the next Flush writes, and steps those
	// that wait for TakeStep.
	active, urgent, steps fifo.Queue[*Lane]
	urgentStep            bool
	// withdrawn holds the bulk items that the next Flush finishes.
	withdrawn fifo.Queue[*bulkItem]
	// watched holds the lanes for the next checkLanes, which checkTimer calls. That is nil until a lane is watched.
	watched    []*Lane
	checkTimer *time.Timer
	// items counts the unfinished items of all flows.
	items int
	// ready is the method value of markReady, kept so that a poll allocates nothing.
	ready func(id int)
	// moved is set when bytes are read or written.
	moved bool
	// largeWrite is set by a write of packetBytes or more.
	largeWrite bool
	closed     bool
	// epoch is the zero of clock.
	epoch time.Time

	// The rest is scratch space for whichever lane is being served.
	body           wire.Body
	scratch        writeScratch
	laneScratch    [maxRoutes]*Lane
	spareChecks    []laneCheck
	spareBuffers   fifo.FreeList[packedBuffer]
	spareBulkItems fifo.FreeList[bulkItem]
	sparePieces    fifo.FreeList[piece]
	spareSteps     fifo.FreeList[Step]
	readBuffers    fifo.FreeList[[sharedBufferBytes]byte]
	// lentReadBuffers counts the read buffers that lanes have borrowed.
	lentReadBuffers int

	ctx        context.Context // It ends at Close, which stops the dials.
	cancel     context.CancelFunc
	goroutines sync.WaitGroup
	// openings counts the calls of Transport.Open that are under way. Add to it only with the lock held.
	openings       sync.WaitGroup
	fallbackNotice sync.Once
}

// A rank has one bulk lane in each direction for every descriptorsPerBulkLane that it may open, up to mostBulkLanes.
const (
	descriptorsPerBulkLane = 16
	mostBulkLanes          = 2048
)

// NewNode returns a Node that does nothing until Start. Register handlers first.
func NewNode(config Config, owner Owner) *Node {
	n := &Node{
		config: config, owner: owner, peers: make([]*Peer, len(config.Identity.Incarnations)),
		afterPoll: func() {}, epoch: time.Now(),
		body: make(wire.Body, 0, wire.MaxBodyBytes), maxBulkLanes: int(min(transport.DescriptorLimit()/descriptorsPerBulkLane, mostBulkLanes)),
	}
	n.ready = n.markReady
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n
}

// Handle registers the handler of a kind of frame.
func (n *Node) Handle(kind wire.Kind, h Handler) { n.handlers[kind] = h }

// HandleItems registers the opener of a kind of item.
func (n *Node) HandleItems(kind wire.Kind, o Opener) { n.openers[kind] = o }

// OnCredit registers a function to call when a peer returns credit of a class.
func (n *Node) OnCredit(class wire.Class, f func(*Peer)) {
	n.creditHandlers[class] = append(n.creditHandlers[class], f)
}

// AfterPoll sets a function to call at the end of each poll.
func (n *Node) AfterPoll(f func()) { n.afterPoll = f }

// Start begins to accept connections. It needs no lock.
func (n *Node) Start() {
	for _, t := range n.config.Transports {
		n.goroutines.Go(func() {
			n.config.Identity.Serve(n.ctx, t, auth.Data, func(s transport.Stream, peer int) { n.accept(t, s, peer) })
		})
	}
}

// Body returns empty scratch space for a frame, valid until the next call.
func (n *Node) Body() wire.Body { return n.body }

// Rank returns this rank's number. It needs no lock.
func (n *Node) Rank() int { return n.config.Identity.Rank }

// Ranks returns the size of the job. It needs no lock.
func (n *Node) Ranks() int { return len(n.peers) }

// Peer returns another rank's Peer, which it makes on first use.
func (n *Node) Peer(rank int) *Peer {
	if n.peers[rank] == nil {
		n.peers[rank] = newPeer(n, rank)
	}
	return n.peers[rank]
}

// allLanes yields the lanes of every link.
func (n *Node) allLanes(yield func(*Lane) bool) {
	for _, p := range n.peers {
		for i := 0; p != nil && i < len(p.lanes); i++ {
			if !yield(p.lanes[i]) {
				return
			}
		}
	}
}

// after calls f with the lock held once a time has passed, unless the Node closes first.
func (n *Node) after(delay time.Duration, f func()) {
	n.goroutines.Go(func() {
		select {
		case <-time.After(delay):
			n.owner.Lock()
			defer n.owner.FlushAndUnlock()
			f()
		case <-n.ctx.Done():
		}
	})
}

// Close drops every peer with err, and returns once the Node's goroutines have ended. Call it without the lock.
func (n *Node) Close(err *fault.Error) {
	n.owner.Lock()
	n.closed = true
	for _, p := range n.peers {
		if p != nil {
			p.Drop(err)
		}
	}
	if n.checkTimer != nil {
		n.checkTimer.Stop()
	}
	n.owner.FlushAndUnlock()
	n.cancel()
	n.config.Bell.Ring()
	// A handshake that is ending may still open a connection, and close it.
	n.openings.Wait()
	for _, t := range n.config.Transports {
		_ = t.Close()
	}
	n.goroutines.Wait()
}

// Closed reports whether Close has begun.
func (n *Node) Closed() bool { return n.closed }
