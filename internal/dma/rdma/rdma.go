// Package rdma copies long contiguous runs between two ranks by RDMA writes. A copy has these stages:
//
//  1. The source sends a Reserve in place of the bytes (write.go), and registers its memory (registration.go). The
//     destination acknowledges that item at once, because the acknowledgements of all later items wait for it.
//  2. The destination checks and registers its own memory, and answers with a Grant that has the remote key
//     (grant.go). If either rank cannot register, the copy takes another path, and so do later copies for a while
//     (refusal.go).
//  3. The source sends the bytes in puts (RDMA writes), and sends a Written for each put that has become visible
//     (queue.go).
//  4. The source marks its last Written, and never uses the key after it. To abort, it sends that one early.
//  5. The destination releases its memory, counts the copy's signal, and answers with an Outcome.
//
// The frames survive a reconnection, but the puts do not. A copy that loses one, or finds no connection for the next,
// aborts without its signal, and then starts again on another path.
//
// A GPU must pass a self-test before any of its memory is registered (selftest.go).
package rdma

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

const (
	// MinBytes is the smallest copy that is worth RDMA writes, which cost two more round trips than a stream.
	MinBytes = 256 << 10
	// MinRunBytes is the shortest run that is worth them, since each put costs a flush.
	MinRunBytes = 64 << 10
)

// Network describes the transport that has RDMA writes. It is zero if there is none.
type Network struct {
	Registrar transport.Registrar
	// Reaches reports whether the link to a rank is likely to use that transport.
	Reaches func(rank int) bool
	// BindCUDA allows GPU memory to be registered.
	BindCUDA bool
}

// A Copier does the RDMA copies of one rank, as the source and as the destination.
type Copier struct {
	env     *datapath.Env
	host    *hostcopy.Copier
	network Network

	// impossible holds the pairs of memories that can never have RDMA writes, and refusals the ranges that cannot now.
	impossible map[datapath.MemoryPair]bool
	refusals   refusals
	logged     map[notice]bool

	writes      fifo.List[*write]
	queues      map[int]*writeQueue // by the destination's rank
	spareWrites fifo.FreeList[write]
	sparePuts   fifo.FreeList[put]
	grants      map[grantKey]*grant
	spareGrants fifo.FreeList[grant]
	// granting counts the grants of each rank, until their last Outcome. promptGrants counts those of all ranks that do
	// not delay an acknowledgement.
	granting     map[int]int
	promptGrants int

	// registrations holds those that new copies may use. idle lists the ones that no copy uses, oldest first.
	registrations map[memoryRange]*registration
	idle          fifo.List[*registration]
	idleCount     int
	// selfTests holds, for each GPU, a function that waits for the result of the GPU's self-test.
	selfTests map[*device.Device]func() *fault.Error
	// registering counts the goroutines that register and deregister. It needs no lock.
	registering sync.WaitGroup
}

// New returns a Copier. Call it before Node.Start.
func New(env *datapath.Env, host *hostcopy.Copier, network Network) *Copier {
	k := &Copier{
		env: env, host: host, network: network,
		impossible: map[datapath.MemoryPair]bool{}, refusals: newRefusals(), logged: map[notice]bool{},
		queues: map[int]*writeQueue{}, grants: map[grantKey]*grant{}, granting: map[int]int{},
		registrations: map[memoryRange]*registration{}, selfTests: map[*device.Device]func() *fault.Error{},
	}
	env.Node.Handle(wire.Grant, k.onGrant)
	env.Node.Handle(wire.Written, k.onWritten)
	env.Node.Handle(wire.Outcome, k.onOutcome)
	return k
}

// Close ends every write, grant and registration, and reports whether the memory was deregistered within the timeout.
// Call it without the lock, once the network has closed and no put can complete any more.
func (k *Copier) Close(timeout time.Duration) bool {
	if k.network.Registrar == nil {
		return true
	}
	k.env.Node.Lock()
	k.abandonWrites()
	for _, w := range k.writes.Values() {
		if w.itemFinished {
			w.finish()
		}
	}
	for _, g := range k.grants {
		g.revoke()
	}
	k.retireIf(func(*registration) bool { return true })
	k.env.Node.FlushAndUnlock()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		k.registering.Wait()
	}()
	select {
	case <-closed:
		return true
	case <-time.After(timeout):
		return false
	}
}
