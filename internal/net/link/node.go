// Package link moves frames between a rank and its peers: it connects on first
// use, packs items into output buffers, polls, and dispatches by frame kind.
//
// One lock, the Node's, guards all protocol state of a rank, here and in the
// packages above. Nothing blocks while holding it. Handlers run under it and
// only queue their output; the writes happen in a poll or in Unlock, so no
// handler is ever re-entered.
package link

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/netbuf"
)

// A Route is one way to reach a peer.
type Route struct {
	Transport transport.Transport
	Addr      string
}

// Config describes a Node.
type Config struct {
	Identity auth.Identity
	// Transports all ring Bell. The Node closes them.
	Transports []transport.Transport
	Bell       transport.Bell
	// Routes gives the ways to reach a peer, best first.
	Routes func(peer int) []Route
	Pool   *netbuf.Pool
	Ledger *ledger.Ledger
	Log    *slog.Logger
	// Unshared gives the one notice that memory cannot be shared, whoever finds that first.
	Unshared *sync.Once
	// Batch lets several items share a write; Checksum adds CRC32C.
	Batch, Checksum bool
	// Spin is how long to poll an idle network before sleeping.
	Spin time.Duration
	// Oversubscribed has pollers take turns with other processes instead of spinning (crowd.go).
	Oversubscribed bool
	// OneCore has a poller let the process's other goroutines run between its polls.
	OneCore bool
	// Broken is called, and must not block, when a connection has failed.
	Broken func()
}

// A Handler takes the body of a frame, which it must not keep. An error means
// that the peer broke the protocol, and ends the connection.
type Handler func(from *Peer, body []byte) error

// An Opener takes the opening frame of an item, and returns where its bytes go.
type Opener func(from *Peer, size int64, head []byte) (Sink, error)

// A Node is a rank's end of all its links. Unless they say otherwise, its
// methods and those of its peers need the lock.
type Node struct {
	config Config

	handlers [wire.Kinds]Handler
	openers  [wire.Kinds]Opener
	credited [wire.Classes][]func(*Peer)
	// polled runs at the end of each poll, and assist between polls.
	polled func()
	assist func() bool

	// wanted counts the goroutines queueing for mu, which spinners give way to.
	wanted   atomic.Int32
	mu       sync.Mutex
	handoffs handoffs

	peers []*Peer
	// active holds the peers that the next poll serves, and urgent those whose
	// output leaves when the lock is released.
	active, urgent fifo.Queue[*Peer]
	// items counts the unfinished items of all flows.
	items int
	// ready is the method value of markReady, made once.
	ready func(peer int)
	// moved is set when bytes come or go.
	moved  bool
	closed bool
	driver driver

	// The rest is scratch space for whichever peer is being served.
	body        wire.Body
	parts       [][]byte
	headers     [maxParts][wire.HeaderBytes]byte
	parcels     fifo.FreeList[parcel]
	readBuffers readBuffers

	ctx        context.Context // It ends the dials that a submit starts, at Close.
	cancel     context.CancelFunc
	goroutines errgroup.Group
	// openings counts the calls of Transport.Open, which are added under mu.
	openings sync.WaitGroup
	fellBack sync.Once
}

// NewNode returns a Node that does nothing until Start. Register handlers first.
func NewNode(config Config) *Node {
	n := &Node{
		config: config, peers: make([]*Peer, len(config.Identity.Incarnations)),
		polled: func() {}, assist: func() bool { return false },
		body: make(wire.Body, 0, wire.MaxBodyBytes), parts: make([][]byte, 0, maxParts+1),
	}
	n.ready = n.markReady
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.driver.timer, n.driver.epoch = time.NewTimer(flushDelay), time.Now()
	n.handlers[wire.Credit] = (*Peer).onCredit
	n.handlers[wire.Abort] = (*Peer).onAbort
	n.handlers[wire.Reject] = (*Peer).onReject
	return n
}

// Handle registers the handler of a kind of frame.
func (n *Node) Handle(kind wire.Kind, h Handler) { n.handlers[kind] = h }

// HandleItems registers the opener of a kind of item.
func (n *Node) HandleItems(kind wire.Kind, o Opener) { n.openers[kind] = o }

// OnCredit registers a function to call when a peer returns credit of a class.
func (n *Node) OnCredit(class wire.Class, f func(*Peer)) {
	n.credited[class] = append(n.credited[class], f)
}

// AfterPoll sets a function to call at the end of each poll.
func (n *Node) AfterPoll(f func()) { n.polled = f }

// SetAssist sets a function that waiters call, without the lock, to do a piece
// of the rank's work instead of idling. It reports whether there was any.
func (n *Node) SetAssist(f func() bool) { n.assist = f }

// Start begins to accept and to poll. It needs no lock.
func (n *Node) Start() {
	for _, t := range n.config.Transports {
		n.spawn(func() {
			n.config.Identity.Serve(n.ctx, t, auth.Data, func(s transport.Stream, peer int) { n.accept(t, s, peer) })
		})
	}
	n.spawn(n.drive)
}

func (n *Node) spawn(f func()) {
	n.goroutines.Go(func() error {
		f()
		return nil
	})
}

// Lock takes the rank's lock.
func (n *Node) Lock() {
	if !n.mu.TryLock() {
		n.wanted.Add(1)
		n.mu.Lock()
		n.wanted.Add(-1)
	}
	n.runHandoffs()
}

// FlushAndUnlock writes what should leave at once, makes sure that the rest will leave
// soon, and releases the lock.
func (n *Node) FlushAndUnlock() {
	for locked := true; locked; locked = n.claimHandoffs() {
		n.runHandoffs()
		if n.Flush(); n.driver.wroteMuch {
			n.standIn()
		}
		if n.active.Len() > 0 {
			n.driver.wakeSoon()
		}
		n.mu.Unlock()
	}
}

// Flush does the writes of Unlock. Handlers must not call it.
func (n *Node) Flush() {
	for n.urgent.Len() > 0 {
		p := n.urgent.Pop()
		if p.urgent {
			p.pump()
		}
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

// Close drops every peer with err, and returns once the node's goroutines have
// ended. Call it without the lock.
func (n *Node) Close(err *fault.Error) {
	n.Lock()
	n.closed = true
	for _, p := range n.peers {
		if p != nil {
			p.Drop(err)
		}
	}
	n.FlushAndUnlock()
	n.cancel()
	n.config.Bell.Ring()
	// A handshake that is ending may still open a connection, and close it.
	n.openings.Wait()
	for _, t := range n.config.Transports {
		_ = t.Close()
	}
	_ = n.goroutines.Wait()
	n.driver.timer.Stop()
}
