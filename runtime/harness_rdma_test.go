package runtime

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/internal/job/networks"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// A fakeRDMA adds RDMA writes to the simulated network, and reports itself as UCX. Like a real RDMA network, it checks
// nothing at the destination of a put, and it delivers a dead rank's puts unless the destination has revoked its
// access.
type fakeRDMA struct {
	// gpus has each rank's driver, if it has one.
	gpus []*gputest.Control

	mu         sync.Mutex
	registered map[string]*rdmaMemory
	// registrations counts the registrations so far, and gpuBytes the bytes that were put to or from a GPU.
	registrations, gpuBytes int
	// While held is set, puts wait in inFlight.
	held     bool
	inFlight []rdmaPut
	conns    []*rdmaConn
	// While slowToClose is set, closing a connection does not end its puts, as if the NIC were still reading their sources.
	slowToClose bool
	// writeHook runs once the connections have made writesLeft more writes.
	writesLeft int
	writeHook  func()
	// lockable has the bytes that a rank may have registered at once, if there is a limit.
	lockable map[int]int64
	// A range that overlaps one of unlockable cannot be registered, as if that memory were read-only.
	unlockable [][]byte
	// failures counts the failed registrations. offers counts, by destination, the writes that a rank was asked to
	// accept.
	failures int
	offers   map[int]int
	// corrupts makes every put to a GPU deliver wrong bytes.
	corrupts bool
}

type rdmaPut struct {
	from     *rdmaConn
	dst, src rdmaMemory
	done     func(error)
}

type rdmaTransport struct {
	transport.Transport
	*fakeRDMA
	network  transport.Network
	rank     int
	bell     transport.Bell
	finished []func()
}

type rdmaConn struct {
	transport.Conn
	end  *rdmaTransport
	peer int
	// revoked is set once the peer drops the connection's puts, and revoking once this end drops the peer's.
	revoked, revoking bool
}

type rdmaMemory struct {
	transport.Memory
	end *rdmaTransport
	key string
}

func newFakeRDMA() *fakeRDMA {
	return &fakeRDMA{registered: map[string]*rdmaMemory{}, lockable: map[int]int64{}, offers: map[int]int{}}
}

// join adds a rank to the network. It is for spec.adjust.
func (f *fakeRDMA) join(rank int, env *environment) {
	wrapListeners(env, func(l *networks.Listeners, config networks.Config) {
		l.Data[0] = &rdmaTransport{Transport: l.Data[0], fakeRDMA: f, network: transport.UCX, rank: rank, bell: config.Bell}
	})
}

// withFallback returns a function for spec.adjust, which gives the ranks RDMA on a network of its own, and leaves them the
// job's simulated network to reconnect over. If puts is set, that has RDMA writes too. cut resets a rank's connections
// on the first network.
func (f *fakeRDMA) withFallback(puts bool) (adjust func(int, *environment), cut func(rank int)) {
	network, endpoints := sim.NewNetwork(1<<20), map[int]*sim.Endpoint{}
	return func(rank int, env *environment) {
		wrapListeners(env, func(l *networks.Listeners, config networks.Config) {
			first := network.Listen(config.Bell)
			f.with(func() { endpoints[rank] = first })
			var second transport.Transport = withoutPuts{l.Data[0]}
			if puts {
				second = &rdmaTransport{Transport: l.Data[0], fakeRDMA: f, network: transport.Sim, rank: rank, bell: config.Bell}
			}
			l.Data = []transport.Transport{&rdmaTransport{Transport: first, fakeRDMA: f, network: transport.UCX, rank: rank, bell: config.Bell}, second}
		})
	}, func(rank int) { endpoints[rank].Cut() }
}

// withoutPuts is a simulated network whose connections have no RDMA writes, like those of TCP.
type withoutPuts struct{ transport.Transport }

