//go:build cgo

package gputest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include "testdata/standin/api.h"
#include "testdata/standin/control.h"

#define FIND(library, symbol) ((__typeof__(&symbol))dlsym(library, #symbol))

static int is_standin(void *l) { return FIND(l, standin_count) != NULL; }
static int configure(void *l, int gpus, int64_t bytes) { return FIND(l, standin_configure)(gpus, bytes); }
static int show(void *l, int *physical, int gpus) { return FIND(l, standin_show)(physical, gpus); }
static void order_rdma(void *l, int ordering, bool can_flush) { FIND(l, standin_order_rdma)(ordering, can_flush); }
static void refuse_to_open(void *l, uint64_t base) { FIND(l, standin_refuse_to_open)(base); }
static int capture_mode(void *l) { return FIND(l, standin_capture_mode)(); }
static void order(void *l, int order) { FIND(l, standin_order)(order); }
static int fail(void *l, int ordinal, int code) { return FIND(l, standin_fail)(ordinal, code); }
static void fail_call(void *l, char *symbol, int code, int skip) { FIND(l, standin_fail_call)(symbol, code, skip); }
static void hang_call(void *l, char *symbol, int delta) { FIND(l, standin_hang_call)(symbol, delta); }
static int current_gpu(void *l) { return FIND(l, standin_current_gpu)(); }
static void count(void *l, struct standin_counts *counts) { FIND(l, standin_count)(counts); }
static int64_t record(void *l, struct standin_work *work, int64_t room) { return FIND(l, standin_record)(work, room); }
static int act(void *l, int ordinal, int action, struct standin_request *request, void *data) {
	return FIND(l, standin_app)(ordinal, action, request, data);
}
static const char *error_name(void *l, int code) {
	const char *name;
	FIND(l, cuGetErrorName)(code, &name);
	return name;
}
*/
import "C"

import (
	"fmt"
	"time"
	"unsafe"
)

const haveCgo = true

// A loaded is a stand-in's handle from dlopen. The loader keeps one instance of each file, so the code under test
// has the same instance. It is never closed, which leaks nothing: it has threads only for its streams, and
// descriptors only for its memory.
type loaded struct{ handle unsafe.Pointer }

func load(library string, flags C.int) (l loaded, ok bool) {
	path := C.CString(library)
	defer C.free(unsafe.Pointer(path))
	handle := C.dlopen(path, C.RTLD_NOW|C.RTLD_LOCAL|flags)
	return loaded{handle}, handle != nil && C.is_standin(handle) != 0
}

func dial(library string) (remote, error) {
	l, ok := load(library, 0)
	if !ok {
		return nil, fmt.Errorf("%s cannot be loaded, or is not from Library", library)
	}
	return l, nil
}

// endApp releases what the library's Apps own, if the library was ever loaded.
func endApp(library string) {
	if l, ok := load(library, C.RTLD_NOLOAD); ok {
		C.order(l.handle, C.STANDIN_END_APP)
	}
}

func (l loaded) configure(gpus int, memoryBytes int64) bool {
	return C.configure(l.handle, C.int(gpus), C.int64_t(memoryBytes)) == 0
}

func (l loaded) pause(paused bool) {
	if paused {
		C.order(l.handle, C.STANDIN_PAUSE)
	} else {
		C.order(l.handle, C.STANDIN_RESUME)
	}
}

func (l loaded) show(physical []int) bool {
	numbers := make([]C.int, len(physical))
	for i, number := range physical {
		numbers[i] = C.int(number)
	}
	return C.show(l.handle, unsafe.SliceData(numbers), C.int(len(numbers))) == 0
}

func (l loaded) orderRDMAWrites(ordering RDMAOrdering, canFlush bool) {
	C.order_rdma(l.handle, C.int(ordering), C.bool(canFlush))
}

func (l loaded) refuseIPC(refused bool) {
	if refused {
		C.order(l.handle, C.STANDIN_REFUSE_IPC)
	} else {
		C.order(l.handle, C.STANDIN_ALLOW_IPC)
	}
}

func (l loaded) refuseToOpen(base uint64) { C.refuse_to_open(l.handle, C.uint64_t(base)) }

func (l loaded) captureIsRelaxed() bool {
	return C.capture_mode(l.handle) == C.CU_STREAM_CAPTURE_MODE_RELAXED
}

func (l loaded) denyPeerAccess() { C.order(l.handle, C.STANDIN_DENY_PEER_ACCESS) }
func (l loaded) currentGPU() int { return int(C.current_gpu(l.handle)) }

