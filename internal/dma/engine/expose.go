package engine

import (
	"errors"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/transport"
)

// Registering memory costs more than sending it, so a registration is kept for later
// copies. It is found by its allocation's handle, which unlike an address is never used
// again, and ends with that allocation.
const (
	// exposureGrain is what the ends of a range are rounded to, so that nearby copies
	// share a registration and a small one does not pin a huge allocation. If that range
	// cannot be registered, the copy's own is tried.
	exposureGrain = 16 << 20
	// idleExposures is how many that no copy uses are kept.
	idleExposures = 64
)

// An exposure is a range of an allocation that is registered with the network.
type exposure struct {
	memoryRange
	ref    mem.Ref
	memory transport.Memory
	// Once it has settled, either registration or err is set. waiting is told of that.
	registration transport.Registration
	err          *fault.Error
	waiting      []*exposureUse
	// rounded is set if it is wider than the copy that it was made for.
	rounded bool
	// users counts the copies, and the goroutine that registers it.
	users int
	idle  fifo.Link[*exposure]
	// doomed is set once no more copies can find it, and closed is closed after its end.
	doomed bool
	closed chan struct{}
}

type exposer interface{ exposed() }

// An exposureUse is a copy's hold on an exposure. Until it has settled, it may change to another.
type exposureUse struct {
	*exposure
	user            exposer
	at              end
	allocationBytes int64
}

// exposures is guarded by the node's lock, but for calls.
type exposures struct {
	known     map[memoryRange]*exposure
	idle      fifo.List[*exposure] // Oldest first.
	idleCount int
	// trials holds the verdict on each GPU, which the first to ask waits for.
	trials map[*device.Device]func() *fault.Error
	// calls counts the goroutines that register and deregister.
	calls sync.WaitGroup
}

func (x *exposure) settled() bool { return x.registration != nil || x.err != nil }

// chooseRange returns the range whose exposure is to serve an end, or why none is to be tried now.
func (e *Engine) chooseRange(at *end, allocationBytes int64) (memoryRange, *fault.Error) {
	const low = exposureGrain - 1
	known, refused, exact := e.writing.exposures.known, e.writing.refusals, rangeOf(at)
	rounded := exact
	rounded.start, rounded.end = exact.start&^low, min((exact.end+low)&^low, allocationBytes)
	switch {
	case known[rounded] != nil:
		return rounded, nil
	case known[exact] != nil:
		return exact, nil
	}
	err := refused.standing(exact, exact.allocation(), exact.wholeMemory())
	if refused.standing(rounded) != nil {
		return exact, err
	}
	return rounded, err
}

// expose gives u an exposure of an end that is pinned. Unless that has settled, it will
// tell user when it has.
func (e *Engine) expose(u *exposureUse, at *end, allocationBytes int64, user exposer) {
	s := &e.writing.exposures
	chosen, refusal := e.chooseRange(at, allocationBytes)
	x := s.known[chosen]
	if x == nil {
		x = e.newExposure(chosen, at, refusal)
	}
	*u = exposureUse{exposure: x, user: user, at: *at, allocationBytes: allocationBytes}
	if x.users++; x.idle.Listed() {
		s.idle.Remove(&x.idle)
		s.idleCount--
	}
	if !x.settled() {
		x.waiting = append(x.waiting, u)
	}
}

func (e *Engine) newExposure(r memoryRange, at *end, refusal *fault.Error) *exposure {
	x := &exposure{memoryRange: r, err: refusal, rounded: r != rangeOf(at), closed: make(chan struct{})}
	if x.err == nil {
		x.err = e.pin(&x.ref, at)
	}
	if x.err != nil {
		x.doomed = true
		return x
	}
	whole, trial := transport.Memory{Host: x.ref.Host}, func() *fault.Error { return nil }
	if device := x.ref.Device(); device != nil {
		whole, trial = deviceMemory(device, x.ref.Pointer(), x.ref.Bytes), e.trialOf(device)
	}
	x.memory, x.users, e.writing.exposures.known[r] = whole.Part(r.start, r.end-r.start), 1, x
	e.writing.exposures.calls.Go(func() {
		var registration transport.Registration
		err := trial()
		if err == nil {
			registration, err = e.register(x)
		}
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		x.registration, x.err = registration, err
		e.settleExposure(x)
	})
	return x
}

