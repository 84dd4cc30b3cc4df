package rdma

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/net/transport"
)

// Registering memory costs more than sending it, so a registration is kept for later copies. It is found by its
// allocation's handle, which unlike an address is never reused, and it ends with that allocation.
const (
	// roundingBytes is the alignment to which a range is widened. Nearby copies then share a registration, but a small
	// copy does not register a huge allocation. If the rounded range cannot be registered, the exact range is tried.
	roundingBytes = 16 << 20
	// maxIdle is how many registrations that no copy uses are kept.
	maxIdle = 64
)

// A registration is a range of an allocation that is registered with the network, or is being registered.
type registration struct {
	memoryRange
	ref    mem.Ref
	memory transport.Memory
	// It has settled once either registered or err is set. Until then, its uses queue in waiting.
	registered transport.Registration
	err        *fault.Error
	waiting    []*use
	// rounded is set if it is wider than the copy that it was made for.
	rounded bool
	// users counts its uses, and the goroutine that registers it.
	users  int
	inIdle fifo.Link[*registration]
	// retired is set once new copies cannot find it. It is deregistered after its last user, which closed signals.
	retired bool
	closed  chan struct{}
}

func (x *registration) settled() bool { return x.registered != nil || x.err != nil }

// A use is a write's or a grant's claim on a registration. If a rounded one fails, the use moves to its exact range.
type use struct {
	*registration
	user interface{ onSettled() }
	// end is the memory that is needed, which the user keeps pinned.
	end             datapath.End
	allocationBytes int64
}

// chooseRange returns the range whose registration should serve an end, or the reason not to try one now.
func (k *Copier) chooseRange(at *datapath.End, allocationBytes int64) (memoryRange, *fault.Error) {
	const low = roundingBytes - 1
	exact := rangeOf(at)
	rounded := exact
	rounded.start, rounded.end = exact.start&^low, min((exact.end+low)&^low, allocationBytes)
	switch {
	case k.registrations[rounded] != nil:
		return rounded, nil
	case k.registrations[exact] != nil:
		return exact, nil
	}
	err := k.refusals.current(exact, exact.allocation(), exact.wholeMemory())
	if k.refusals.current(rounded) != nil {
		return exact, err
	}
	return rounded, err
}

// acquire gives u a registration. Unless that has settled already, u.user.onSettled is called when it settles.
func (k *Copier) acquire(u *use) {
	chosen, refusal := k.chooseRange(&u.end, u.allocationBytes)
	x := k.registrations[chosen]
	if x == nil {
		x = k.newRegistration(chosen, &u.end, refusal)
	}
	u.registration = x
	x.users++
	if x.inIdle.Listed() {
		k.idle.Remove(&x.inIdle)
		k.idleCount--
	}
	if !x.settled() {
		x.waiting = append(x.waiting, u)
	}
}

// newRegistration starts to register a range on another goroutine. Given a refusal, it returns one that has failed.
func (k *Copier) newRegistration(r memoryRange, at *datapath.End, refusal *fault.Error) *registration {
	x := &registration{memoryRange: r, err: refusal, rounded: r != rangeOf(at), closed: make(chan struct{})}
	if x.err == nil {
		x.err = k.env.Pin(&x.ref, at)
	}
	if x.err != nil {
		x.retired = true
		return x
	}
	whole := transport.Memory{Host: x.ref.Host}
	awaitSelfTest := func() *fault.Error { return nil }
	if d := x.ref.Device(); d != nil {
		whole = deviceMemory(d, x.ref.Pointer(), x.ref.Bytes)
		awaitSelfTest = k.selfTestOf(d)
	}
	x.memory = whole.Part(r.start, r.end-r.start)
	x.users = 1
	k.registrations[r] = x
	k.registering.Go(func() {
		var registered transport.Registration
		err := awaitSelfTest()
		if err == nil {
			registered, err = k.register(x)
		}
		k.env.Node.Lock()
		defer k.env.Node.FlushAndUnlock()
		x.registered, x.err = registered, err
		k.settle(x)
	})
	return x
}

