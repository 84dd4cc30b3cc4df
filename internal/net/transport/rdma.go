package transport

import "errors"

// ErrNotRegistered means that an RDMA write is outside the memory of its key.
var ErrNotRegistered = errors.New("an RDMA write is outside the peer's registered memory")

// ErrNotLocked means that a memory registration failed for a reason that may be temporary, such as ulimit -l.
var ErrNotLocked = errors.New("the memory cannot be locked")

// Memory is a range of host memory or of GPU memory. A transport never reads a GPU's address, but passes it to the NIC.
type Memory struct {
	Host []byte
	// Device is an address in a GPU's memory, or 0.
	Device      uintptr
	DeviceBytes int64
	// InContext is set for GPU memory. It calls f with that GPU's CUDA context current.
	InContext func(f func()) error
}

// OnGPU reports whether the memory is a GPU's.
func (m Memory) OnGPU() bool { return m.Device != 0 }

// Bytes returns the size of the memory.
func (m Memory) Bytes() int64 { return int64(len(m.Host)) + m.DeviceBytes }

// Part returns the range of the given length that starts at offset.
func (m Memory) Part(offset, bytes int64) Memory {
	if m.OnGPU() {
		m.Device, m.DeviceBytes = m.Device+uintptr(offset), bytes
	} else {
		m.Host = m.Host[offset:][:bytes]
	}
	return m
}

// A Registrar is a Transport that can register memory for RDMA writes. Its Conns are Putters.
type Registrar interface {
	// Register is safe for concurrent use, and may take long.
	Register(memory Memory) (Registration, error)
	// TestWrite tests an RDMA write from src to dst, both in this process. It is safe for concurrent use, and may take long.
	TestWrite(dst, src Memory) error
}

// A Registration is memory that can be the source or the destination of RDMA writes.
type Registration interface {
	// Key is what a peer needs to write the memory.
	Key() []byte
	// Close is safe for concurrent use, and may take long. Closing the Transport closes its registrations too.
	Close()
}

// A Putter is a Conn that can do RDMA writes, which UCX calls puts, to a peer's registered memory.
//
// The destination cannot check an RDMA write. So once a peer has a key, the memory is safe to reuse only after that
// peer has died or has confirmed that its writes have ended. Unless they all succeeded, that also takes a Revoke.
type Putter interface {
	// Put starts to write src, which is part of from, at an offset in the memory with the given key. A later Poll calls
	// done once the bytes are visible there or the write has failed. src belongs to the transport until then. The bytes
	// of a failed write may still arrive.
	Put(key []byte, offset int64, from Registration, src Memory, done func(error))
	// CanPut returns why the connection should not carry RDMA writes, or nil. Set onGPU to ask about GPUDirect.
	CanPut(onGPU bool) error
	// Revoke breaks the Conn, and drops the peer's RDMA writes in flight. It may follow Close, or another Revoke.
	Revoke()
}
