//go:build cgo

package ucx

import (
	"net"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/epoll"
)

// lingerTime is how long Close waits for the last bytes to be sent.
const lingerTime = time.Second

// A network implements [transport.Transport] and [transport.Registrar].
type network struct {
	transport.Endpoint
	config Config
	set    *epoll.Set
	routes *routes
	// roundTime is the constant of that name. Tests shorten it.
	roundTime time.Duration
	// start makes the worker, unless there is one.
	start func() error
	// lifetime keeps Close waiting for the calls that use the context without mu. They hold it for reading.
	lifetime sync.RWMutex

	// mu guards the rest, and every conn. Only Open and Register compete for it with the holder of the rank's lock.
	// Nothing blocks while holding it.
	mu     sync.Mutex
	worker *worker // nil before start and after Close
	pool   pool
	// conns holds every conn until UCX has finished with it. byEndpoint holds those that have an endpoint.
	conns      map[token]*conn
	byEndpoint map[endpoint]*conn
	// deferred holds the conns that have deferred work. changed holds those that the next Poll reports.
	deferred, changed fifo.Queue[*conn]
	finished          fifo.Queue[*put]
	sparePuts         fifo.FreeList[put]
	registrations     map[*registration]struct{}
	// armed is set from Arm until the bell rings or Disarm. mayHaveEvents is set if UCX's last progress call did work.
	armed, mayHaveEvents bool
}

// New returns a transport. It starts UCX now, unless config.Automatic is set.
func New(config Config) (transport.Transport, error) {
	set, err := epoll.New(config.Bell)
	if err != nil {
		_ = config.Endpoint.Close()
		return nil, err
	}
	n := &network{
		Endpoint: config.Endpoint, config: config, set: set, routes: newRoutes(), roundTime: roundTime,
		conns: map[token]*conn{}, byEndpoint: map[endpoint]*conn{}, registrations: map[*registration]struct{}{},
	}
	n.start = untilStarted(n.startWorker)
	if !config.Automatic {
		if err := n.start(); err != nil {
			_ = n.Close()
			return nil, err
		}
	}
	return n, nil
}

func (*network) Network() transport.Network { return transport.UCX }

// progress lets UCX make progress, and then does the work that its callbacks have deferred.
func (n *network) progress() {
	n.mayHaveEvents = n.worker.progress()
	if n.mayHaveEvents {
		n.rearm()
	}
	for n.deferred.Len() > 0 {
		n.deferred.Pop().doDeferredWork()
	}
}

// rearm wakes an armed poller, so that it calls Arm again. Call it after any use of the worker, because UCX promises an
// event only to a worker that has not been used since it was armed.
func (n *network) rearm() {
	if n.armed {
		n.armed = false
		n.config.Bell.Ring()
	}
}

func (n *network) Poll(ready func(id int)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.worker == nil {
		return
	}
	n.progress()
	for n.changed.Len() > 0 {
		c := n.changed.Pop()
		c.changed = false
		if c.state == open {
			ready(c.id)
		}
	}
	for range n.finished.Len() {
		done, err := n.finished.Pop().end()
		n.mu.Unlock()
		done(err)
		n.mu.Lock()
	}
}

func (n *network) Arm() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.armed = true
	switch {
	case n.worker == nil:
	case n.mayHaveEvents || n.deferred.Len()+n.changed.Len()+n.finished.Len() > 0:
		n.rearm()
	default:
		if armed := n.worker.arm(); armed {
			n.set.Arm()
		} else {
			n.rearm()
		}
	}
}

func (n *network) Disarm() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.armed = false
	n.set.Disarm()
}

// progressUntil makes progress until done reports true, for callers that cannot rely on Poll. done runs under mu.
func (n *network) progressUntil(done func() bool) {
	const shortest, longest = 20 * time.Microsecond, 20 * time.Millisecond
	for pause := shortest; ; pause = min(pause+pause/4, longest) {
		n.mu.Lock()
		n.progress()
		ended, busy := done(), n.mayHaveEvents
		n.mu.Unlock()
		if ended {
			return
		}
		if !busy {
			time.Sleep(pause)
		}
	}
}

// Close does not call the done functions of unfinished RDMA writes.
func (n *network) Close() error {
	err := n.Endpoint.Close()
	defer n.set.Close()
	n.lifetime.Lock()
	defer n.lifetime.Unlock()
	n.start = func() error { return net.ErrClosed }
	if n.worker == nil {
		return err
	}
	drain := func() {
		deadline := time.Now().Add(lingerTime)
		n.progressUntil(func() bool { return len(n.conns) == 0 || time.Now().After(deadline) })
	}
	drain()
	n.mu.Lock()
	for _, c := range n.conns {
		c.forceClose()
	}
	n.mu.Unlock()
	drain()

	n.mu.Lock()
	defer n.mu.Unlock()
	for n.finished.Len() > 0 {
		_, _ = n.finished.Pop().end()
	}
	for r := range n.registrations {
		n.worker.deregister(r.mapping)
	}
	clear(n.registrations)
	n.worker.deregister(n.pool.mapping)
	n.worker.close()
	n.pool.unmap()
	n.worker = nil
	return err
}