// register may take long. Call it without the lock.
func (k *Copier) register(x *registration) (transport.Registration, *fault.Error) {
	registered, err := k.network.Registrar.Register(x.memory)
	// Idle registrations may be what has used up the lockable memory.
	if errors.Is(err, transport.ErrNotLocked) && !x.rounded {
		closed := k.retireAndWait(func(other *registration) bool { return other.place == x.place && other.inIdle.Listed() })
		if closed > 0 {
			registered, err = k.network.Registrar.Register(x.memory)
		}
	}
	if err != nil {
		return nil, k.env.Refusal(err)
	}
	return registered, nil
}

// settle records the result of a registration, and passes it to the uses that wait.
func (k *Copier) settle(x *registration) {
	r := x.memoryRange
	temporary := x.err != nil && x.err.Code == fault.Unshared
	switch {
	case x.err == nil:
		k.refusals.succeeded(r, r.allocation(), r.wholeMemory())
	case temporary && x.rounded:
		k.refusals.failed(x.err, r)
	case temporary:
		k.refusals.failed(x.err, r, r.allocation(), r.wholeMemory())
	}
	if x.err != nil {
		k.retire(x)
	}
	for len(x.waiting) > 0 {
		u := x.waiting[0]
		x.waiting = x.waiting[1:]
		// The cause may lie outside the copy's own range, so try that range next.
		if temporary && rangeOf(&u.end) != r {
			x.users--
			k.acquire(u)
		}
		if u.settled() {
			u.user.onSettled()
		}
	}
	k.dropUser(x)
}

// release undoes acquire.
func (k *Copier) release(u *use) {
	u.waiting = slices.DeleteFunc(u.waiting, func(other *use) bool { return other == u })
	k.dropUser(u.registration)
	u.registration = nil
}

func (k *Copier) dropUser(x *registration) {
	x.users--
	switch {
	case x.users > 0:
	case x.retired:
		k.deregister(x)
	default:
		k.idle.Push(&x.inIdle, x)
		k.idleCount++
		if k.idleCount > maxIdle {
			k.retire(k.idle.First())
		}
	}
}

// retire hides a registration from new copies, and deregisters it if it is idle.
func (k *Copier) retire(x *registration) {
	if x.retired {
		return
	}
	x.retired = true
	delete(k.registrations, x.memoryRange)
	if x.inIdle.Listed() {
		k.idle.Remove(&x.inIdle)
		k.idleCount--
		k.deregister(x)
	}
}

func (k *Copier) deregister(x *registration) {
	k.registering.Go(func() {
		defer close(x.closed)
		if x.registered != nil {
			x.registered.Close()
		}
		x.ref.Release()
	})
}

// retireIf retires the chosen registrations, and returns those that were idle.
func (k *Copier) retireIf(chosen func(*registration) bool) (idle []*registration) {
	for _, x := range k.registrations {
		if !chosen(x) {
			continue
		}
		k.retire(x)
		if x.users == 0 {
			idle = append(idle, x)
		}
	}
	return idle
}

// retireAndWait takes the lock, calls retireIf, waits until the idle ones are deregistered, and returns their number.
func (k *Copier) retireAndWait(chosen func(*registration) bool) int {
	k.env.Node.Lock()
	idle := k.retireIf(chosen)
	k.env.Node.FlushAndUnlock()
	for _, x := range idle {
		<-x.closed
	}
	return len(idle)
}

// Retire ends the registrations of an allocation that has ended, each as soon as no copy uses it.
func (k *Copier) Retire(h region.Handle) {
	k.retireIf(func(x *registration) bool { return x.handle == h })
}

// Deregister is like Retire, for a caller without the lock. It waits until h's idle registrations have ended.
func (k *Copier) Deregister(h region.Handle) {
	if k.network.Registrar != nil {
		k.retireAndWait(func(x *registration) bool { return x.handle == h })
	}
}
