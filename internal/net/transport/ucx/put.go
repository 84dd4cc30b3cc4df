//go:build cgo

package ucx

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// A registration implements [transport.Registration].
type registration struct {
	network *network
	memory  transport.Memory
	mapping mapping
	// key is the memory's address and size, and then UCX's key.
	key []byte
}

func (n *network) Register(memory transport.Memory) (transport.Registration, error) {
	n.lifetime.RLock()
	defer n.lifetime.RUnlock()
	if err := n.start(); err != nil {
		return nil, err
	}
	var (
		m               mapping
		key             []byte
		err, contextErr error
	)
	register := func() { m, key, err = n.worker.register(memory) }
	switch {
	case !memory.OnGPU():
		register()
	case n.worker.NoGPUDirect != nil:
		return nil, n.worker.NoGPUDirect
	default:
		contextErr = memory.InContext(register)
	}
	if m == 0 {
		return nil, cmp.Or(err, contextErr)
	}
	if err := n.worker.checkNICs(key); err != nil {
		n.worker.deregister(m)
		return nil, err
	}
	r := &registration{network: n, memory: memory, mapping: m}
	r.key = append(wire.Body{}.Uint64(uint64(addressOf(memory))).Int64(memory.Bytes()), key...)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.registrations[r] = struct{}{}
	return r, nil
}

func (r *registration) Key() []byte { return r.key }

func (r *registration) Close() {
	n := r.network
	n.lifetime.RLock()
	defer n.lifetime.RUnlock()
	n.mu.Lock()
	_, registered := n.registrations[r]
	delete(n.registrations, r)
	n.mu.Unlock()
	if registered {
		n.worker.deregister(r.mapping)
	}
}

// checkPuts returns an error if UCX would emulate RDMA writes over the devices. It would then acknowledge each with a
// message, and it aborts the process if that send fails, as it may over TCP once the peer has died.
func checkPuts(devices []string) error {
	if hasRDMA(devices) {
		return nil
	}
	return fmt.Errorf("none of %s has RDMA writes in hardware", strings.Join(devices, ", "))
}

func (c *conn) CanPut(onGPU bool) error {
	if onGPU {
		return c.context.checkGPUDirect(c.devices)
	}
	return checkPuts(c.devices)
}

// A put is one RDMA write. It takes two requests: the write, and a flush that completes when the bytes are visible.
type put struct {
	conn     *conn
	key      remoteKey
	requests int
	err      error
	done     func(error)
}

func (c *conn) Put(key []byte, offset int64, from transport.Registration, src transport.Memory, done func(error)) {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.sparePuts.Get()
	*p = put{conn: c, done: done}
	r := wire.NewReader(key)
	address, bytes := r.Uint64(), r.Int64()
	switch {
	case c.err != nil || c.state == closed || c.in.ended:
		p.err = cmp.Or(c.err, io.ErrClosedPipe)
	case r.Len() == 0 || offset < 0 || offset > bytes-src.Bytes():
		p.err = transport.ErrNotRegistered
	default:
		p.key, p.err = n.worker.unpackKey(c.endpoint, r.Bytes(r.Len()))
	}
	n.rearm()
	if p.err != nil {
		n.finished.Push(p)
		return
	}
	p.requests = 2
	c.requests += p.requests
	c.puts++
	n.worker.put(c.endpoint, address+uint64(offset), p.key, src, from.(*registration).mapping, p)
	n.worker.flush(c.endpoint, p)
}

// completed implements operation.
func (p *put) completed(err error) {
	c := p.conn
	c.completed(err)
	p.requests--
	if p.requests == 0 {
		c.puts--
		c.network.finished.Push(p)
	}
}

// end frees a finished put, and returns its callback and its result.
func (p *put) end() (done func(error), err error) {
	n := p.conn.network
	if p.key != 0 {
		n.worker.destroyKey(p.key)
	}
	// UCX may end a flush with success once its endpoint is broken, though the put was dropped.
	done, err = p.done, cmp.Or(p.err, p.conn.err)
	*p = put{}
	n.sparePuts.Put(p)
	return done, err
}

func (c *conn) Revoke() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.endpoint != 0 {
		c.forceClose()
	}
}
