package transport

import "errors"

// ErrNotRegistered means that a put lies outside the memory of its key.
var ErrNotRegistered = errors.New("a put lies outside the peer's registered memory")

// ErrNotLocked means that registering memory failed in a way that may pass, as when the
// process has locked all the memory that it may.
var ErrNotLocked = errors.New("the memory cannot be locked")

// Memory is a range of the host's memory or of a GPU's.
type Memory struct {
	Host []byte
	// Device is an address on a GPU, or 0.
	Device      uintptr
	DeviceBytes int64
	// InContext, for a GPU's memory, calls f with that GPU's context current.
	InContext func(f func()) error
}

// OnGPU reports whether the memory is a GPU's.
func (m Memory) OnGPU() bool { return m.Device != 0 }

// Bytes returns the size of the memory.
func (m Memory) Bytes() int64 { return int64(len(m.Host)) + m.DeviceBytes }

// Part returns some bytes from an offset.
func (m Memory) Part(offset, bytes int64) Memory {
	if m.OnGPU() {
		m.Device, m.DeviceBytes = m.Device+uintptr(offset), bytes
	} else {
		m.Host = m.Host[offset:][:bytes]
	}
	return m
}

// A Registrar is a Transport that can expose memory to remote writes. Its Conns
// are Putters.
type Registrar interface {
	// Register is safe for concurrent use, and may take long.
	Register(memory Memory) (Registration, error)
	// Try is as Register. It puts src into dst, both of this process, in the way that a
	// peer would.
	Try(dst, src Memory) error
}

// A Registration is memory that puts can read and write.
type Registration interface {
	// Key is what a peer needs to write the memory.
	Key() []byte
	// Close is as Register. Closing the Transport does it too.
	Close()
}

// A Putter is a Conn that can write a peer's registered memory directly.
//
// Nothing checks a put where it lands, so memory whose key a peer has is safe only
// once that peer says so, or has died and been revoked.
type Putter interface {
	// Put starts to write src, which lies in from, at an offset of the memory with
	// the given key. A later Poll calls done once the bytes are visible there, or the
	// put has failed; src belongs to the transport until then. The bytes of a put that
	// has failed may still arrive.
	Put(key []byte, offset int64, from Registration, src Memory, done func(error))
	// CanPut says why this connection should have no puts, or none of a GPU's memory.
	CanPut(onGPU bool) error
	// Revoke breaks the Conn to a peer that has died, and drops those of its puts that
	// are still on their way. It may follow Close.
	Revoke()
}