func (w withoutPuts) Open(s transport.Stream, id int, dialed bool) (transport.Conn, error) {
	c, err := w.Transport.Open(s, id, dialed)
	unlockable, _ := c.(transport.Unlockable)
	return struct {
		transport.Conn
		transport.Unlockable
	}{c, unlockable}, err
}

// with calls use under the lock, and then delivers the puts unless they are held.
func (f *fakeRDMA) with(use func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	use()
	for !f.held && len(f.inFlight) > 0 {
		f.deliverOne()
	}
}

func (f *fakeRDMA) hold(held bool) { f.with(func() { f.held = held }) }

func (f *fakeRDMA) deliverOne() {
	p := f.inFlight[0]
	f.inFlight = f.inFlight[1:]
	if !p.from.revoked {
		f.move(p.dst, p.src)
		p.finish(nil)
	}
}

func (p rdmaPut) finish(err error) {
	p.from.end.finished = append(p.from.end.finished, func() { p.done(err) })
	p.from.end.bell.Ring()
}

func (f *fakeRDMA) move(dst, src rdmaMemory) {
	data := src.Host
	if src.OnGPU() {
		data = f.gpus[src.end.rank].App(0).Read(uint64(src.Device), src.Bytes())
	}
	copy(dst.Host, data)
	if dst.OnGPU() {
		if f.corrupts {
			data = make([]byte, len(data))
		}
		f.gpus[dst.end.rank].App(0).RDMAWrite(uint64(dst.Device), data)
	}
	if dst.OnGPU() || src.OnGPU() {
		f.gpuBytes += len(data)
	}
}

// ranksWithMemory returns the owner of each registration.
func (f *fakeRDMA) ranksWithMemory() (ranks []int) {
	f.with(func() {
		for m := range maps.Values(f.registered) {
			ranks = append(ranks, m.end.rank)
		}
	})
	slices.Sort(ranks)
	return ranks
}

func (e *rdmaTransport) Network() transport.Network { return e.network }

func (e *rdmaTransport) Open(s transport.Stream, id int, dialed bool) (transport.Conn, error) {
	inner, err := e.Transport.Open(s, id, dialed)
	c := &rdmaConn{Conn: inner, end: e, peer: transport.PeerOf(id)}
	e.with(func() { e.conns = append(e.conns, c) })
	return c, err
}

func (e *rdmaTransport) Poll(ready func(int)) {
	e.Transport.Poll(ready)
	var finished []func()
	e.with(func() { finished, e.finished = e.finished, nil })
	for _, done := range finished {
		done()
	}
}

func (e *rdmaTransport) Register(memory transport.Memory) (r transport.Registration, err error) {
	if memory.OnGPU() {
		var current, relaxed bool
		err := memory.InContext(func() {
			_, current = e.gpus[e.rank].CurrentGPU()
			relaxed = e.gpus[e.rank].CaptureIsRelaxed()
		})
		if err != nil || !current || !relaxed {
			return nil, errors.Join(err, errors.New("no context is current, or the capture mode is not relaxed"))
		}
	}
	e.with(func() {
		err = e.lock(memory)
		if err != nil {
			return
		}
		e.registrations++
		m := &rdmaMemory{Memory: memory, end: e, key: strconv.Itoa(e.registrations)}
		r, e.registered[m.key] = m, m
	})
	return r, err
}

// lock returns an error if memory cannot be registered. As with UCX, all causes give the same error.
func (e *rdmaTransport) lock(memory transport.Memory) error {
	locked := memory.Bytes()
	for m := range maps.Values(e.registered) {
		if m.end == e {
			locked += m.Bytes()
		}
	}
	overlaps := func(other []byte) bool {
		a, b := uintptr(unsafe.Pointer(unsafe.SliceData(memory.Host))), uintptr(unsafe.Pointer(&other[0]))
		return a < b+uintptr(len(other)) && b < a+uintptr(len(memory.Host))
	}
	if limit, limited := e.lockable[e.rank]; limited && locked > limit || slices.ContainsFunc(e.unlockable, overlaps) {
		e.failures++
		return transport.ErrNotLocked
	}
	return nil
}

