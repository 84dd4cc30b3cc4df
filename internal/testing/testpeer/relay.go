package testpeer

import (
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/net/wire"
)

// A Relay carries the frames of one real rank to another, in order, and can hold them. It reads
// without limit, so the sender's link never fills. It carries no RDMA writes.
type Relay struct {
	// from and to are the test's ends of the connections to the sender and the receiver.
	from, to *Peer

	mu sync.Mutex
	// holdAt has the kinds that start a hold. held is the frame that did, and all after it.
	holdAt          []wire.Kind
	held, delivered []Frame
	// ended is set once the sender's connection has closed.
	ended bool
}

func newRelay(from, to *Peer) *Relay {
	from.relay = &Relay{from: from, to: to}
	return from.relay
}

// Relay returns the relay from one real rank to another.
func (j *Job) Relay(from, to int) *Relay {
	j.t.Helper()
	r := j.relays[[2]int{from, to}]
	if r == nil {
		j.t.Fatalf("ranks %d and %d are not both in Config.Real", from, to)
	}
	return r
}

// take takes the sender's next frame, or the end of its connection.
func (r *Relay) take(f Frame, ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = ended
	if !ended {
		r.held = append(r.held, f)
	}
	r.deliver()
}

// deliver needs r.mu.
func (r *Relay) deliver() {
	r.to.mu.Lock()
	defer r.to.mu.Unlock()
	for len(r.held) > 0 && !slices.Contains(r.holdAt, r.held[0].Kind) {
		_, _ = r.to.stream.Write(r.held[0].Bytes()) // The relay in the other direction passes on a close.
		r.delivered, r.held = append(r.delivered, r.held[0]), r.held[1:]
	}
	if r.ended && len(r.held) == 0 {
		r.to.kill()
	}
}

// Hold holds the next frame of any of the given kinds, and with it every later frame. If frames are
// held already, it first delivers those before the next such frame.
func (r *Relay) Hold(kinds ...wire.Kind) {
	r.from.job.Settle()
	r.mu.Lock()
	r.holdAt = kinds
	r.deliver()
	r.mu.Unlock()
	r.from.job.Settle()
}

// Release delivers the held frames, and holds no more.
func (r *Relay) Release() { r.Hold() }

// Held returns the frames that are being held, other than credit.
func (r *Relay) Held() []Frame {
	r.from.job.Settle()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.held), func(f Frame) bool { return f.Kind == wire.Credit })
}

// Delivered returns how many frames of a kind have passed.
func (r *Relay) Delivered(kind wire.Kind) (n int) {
	r.from.job.Settle()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.delivered {
		if f.Kind == kind {
			n++
		}
	}
	return n
}

// Cut closes the connection between the two ranks, in both directions. Held frames are lost.
func (r *Relay) Cut() {
	r.to.kill()
	r.from.Close()
}
