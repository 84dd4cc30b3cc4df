package testpeer

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Frame is one frame on the wire.
type Frame struct {
	Kind wire.Kind
	Body []byte
}

// Bytes returns the frame with its header.
func (f Frame) Bytes() []byte { return append(wire.AppendHeader(nil, f.Kind, len(f.Body)), f.Body...) }

func (f Frame) String() string { return fmt.Sprintf("{kind %d, %d B}", f.Kind, len(f.Body)) }

// Opening returns the frame that opens an item with a payload of the given size.
func Opening(kind wire.Kind, head []byte, size int) Frame {
	return Frame{kind, append(wire.Body(nil).Int64(int64(size)), head...)}
}

// An Item is one that a real rank has sent.
type Item struct {
	Head []byte
	// Size is what the opening frame announced. Payload is shorter if the item was Aborted.
	Size    int64
	Payload []byte
	Aborted bool
}

// A Peer is a scripted rank's end of its connection to one real rank. Either end connects on first use.
//
// A Peer reads whatever the rank sends, and keeps the frames for the Expect methods. Credit frames are
// the exception: see [Peer.CreditReturned]. Like a real rank, it returns the credit of the classes
// Query and Message when it reads a frame, and that of Data when it reads the end of an item. Other
// credit returns only through [Peer.ReturnCredit]. A Peer sends whether or not it has credit.
type Peer struct {
	job              *Job
	rank             *Rank
	identity         auth.Identity
	listener, dialer *sim.Endpoint
	// relay is set if this end belongs to a relay and not to the script.
	relay *Relay

	mu     sync.Mutex
	stream transport.Stream
	// ended is set once the connection has closed.
	ended  bool
	frames []Frame
	// itemLeft is how many bytes of the open item are still to come.
	itemLeft int64
	// released and advertised are the running totals of the credit that is due to the rank, and that it has
	// been sent. returned is what the rank has sent back.
	released, advertised, returned [wire.Classes]uint64
	creditHeld                     bool
}

func newPeer(rank *Rank, number int) *Peer {
	j := rank.job
	p := &Peer{job: j, rank: rank, identity: j.identity(number), listener: j.network.Listen(nil), dialer: j.network.Listen(nil)}
	ctx := j.t.Context()
	j.goroutines.Go(func() { p.identity.Serve(ctx, p.listener, auth.Data, p.accept) })
	context.AfterFunc(ctx, p.kill)
	return p
}

func (p *Peer) accept(s transport.Stream, _ int) {
	if _, err := wire.ReadGreeting(s); err != nil {
		return
	}
	p.mu.Lock()
	if p.stream != nil {
		p.mu.Unlock()
		_, _ = s.Write(wire.Greeting{Reply: wire.Outdated}.Bytes())
		return
	}
	p.stream = s
	_, _ = s.Write(wire.Greeting{Reply: wire.Accepted}.Bytes())
	p.mu.Unlock()
	p.read(s)
}

// Dial connects to the rank, and reports whether the rank kept the connection.
func (p *Peer) Dial() bool {
	t := p.job.t
	t.Helper()
	s, err := p.identity.Dial(t.Context(), p.dialer, p.rank.addr, p.rank.Node.Rank(), auth.Data)
	if err != nil {
		t.Fatal(err)
	}
	// This is the first ticket of a real rank.
	greeting := wire.Greeting{Ticket: 2}
	if p.identity.Rank < p.rank.Node.Rank() {
		greeting.Ticket++
	}
	if _, err := s.Write(greeting.Bytes()); err != nil {
		t.Fatal(err)
	}
	answer, err := wire.ReadGreeting(s)
	if err != nil {
		t.Fatal(err)
	}
	if answer.Reply != wire.Accepted {
		_ = s.Close()
		return false
	}
	p.mu.Lock()
	p.stream = s
	p.mu.Unlock()
	p.job.goroutines.Go(func() { p.read(s) })
	p.job.Settle()
	return true
}

// read takes frames from the connection until that ends.
func (p *Peer) read(s transport.Stream) {
	for {
		f, err := readFrame(s)
		switch {
		case p.relay != nil:
			p.relay.take(f, err != nil)
		case err != nil:
			p.mu.Lock()
			p.ended = true
			p.mu.Unlock()
		default:
			p.take(f)
		}
		if err != nil {
			return
		}
	}
}

