package sim

import (
	"errors"
	"io"
	"strconv"

	"github.com/sluice/sluice/internal/net/transport"
)

var errNoGPU = errors.New("the simulated network cannot address a GPU")

type put struct {
	over   *stream
	key    string
	offset int64
	src    []byte
	done   func(error)
	err    error
}

type registration struct {
	owner *Endpoint
	key   string
}

// Register implements transport.Registrar.
func (e *Endpoint) Register(memory transport.Memory) (transport.Registration, error) {
	if memory.OnGPU() {
		return nil, errNoGPU
	}
	defer e.lock()()
	e.keys++
	r := registration{owner: e, key: strconv.Itoa(e.keys)}
	e.registered[r.key] = memory.Host
	return r, nil
}

// TestWrite implements transport.Registrar.
func (*Endpoint) TestWrite(dst, src transport.Memory) error {
	if dst.OnGPU() || src.OnGPU() {
		return errNoGPU
	}
	copy(dst.Host, src.Host)
	return nil
}

func (r registration) Key() []byte { return []byte(r.key) }

func (r registration) Close() {
	defer r.owner.lock()()
	delete(r.owner.registered, r.key)
}

// Put implements transport.Putter.
func (c *conn) Put(key []byte, offset int64, _ transport.Registration, src transport.Memory, done func(error)) {
	defer c.owner.lock()()
	c.owner.puts = append(c.owner.puts, put{over: c.stream, key: string(key), offset: offset, src: src.Host, done: done})
	c.owner.ring()
}

// CanPut implements transport.Putter.
func (*conn) CanPut(onGPU bool) error {
	if onGPU {
		return errNoGPU
	}
	return nil
}

// Revoke implements transport.Putter.
func (c *conn) Revoke() { _ = c.Close() }

// finishPuts copies the bytes of every pending RDMA write. Poll calls it, which is as late as a Putter allows.
func (e *Endpoint) finishPuts() []put {
	puts := e.puts
	e.puts = nil
	for i := range puts {
		p := &puts[i]
		if p.over.closed || p.over.far.closed {
			p.err = io.ErrClosedPipe
			continue
		}
		memory, ok := p.over.far.owner.registered[p.key]
		if !ok || p.offset < 0 || p.offset > int64(len(memory)-len(p.src)) {
			p.err = transport.ErrNotRegistered
			continue
		}
		copy(memory[p.offset:], p.src)
	}
	return puts
}
