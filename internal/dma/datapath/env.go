package datapath

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/core/progress"
	"github.com/sluice/sluice/internal/dma/counter"
	"github.com/sluice/sluice/internal/dma/mem"
)

// An Env has the parts of one rank that every path uses.
type Env struct {
	Rank           int
	Core           *ops.Core
	Node           *progress.Node
	Ledger         *ledger.Ledger
	Space          *mem.Space
	Counters       *counter.Table
	DMALog, GPULog *slog.Logger
	// Confirm makes the engine check whether it can now confirm to other ranks that its work for a closed link has
	// ended (see engine/verdict.go). A path calls it whenever it has finished some work for a peer.
	Confirm func()

	// SpaceUsers keeps Space open for the goroutines that use it without the rank's lock.
	SpaceUsers UserCount
	// Background counts the goroutines that make slow calls to the GPU driver.
	Background sync.WaitGroup
	// Closing is set before the GPUs close. A batch must not be submitted after that, because it would complete on a
	// goroutine that nothing waits for, perhaps after its memory has been unmapped.
	Closing bool

	// dividedTraces holds the traces of incoming copies that have pieces to come, the least recently used first.
	dividedTraces []*incomingTrace
}

// Pin pins an end, and checks that its layout lies within its allocation. It needs no lock.
func (e *Env) Pin(ref *mem.Ref, at *End) *fault.Error {
	if err := e.Space.Pin(ref, at.Rank(), int(at.Place.GPU), at.Handle); err != nil {
		return err
	}
	if !at.Layout.Fits(ref.Bytes) {
		ref.Release()
		return fault.New(fault.Handle, "%s lies outside its allocation of %d B on rank %d; the handle is damaged",
			at.Layout.String(), ref.Bytes, at.Rank())
	}
	return nil
}

// CheckAndPin is like Pin, for an end that a peer has sent, whose handle has not been checked.
func (e *Env) CheckAndPin(ref *mem.Ref, at *End) *fault.Error {
	if err := e.Space.Check(at.Rank(), at.Handle); err != nil {
		return err
	}
	return e.Pin(ref, at)
}

// PinBoth pins both ends of a copy, or neither. It needs no lock.
func (e *Env) PinBoth(p *Pins, s *Spec) *fault.Error {
	if s.Pattern == nil {
		if err := e.Pin(&p.From, &s.Src); err != nil {
			return err.In("source")
		}
	}
	if err := e.Pin(&p.To, &s.Dst); err != nil {
		p.From.Release()
		return err.In("destination")
	}
	return nil
}

// CallDriver calls slow on a new goroutine, and passes its result to the callback then, with the lock held.
func (e *Env) CallDriver(slow func() error, then func(error)) {
	e.Background.Go(func() {
		err := slow()
		e.Node.Lock()
		defer e.Node.FlushAndUnlock()
		then(err)
	})
}

// A UserCount counts the goroutines that use something, and can be closed to new ones. It needs no lock.
type UserCount struct {
	// state is the number of users, plus closedBit after Close.
	state atomic.Int64
	// unused is closed when the last user leaves after Close.
	unused      chan struct{}
	closeUnused sync.Once
}

const closedBit = 1 << 62

// Enter reports false after Close. Otherwise it counts the caller, which must call Leave.
func (u *UserCount) Enter() bool {
	state := u.state.Add(1)
	if state >= closedBit {
		u.Leave()
	}
	return state < closedBit
}

// Leave undoes Enter.
func (u *UserCount) Leave() {
	state := u.state.Add(-1)
	if state == closedBit {
		u.closeUnused.Do(func() { close(u.unused) })
	}
}

// Close makes Enter fail from now on. Call it once.
func (u *UserCount) Close() {
	u.unused = make(chan struct{})
	u.state.Add(closedBit + 1)
	u.Leave()
}

// Wait returns once the last user has left. Call it after Close.
func (u *UserCount) Wait() { <-u.unused }
