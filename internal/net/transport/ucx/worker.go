//go:build cgo

package ucx

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/internal/net/transport"
)

type (
	endpoint  C.uintptr_t
	remoteKey C.uintptr_t
)

// A listener receives a worker's messages and errors. It must not call the worker.
type listener interface {
	// received must not keep its arguments.
	received(header, payload []byte)
	failed(ep endpoint, err error)
}

// An operation waits for one of UCX's requests. completed may be called at once, and must never call the worker.
type operation interface{ completed(err error) }

// A worker wraps a ucp_worker, UCX's progress engine. The caller serialises all calls.
type worker struct {
	*context
	handle   C.uintptr_t
	self     cgo.Handle
	address  []byte
	listener listener
	pending  map[C.uintptr_t]operation
}

// errPortTaken means that UCX's TCP transport could not listen on the port that it was given.
var errPortTaken = errors.New("its TCP port is taken")

// newWorker returns a worker whose events make an epoll set readable. It takes ownership of c, even on failure.
func newWorker(c *context, epoll int, l listener) (*worker, error) {
	var (
		handle  C.uintptr_t
		failure C.shim_message
	)
	status := C.shim_create_worker(c.handle, &handle, C.int(epoll), &failure)
	if status != C.UCS_OK {
		c.close()
		if status == C.UCS_ERR_BUSY {
			return nil, fmt.Errorf("UCX cannot make a worker: %w: %s", errPortTaken, explain(&failure, status))
		}
		return nil, fmt.Errorf("UCX cannot make a worker: %s", explain(&failure, status))
	}
	w := &worker{context: c, handle: handle, listener: l, pending: map[C.uintptr_t]operation{}}
	w.self = cgo.NewHandle(w)
	address := C.shim_address(handle)
	err := check("give its address", address.status)
	if err == nil {
		w.address = C.GoBytes(address.data, C.int(address.size))
		C.shim_release_address(handle, address.data)
		err = check("take active messages", C.shim_listen(handle, w.owner()))
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *worker) owner() C.uintptr_t { return C.uintptr_t(w.self) }

func workerOf(owner C.uintptr_t) *worker { return cgo.Handle(owner).Value().(*worker) }

// progress reports whether anything happened.
func (w *worker) progress() bool { return C.shim_progress(w.handle) != 0 }

// arm reports whether the next event will make the epoll set readable. If not, an event has already happened.
func (w *worker) arm() bool { return C.shim_arm(w.handle) != C.UCS_ERR_BUSY }

func (w *worker) connect(address []byte) (endpoint, error) {
	var ep C.uintptr_t
	err := check("reach the peer", C.shim_connect(w.handle, &ep, unsafe.Pointer(&address[0]), w.owner()))
	return endpoint(ep), err
}

// await arranges for op to receive the result of a UCX call.
func (w *worker) await(what string, result C.intptr_t, op operation) {
	if result > 0 {
		w.pending[C.uintptr_t(result)] = op
	} else {
		op.completed(check(what, C.int(result)))
	}
}

// send uses the message, which must be outside Go's heap, until op completes.
func (w *worker) send(ep endpoint, message []byte, within mapping, op operation) {
	header := C.uintptr_t(uintptr(unsafe.Pointer(&message[0])))
	w.await("send", C.shim_send(C.uintptr_t(ep), header, headerBytes, C.size_t(len(message)-headerBytes), C.uintptr_t(within), w.owner()), op)
}

// put completes once it has read src, which is before the bytes are visible.
func (w *worker) put(ep endpoint, dst uint64, key remoteKey, src transport.Memory, within mapping, op operation) {
	w.await("write", C.shim_put(C.uintptr_t(ep), C.uint64_t(dst), C.uintptr_t(key),
		C.uintptr_t(addressOf(src)), C.size_t(src.Bytes()), C.uintptr_t(within), C.bool(src.OnGPU()), w.owner()), op)
}

// flush completes once all earlier messages have been sent and all earlier RDMA writes are visible.
func (w *worker) flush(ep endpoint, op operation) {
	w.await("flush", C.shim_flush(C.uintptr_t(ep), w.owner()), op)
}

// forceClose ends an endpoint without waiting for its peer, and cancels its requests.
func (w *worker) forceClose(ep endpoint, op operation) {
	w.await("close", C.shim_force_close(C.uintptr_t(ep), w.owner()), op)
}

func (*worker) unpackKey(ep endpoint, key []byte) (remoteKey, error) {
	var rkey C.uintptr_t
	err := check("use the peer's key", C.shim_unpack_key(C.uintptr_t(ep), unsafe.Pointer(&key[0]), &rkey))
	return remoteKey(rkey), err
}

func (*worker) destroyKey(key remoteKey) { C.shim_destroy_key(C.uintptr_t(key)) }

func (w *worker) close() {
	C.shim_destroy_worker(w.handle)
	w.self.Delete()
	w.context.close()
}

func statusError(status C.int) error {
	if status == C.UCS_OK {
		return nil
	}
	return errors.New("UCX: " + C.GoString(C.shim_status(status)))
}

//export sluiceUCXMessage
func sluiceUCXMessage(owner C.uintptr_t, header unsafe.Pointer, headerSize C.size_t, data unsafe.Pointer, size C.size_t) {
	if header != nil && (data != nil || size == 0) {
		workerOf(owner).listener.received(unsafe.Slice((*byte)(header), headerSize), unsafe.Slice((*byte)(data), size))
	}
}

//export sluiceUCXCompleted
func sluiceUCXCompleted(owner, request C.uintptr_t, status C.int) {
	w := workerOf(owner)
	op := w.pending[request]
	delete(w.pending, request)
	op.completed(statusError(status))
}

//export sluiceUCXFailed
func sluiceUCXFailed(owner, ep C.uintptr_t, status C.int) {
	workerOf(owner).listener.failed(endpoint(ep), statusError(status))
}