// register may take long. Call it without the lock.
func (e *Engine) register(x *exposure) (transport.Registration, *fault.Error) {
	registration, err := e.writing.Registrar.Register(x.memory)
	// What is short may be held by registrations that we only keep for later.
	if errors.Is(err, transport.ErrNotLocked) && !x.rounded {
		closed := e.closeExposures(func(other *exposure) bool { return other.place == x.place && other.idle.Listed() })
		if closed > 0 {
			registration, err = e.writing.Registrar.Register(x.memory)
		}
	}
	if err != nil {
		return nil, e.unshared(err)
	}
	return registration, nil
}

// settleExposure tells the users of an exposure how its registration has ended.
func (e *Engine) settleExposure(x *exposure) {
	r, refusals := x.memoryRange, e.writing.refusals
	mayPass := x.err != nil && x.err.Code == fault.Unshared
	switch {
	case x.err == nil:
		refusals.succeeded(r, r.allocation(), r.wholeMemory())
	case mayPass && x.rounded:
		refusals.failed(x.err, r)
	case mayPass:
		refusals.failed(x.err, r, r.allocation(), r.wholeMemory())
	}
	if x.err != nil {
		e.doom(x)
	}
	for len(x.waiting) > 0 {
		u := x.waiting[0]
		x.waiting = x.waiting[1:]
		// The cause may lie outside the copy's own range, which is chosen now.
		if mayPass && rangeOf(&u.at) != r {
			x.users--
			e.expose(u, &u.at, u.allocationBytes, u.user)
		}
		if u.settled() {
			u.user.exposed()
		}
	}
	e.releaseExposure(x)
}

func (e *Engine) unexpose(u *exposureUse) {
	u.waiting = slices.DeleteFunc(u.waiting, func(other *exposureUse) bool { return other == u })
	e.releaseExposure(u.exposure)
	*u = exposureUse{}
}

func (e *Engine) releaseExposure(x *exposure) {
	s := &e.writing.exposures
	switch x.users--; {
	case x.users > 0:
	case x.doomed:
		e.closeExposure(x)
	default:
		s.idle.Push(&x.idle, x)
		if s.idleCount++; s.idleCount > idleExposures {
			e.doom(s.idle.First())
		}
	}
}

func (e *Engine) doom(x *exposure) {
	s := &e.writing.exposures
	if x.doomed {
		return
	}
	x.doomed = true
	if delete(s.known, x.memoryRange); x.idle.Listed() {
		s.idle.Remove(&x.idle)
		s.idleCount--
		e.closeExposure(x)
	}
}

func (e *Engine) closeExposure(x *exposure) {
	e.writing.exposures.calls.Go(func() {
		defer close(x.closed)
		if x.registration != nil {
			x.registration.Close()
		}
		x.ref.Release()
	})
}

// doomIf dooms some exposures, and returns those that close at once.
func (e *Engine) doomIf(chosen func(*exposure) bool) (closing []*exposure) {
	for _, x := range e.writing.exposures.known {
		if !chosen(x) {
			continue
		}
		e.doom(x)
		if x.users == 0 {
			closing = append(closing, x)
		}
	}
	return closing
}

// doomAll dooms the exposures of an allocation that has ended.
func (e *Engine) doomAll(h region.Handle) {
	e.doomIf(func(x *exposure) bool { return x.handle == h })
}

// closeExposures dooms some exposures, waits for the end of those that no copy uses, and
// counts those. Call it without the lock.
func (e *Engine) closeExposures(chosen func(*exposure) bool) int {
	e.node.Lock()
	closing := e.doomIf(chosen)
	e.node.FlushAndUnlock()
	for _, x := range closing {
		<-x.closed
	}
	return len(closing)
}

// forget returns once only unfinished copies keep a freed allocation registered. Call it
// without the lock.
func (e *Engine) forget(h region.Handle) {
	if e.writing.Registrar != nil {
		e.closeExposures(func(x *exposure) bool { return x.handle == h })
	}
}