func (e *rdmaTransport) TestWrite(dst, src transport.Memory) (err error) {
	e.with(func() {
		err = e.lock(dst)
		if err == nil {
			e.move(rdmaMemory{Memory: dst, end: e}, rdmaMemory{Memory: src, end: e})
		}
	})
	return err
}

func (m *rdmaMemory) Key() []byte { return []byte(m.key) }
func (m *rdmaMemory) Close()      { m.end.with(func() { delete(m.end.registered, m.key) }) }

func (c *rdmaConn) Put(key []byte, offset int64, _ transport.Registration, src transport.Memory, done func(error)) {
	f := c.end.fakeRDMA
	f.with(func() {
		dst := *f.registered[string(key)]
		dst.Memory = dst.Part(offset, src.Bytes())
		f.inFlight = append(f.inFlight, rdmaPut{from: c, dst: dst, src: rdmaMemory{Memory: src, end: c.end}, done: done})
	})
}

// afterWrites lets the connections make a number of writes in total, and calls hook before the next one.
func (f *fakeRDMA) afterWrites(writes int, hook func()) {
	f.with(func() { f.writesLeft, f.writeHook = writes, hook })
}

func (c *rdmaConn) Write(parts [][]byte) (n int, full bool, err error) {
	c.end.with(func() {
		c.end.writesLeft--
		if c.end.writesLeft == -1 && c.end.writeHook != nil {
			c.end.writeHook()
		}
	})
	return c.Conn.Write(parts)
}

// CanPut counts offers, because it is the first call that a destination makes when it is offered a write.
func (c *rdmaConn) CanPut(bool) error {
	c.end.with(func() { c.end.offers[c.end.rank]++ })
	return nil
}

// Revoke drops the puts of the connections that the peer has made to this rank before the first call.
func (c *rdmaConn) Revoke() {
	c.end.with(func() {
		for _, far := range c.end.conns {
			far.revoked = far.revoked || !c.revoking && far.end.rank == c.peer && far.peer == c.end.rank
		}
		c.revoking = true
	})
}

// Close fails the connection's puts. Their bytes are still delivered.
func (c *rdmaConn) Close() error {
	c.end.with(func() {
		if !c.end.slowToClose {
			c.end.failPuts(func(from *rdmaConn) bool { return from == c })
		}
	})
	return c.Conn.Close()
}

// failPuts reports an error for the chosen puts, and leaves their bytes in the network.
func (f *fakeRDMA) failPuts(chosen func(from *rdmaConn) bool) {
	for i := range f.inFlight {
		if p := &f.inFlight[i]; chosen(p.from) {
			p.finish(errors.New("closed"))
			p.done = func(error) {}
		}
	}
}

// simulateRDMA runs a test on three simulated ranks with RDMA, and checks that no memory stays registered after Close.
func simulateRDMA(t *testing.T, args string, adjust func(int, *environment), test func(t *testing.T, j *job, f *fakeRDMA)) {
	t.Helper()
	f := newFakeRDMA()
	simulate(t, spec{ranks: 3, args: args, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		f.join(rank, env)
		if adjust != nil {
			adjust(rank, env)
		}
	}}, func(t *testing.T, j *job) { test(t, j, f) })
	if left := f.ranksWithMemory(); left != nil {
		t.Errorf("after Close, ranks %v have memory registered", left)
	}
}

func gpuDirectJob(t *testing.T, args string, adjust func(int, *environment)) (*job, *fakeRDMA) {
	t.Helper()
	f := newFakeRDMA()
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, args: args, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		f.join(rank, env)
		if adjust != nil {
			adjust(rank, env)
		}
	}})
	f.with(func() { f.gpus = gpus })
	return j, f
}