func readFrame(r io.Reader) (Frame, error) {
	header := make([]byte, wire.HeaderBytes)
	if _, err := io.ReadFull(r, header); err != nil {
		return Frame{}, err
	}
	kind, size := wire.ParseHeader(header)
	f := Frame{kind, make([]byte, size)}
	_, err := io.ReadFull(r, f.Body)
	return f, err
}

func (p *Peer) take(f Frame) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := wire.NewReader(f.Body)
	class, inItem := f.Kind.Class(), true
	switch {
	case f.Kind == wire.Credit:
		returnedClass := r.Uint8()
		p.returned[returnedClass] = r.Uint64()
		return
	case class == wire.Data:
		p.itemLeft = r.Int64()
	case f.Kind == wire.Fragment:
		p.itemLeft -= int64(len(f.Body))
	case f.Kind == wire.Abort:
		p.itemLeft = 0
	default:
		inItem = false
	}
	p.frames = append(p.frames, f)
	if inItem && p.itemLeft == 0 {
		p.released[wire.Data]++
	} else if class == wire.Query || class == wire.Message {
		p.released[class]++
	}
	p.advertiseCredit()
}

func creditFrame(class wire.Class, total uint64) Frame {
	return Frame{wire.Credit, wire.Body(nil).Uint8(uint8(class)).Uint64(total)}
}

// advertiseCredit needs p.mu.
func (p *Peer) advertiseCredit() {
	for class := range wire.Classes {
		if !p.creditHeld && p.released[class] > p.advertised[class] {
			p.advertised[class] = p.released[class]
			_, _ = p.stream.Write(creditFrame(class, p.advertised[class]).Bytes()) // The reader notices a closed connection.
		}
	}
}

// settleAndLock returns the function that unlocks.
func (p *Peer) settleAndLock() (unlock func()) {
	p.job.Settle()
	p.mu.Lock()
	return p.mu.Unlock
}

// Expect returns the body of the next frame. It ends the test unless there is one of that kind.
func (p *Peer) Expect(kind wire.Kind) []byte {
	p.job.t.Helper()
	defer p.settleAndLock()()
	if len(p.frames) == 0 || p.frames[0].Kind != kind {
		p.job.t.Fatalf("peer %d expected a frame of kind %d, and has %v", p.identity.Rank, kind, p.frames)
	}
	body := p.frames[0].Body
	p.frames = p.frames[1:]
	return body
}

// ExpectBody ends the test unless the next frame has exactly that kind and body.
func (p *Peer) ExpectBody(kind wire.Kind, want []byte) {
	p.job.t.Helper()
	if got := p.Expect(kind); !slices.Equal(got, want) {
		p.job.t.Fatalf("peer %d expected a frame of kind %d with the body %q, and has %q", p.identity.Rank, kind, want, got)
	}
}

// ExpectItem returns the item that the next frame opens. It ends the test unless that is of the given
// kind and has ended. Other frames that came between the item's fragments are left to be expected.
func (p *Peer) ExpectItem(kind wire.Kind) Item {
	p.job.t.Helper()
	r := wire.NewReader(p.Expect(kind))
	it := Item{Size: r.Int64()}
	it.Head = r.Bytes(r.Len())
	p.mu.Lock()
	defer p.mu.Unlock()
	for int64(len(it.Payload)) < it.Size && !it.Aborted {
		at := slices.IndexFunc(p.frames, func(f Frame) bool { return f.Kind == wire.Fragment || f.Kind == wire.Abort })
		if at < 0 {
			p.job.t.Fatalf("peer %d has only %d B of an item of %d B", p.identity.Rank, len(it.Payload), it.Size)
		}
		it.Payload, it.Aborted = append(it.Payload, p.frames[at].Body...), p.frames[at].Kind == wire.Abort
		p.frames = slices.Delete(p.frames, at, at+1)
	}
	return it
}

