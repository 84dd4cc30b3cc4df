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
	"github.com/sluice/sluice/internal/testing/gputest"
)

// A fabric adds remote writes to a simulated job, and passes for UCX. Like an RDMA network
// it checks nothing where a put lands, and delivers a dead rank's puts unless it is revoked.
type fabric struct {
	// gpus has each rank's driver, if it has one.
	gpus []*gputest.Control

	mu         sync.Mutex
	registered map[string]*fabricMemory
	// registrations counts all that there have been, and gpuBytes what has been put with a GPU.
	registrations, gpuBytes int
	// While held is set, puts wait in travelling.
	held       bool
	travelling []fabricPut
	revoked    map[[2]int]bool // By source and destination.
	// lockable has the bytes that a rank may have registered at once, if there is a limit.
	lockable map[int]int64
	// No range can be registered that overlaps one of unlockable, as if that were read-only.
	unlockable [][]byte
	// failures counts the registrations that have failed, and offers, by destination, the
	// writes that a rank has been asked to grant.
	failures int
	offers   map[int]int
	// spoils damages what a GPU gets.
	spoils bool
}

type fabricPut struct {
	from     *fabricConn
	dst, src fabricMemory
	done     func(error)
}

type fabricEnd struct {
	transport.Transport
	*fabric
	rank     int
	bell     transport.Bell
	finished []func()
}

type fabricConn struct {
	transport.Conn
	end  *fabricEnd
	peer int
}

type fabricMemory struct {
	transport.Memory
	end *fabricEnd
	key string
}

func newFabric() *fabric {
	return &fabric{registered: map[string]*fabricMemory{}, revoked: map[[2]int]bool{}, lockable: map[int]int64{}, offers: map[int]int{}}
}

// join is for spec.adjust.
func (f *fabric) join(rank int, env *environment) {
	listen := env.listen
	env.listen = func(config networks.Config) (networks.Listeners, error) {
		l, err := listen(config)
		l.Data = []transport.Transport{&fabricEnd{Transport: l.Data[0], fabric: f, rank: rank, bell: config.Bell}}
		return l, err
	}
}

// with changes or reads the fabric, and then delivers whatever is not held.
func (f *fabric) with(use func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for use(); !f.held && len(f.travelling) > 0; {
		f.deliverOne()
	}
}

func (f *fabric) hold(held bool) { f.with(func() { f.held = held }) }

func (f *fabric) deliverOne() {
	p := f.travelling[0]
	if f.travelling = f.travelling[1:]; !f.revoked[[2]int{p.from.end.rank, p.from.peer}] {
		f.move(p.dst, p.src)
		p.finish(nil)
	}
}

func (p fabricPut) finish(err error) {
	p.from.end.finished = append(p.from.end.finished, func() { p.done(err) })
	p.from.end.bell.Ring()
}

func (f *fabric) move(dst, src fabricMemory) {
	data := src.Host
	if src.OnGPU() {
		data = f.gpus[src.end.rank].App(0).Read(uint64(src.Device), src.Bytes())
	}
	if copy(dst.Host, data); dst.OnGPU() {
		if f.spoils {
			data = make([]byte, len(data))
		}
		f.gpus[dst.end.rank].App(0).RDMAWrite(uint64(dst.Device), data)
	}
	if dst.OnGPU() || src.OnGPU() {
		f.gpuBytes += len(data)
	}
}

// ranksWithMemory returns the owner of each registration.
func (f *fabric) ranksWithMemory() (ranks []int) {
	f.with(func() {
		for m := range maps.Values(f.registered) {
			ranks = append(ranks, m.end.rank)
		}
	})
	slices.Sort(ranks)
	return ranks
}

func (*fabricEnd) Network() transport.Network { return transport.UCX }

func (e *fabricEnd) Open(s transport.Stream, peer int, dialed bool) (transport.Conn, error) {
	c, err := e.Transport.Open(s, peer, dialed)
	return &fabricConn{Conn: c, end: e, peer: peer}, err
}

func (e *fabricEnd) Poll(ready func(int)) {
	e.Transport.Poll(ready)
	var finished []func()
	e.with(func() { finished, e.finished = e.finished, nil })
	for _, done := range finished {
		done()
	}
}

func (e *fabricEnd) Register(memory transport.Memory) (r transport.Registration, err error) {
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
		m := &fabricMemory{Memory: memory, end: e, key: strconv.Itoa(e.registrations)}
		r, e.registered[m.key] = m, m
	})
	return r, err
}

// lock says why memory cannot be registered. As with UCX, all causes give one error.
func (e *fabricEnd) lock(memory transport.Memory) error {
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

func (e *fabricEnd) Try(dst, src transport.Memory) (err error) {
	e.with(func() {
		err = e.lock(dst)
		if err == nil {
			e.move(fabricMemory{Memory: dst, end: e}, fabricMemory{Memory: src, end: e})
		}
	})
	return err
}

func (m *fabricMemory) Key() []byte { return []byte(m.key) }
func (m *fabricMemory) Close()      { m.end.with(func() { delete(m.end.registered, m.key) }) }

func (c *fabricConn) Put(key []byte, offset int64, _ transport.Registration, src transport.Memory, done func(error)) {
	f := c.end.fabric
	f.with(func() {
		dst := *f.registered[string(key)]
		dst.Memory = dst.Part(offset, src.Bytes())
		f.travelling = append(f.travelling, fabricPut{from: c, dst: dst, src: fabricMemory{Memory: src, end: c.end}, done: done})
	})
}

// CanPut is what a destination asks first about a write.
func (c *fabricConn) CanPut(bool) error {
	c.end.with(func() { c.end.offers[c.end.rank]++ })
	return nil
}

func (c *fabricConn) Revoke() {
	c.end.with(func() { c.end.revoked[[2]int{c.peer, c.end.rank}] = true })
}

// Close fails the puts, whose bytes travel on.
func (c *fabricConn) Close() error {
	c.end.with(func() {
		for i := range c.end.travelling {
			if p := &c.end.travelling[i]; p.from == c {
				p.finish(errors.New("closed"))
				p.done = func(error) {}
			}
		}
	})
	return c.Conn.Close()
}

// overFabric is simulate for three ranks. No memory may stay registered.
func overFabric(t *testing.T, args string, adjust func(int, *environment), test func(t *testing.T, j *job, f *fabric)) {
	t.Helper()
	f := newFabric()
	simulate(t, spec{ranks: 3, args: args, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		if f.join(rank, env); adjust != nil {
			adjust(rank, env)
		}
	}}, func(t *testing.T, j *job) { test(t, j, f) })
	if left := f.ranksWithMemory(); left != nil {
		t.Errorf("after Close, ranks %v have memory registered", left)
	}
}

func gpuFabricJob(t *testing.T, args string, adjust func(int, *environment)) (*job, *fabric) {
	t.Helper()
	f := newFabric()
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, args: args, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		if f.join(rank, env); adjust != nil {
			adjust(rank, env)
		}
	}})
	f.with(func() { f.gpus = gpus })
	return j, f
}