func (l loaded) errorName(code int) string { return C.GoString(C.error_name(l.handle, C.int(code))) }

func (l loaded) fail(ordinal, code int) bool {
	return C.fail(l.handle, C.int(ordinal), C.int(code)) == 0
}

func (l loaded) failCall(symbol string, code, skip int) {
	name := C.CString(symbol)
	defer C.free(unsafe.Pointer(name))
	C.fail_call(l.handle, name, C.int(code), C.int(skip))
}

func (l loaded) hangCall(symbol string, delta int) bool {
	name := C.CString(symbol)
	defer C.free(unsafe.Pointer(name))
	if C.dlsym(l.handle, name) == nil {
		return false
	}
	C.hang_call(l.handle, name, C.int(delta))
	return true
}

func (l loaded) count() Counts {
	var c C.struct_standin_counts
	C.count(l.handle, &c)
	return Counts{
		Live: Live{
			Allocations: int(c.allocations),
			Imports:     int(c.imports),
			Pins:        int(c.pins),
			Streams:     int(c.streams),
			Events:      int(c.events),
			Graphs:      int(c.graphs),
			Retains:     int(c.retains),
		},
		Queued:            int(c.queued),
		Blocked:           int(c.blocked),
		Copies:            int(c.copies),
		Copies2D:          int(c.copies_2d),
		Copies3D:          int(c.copies_3d),
		UnpinnedCopies:    int(c.unpinned_copies),
		RefusedCopies:     int(c.refused_copies),
		Memsets:           int(c.memsets),
		EventRecords:      int(c.event_records),
		EventQueries:      int(c.event_queries),
		DriverAllocations: int(c.driver_allocations),
		PeerEnables:       int(c.peer_enables),
		IPCExports:        int(c.ipc_exports),
		IPCOpens:          int(c.ipc_opens),
		RDMAFlushes:       int(c.rdma_flushes),
		Refusals:          int(c.refusals),
		LastRefusal:       C.GoString(&c.last_refusal[0]),
	}
}

var kinds = map[C.int]Kind{
	C.STANDIN_HTOD:   HtoD,
	C.STANDIN_DTOH:   DtoH,
	C.STANDIN_DTOD:   DtoD,
	C.STANDIN_HTOH:   HtoH,
	C.STANDIN_MEMSET: Memset,
}

func (l loaded) record() ([]Work, bool) {
	length := C.record(l.handle, nil, 0)
	if length <= 0 {
		return nil, length == 0
	}
	raw := make([]C.struct_standin_work, length)
	C.record(l.handle, &raw[0], length)
	work := make([]Work, length)
	for i, w := range raw {
		work[i] = Work{
			Kind:     kinds[w.kind],
			Bytes:    int64(w.bytes),
			GPU:      int(w.gpu),
			Stream:   uintptr(w.stream),
			ByApp:    w.by_app != 0,
			Queued:   time.Duration(w.queued_ns),
			Finished: time.Duration(w.finished_ns),
		}
	}
	return work, true
}

var actions = map[action]C.int{
	actStart:        C.STANDIN_APP_START,
	actAlloc:        C.STANDIN_APP_ALLOC,
	actFree:         C.STANDIN_APP_FREE,
	actWrite:        C.STANDIN_APP_WRITE,
	actRDMAWrite:    C.STANDIN_APP_RDMA_WRITE,
	actRead:         C.STANDIN_APP_READ,
	actNewStream:    C.STANDIN_APP_NEW_STREAM,
	actQuery:        C.STANDIN_APP_QUERY,
	actMemset:       C.STANDIN_APP_MEMSET,
	actCopy:         C.STANDIN_APP_COPY,
	actKernel:       C.STANDIN_APP_KERNEL,
	actFinish:       C.STANDIN_APP_FINISH,
	actBeginCapture: C.STANDIN_APP_BEGIN_CAPTURE,
	actEndCapture:   C.STANDIN_APP_END_CAPTURE,
}

func (l loaded) act(ordinal int, r request) (value uint64, code int) {
	raw := C.struct_standin_request{
		stream: C.uint64_t(r.stream),
		p:      C.uint64_t(r.p),
		src:    C.uint64_t(r.src),
		bytes:  C.uint64_t(r.bytes),
		value:  C.uint64_t(r.value),
	}
	result := C.act(l.handle, C.int(ordinal), actions[r.action], &raw, unsafe.Pointer(unsafe.SliceData(r.data)))
	return uint64(raw.value), int(result)
}