// ExpectNothing ends the test if a frame has come that the script has not taken.
func (p *Peer) ExpectNothing() {
	p.job.t.Helper()
	if frames := p.TakeFrames(); len(frames) > 0 {
		p.job.t.Fatalf("peer %d expected nothing, and has %v", p.identity.Rank, frames)
	}
}

// TakeFrames returns all the frames that the script has not taken yet.
func (p *Peer) TakeFrames() []Frame {
	defer p.settleAndLock()()
	frames := p.frames
	p.frames = nil
	return frames
}

// Closed reports whether there has been a connection, and it has ended.
func (p *Peer) Closed() bool {
	defer p.settleAndLock()()
	return p.ended
}

// CreditReturned returns the running total of the credit that the rank has sent back. For the class
// Data, that is how many items it has acknowledged.
func (p *Peer) CreditReturned(class wire.Class) uint64 {
	defer p.settleAndLock()()
	return p.returned[class]
}

// Write sends raw bytes. Call HoldCredit first if they end inside a frame and the rank is sending too.
func (p *Peer) Write(raw []byte) {
	p.job.t.Helper()
	if p.connection() == nil && !p.Dial() {
		p.job.t.Fatalf("the rank refused the connection of peer %d", p.identity.Rank)
	}
	if _, err := p.connection().Write(raw); err != nil {
		p.job.t.Fatalf("peer %d cannot write: %v", p.identity.Rank, err)
	}
	p.job.Settle()
}

func (p *Peer) connection() transport.Stream {
	defer p.settleAndLock()()
	return p.stream
}

// Send sends one frame.
func (p *Peer) Send(kind wire.Kind, body []byte) {
	p.job.t.Helper()
	p.Write(Frame{kind, body}.Bytes())
}

// SendItem sends a whole item. To send one in steps, use [Opening] and frames of kind wire.Fragment.
func (p *Peer) SendItem(kind wire.Kind, head, payload []byte) {
	p.job.t.Helper()
	raw := Opening(kind, head, len(payload)).Bytes()
	for fragment := range slices.Chunk(payload, wire.FragmentBytes) {
		raw = append(raw, Frame{wire.Fragment, fragment}.Bytes()...)
	}
	p.Write(raw)
}

// SendCredit sends a running total of credit, whatever is due, even while credit is held.
func (p *Peer) SendCredit(class wire.Class, total uint64) {
	p.job.t.Helper()
	p.Write(creditFrame(class, total).Bytes())
}

// ReturnCredit returns n more units of a class that the Peer does not return by itself.
func (p *Peer) ReturnCredit(class wire.Class, n int) {
	p.changeCredit(func() { p.released[class] += uint64(n) })
}

// HoldCredit keeps all credit back, and so leaves the rank's items unacknowledged.
func (p *Peer) HoldCredit() { p.changeCredit(func() { p.creditHeld = true }) }

// ReleaseCredit undoes HoldCredit, and sends the credit that is due.
func (p *Peer) ReleaseCredit() { p.changeCredit(func() { p.creditHeld = false }) }

func (p *Peer) changeCredit(change func()) {
	unlock := p.settleAndLock()
	change()
	p.advertiseCredit()
	unlock()
	p.job.Settle()
}

// HoldReads stops reading, so that the rank's link fills after Config.LinkBytes. It connects first.
func (p *Peer) HoldReads() {
	p.job.t.Helper()
	p.Write(nil)
	p.hold(true, p.listener, p.dialer)
}

// ReleaseReads undoes HoldReads.
func (p *Peer) ReleaseReads() { p.hold(false, p.listener, p.dialer) }

// HoldAccept leaves the rank's dial unanswered. Call it before there is a connection.
func (p *Peer) HoldAccept() { p.hold(true, p.listener) }

// ReleaseAccept undoes HoldAccept.
func (p *Peer) ReleaseAccept() { p.hold(false, p.listener) }

func (p *Peer) hold(held bool, endpoints ...*sim.Endpoint) {
	for _, e := range endpoints {
		e.Hold(held)
	}
	p.job.Settle()
}

// Close closes the connection and refuses new ones, as the end of the peer's process would.
func (p *Peer) Close() {
	p.kill()
	p.job.Settle()
}

func (p *Peer) kill() {
	p.listener.Kill()
	p.dialer.Kill()
}
