// Go cannot call a C function pointer, so each driver call has a wrapper here. Handles and host addresses are
// passed as integers. They never point into Go's memory, and as integers they cost neither a cgo pointer check nor
// an allocation.

#ifndef SLUICE_GPU_SHIM_H
#define SLUICE_GPU_SHIM_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "abi.h"

typedef struct {
#define X(name, ...) CUresult (*name)(__VA_ARGS__);
	CUDA_SYMBOLS(X)
#undef X
	// library is the same for every load of one file.
	uintptr_t library;
} symbols;

typedef enum { SHIM_LOADED, SHIM_NO_LIBRARY, SHIM_NO_SYMBOL } shim_outcome;

// shim_load fills cu, or on failure writes the reason to detail. It copies the loader's message at once because
// that is thread-local, and a goroutine may change threads between calls.
static inline shim_outcome shim_load(symbols *cu, const char *path, char *detail, size_t size) {
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		snprintf(detail, size, "%s", dlerror());
		return SHIM_NO_LIBRARY;
	}
#define X(name, ...) \
	if (!(cu->name = dlsym(library, #name))) { \
		snprintf(detail, size, "%s", #name); \
		dlclose(library); \
		return SHIM_NO_SYMBOL; \
	}
	CUDA_SYMBOLS(X)
#undef X
	cu->library = (uintptr_t)library;
	return SHIM_LOADED;
}

static inline const char *shim_error_name(symbols *cu, CUresult code) {
	const char *name = NULL;
	return cu->cuGetErrorName(code, &name) == 0 ? name : NULL;
}

static inline CUresult shim_init(symbols *cu) { return cu->cuInit(0); }

static inline CUresult shim_version(symbols *cu, int *version) { return cu->cuDriverGetVersion(version); }

static inline CUresult shim_device_count(symbols *cu, int *count) {
	return cu->cuDeviceGetCount(count);
}

static inline CUresult shim_device(symbols *cu, CUdevice *device, int ordinal) {
	return cu->cuDeviceGet(device, ordinal);
}

static inline CUresult shim_device_name(symbols *cu, char *name, int size, CUdevice device) {
	return cu->cuDeviceGetName(name, size, device);
}

static inline CUresult shim_device_uuid(symbols *cu, CUuuid *uuid, CUdevice device) {
	return cu->cuDeviceGetUuid_v2(uuid, device);
}

static inline CUresult shim_device_bus(symbols *cu, char *id, int size, CUdevice device) {
	return cu->cuDeviceGetPCIBusId(id, size, device);
}

static inline CUresult shim_device_bytes(symbols *cu, size_t *bytes, CUdevice device) {
	return cu->cuDeviceTotalMem_v2(bytes, device);
}

static inline CUresult shim_can_access_peer(symbols *cu, int *can, CUdevice device, CUdevice peer) {
	return cu->cuDeviceCanAccessPeer(can, device, peer);
}

static inline CUresult shim_attribute(symbols *cu, int *value, CUdevice_attribute attribute, CUdevice device) {
	return cu->cuDeviceGetAttribute(value, attribute, device);
}

static inline CUresult shim_retain_context(symbols *cu, uintptr_t *context, CUdevice device) {
	return cu->cuDevicePrimaryCtxRetain((CUcontext *)context, device);
}

static inline CUresult shim_release_context(symbols *cu, CUdevice device) {
	return cu->cuDevicePrimaryCtxRelease_v2(device);
}

static inline CUresult shim_push_context(symbols *cu, uintptr_t context) {
	return cu->cuCtxPushCurrent_v2((CUcontext)context);
}

static inline CUresult shim_pop_context(symbols *cu) {
	CUcontext popped;
	return cu->cuCtxPopCurrent_v2(&popped);
}

static inline CUresult shim_enable_peer_access(symbols *cu, uintptr_t peer) { return cu->cuCtxEnablePeerAccess((CUcontext)peer, 0); }

static inline CUresult shim_highest_priority(symbols *cu, int *highest) {
	int lowest;
	return cu->cuCtxGetStreamPriorityRange(&lowest, highest);
}

// The stream is non-blocking so as not to wait for the application's stream 0.
static inline CUresult shim_create_stream(symbols *cu, uintptr_t *stream, int priority) {
	return cu->cuStreamCreateWithPriority((CUstream *)stream, CU_STREAM_NON_BLOCKING, priority);
}

static inline CUresult shim_wait_value(symbols *cu, uintptr_t stream, CUdeviceptr word, uint32_t value) {
	return cu->cuStreamWaitValue32_v2((CUstream)stream, word, value, CU_STREAM_WAIT_VALUE_GEQ);
}

static inline CUresult shim_destroy_stream(symbols *cu, uintptr_t stream) {
	return cu->cuStreamDestroy_v2((CUstream)stream);
}

static inline CUresult shim_synchronize(symbols *cu, uintptr_t stream) {
	return cu->cuStreamSynchronize((CUstream)stream);
}

static inline CUresult shim_exchange_capture_mode(symbols *cu, CUstreamCaptureMode *mode) {
	return cu->cuThreadExchangeStreamCaptureMode(mode);
}

static inline CUresult shim_capture_status(symbols *cu, CUstreamCaptureStatus *status, uintptr_t stream) {
	return cu->cuStreamIsCapturing((CUstream)stream, status);
}

// A capture that was invalidated ends with an error and no graph.
static inline CUresult shim_discard_capture(symbols *cu, uintptr_t stream) {
	CUgraph graph = NULL;
	CUresult result = cu->cuStreamEndCapture((CUstream)stream, &graph);
	return result || !graph ? result : cu->cuGraphDestroy(graph);
}

static inline CUresult shim_flush_rdma(symbols *cu, CUflushGPUDirectRDMAWritesScope scope) {
	return cu->cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, scope);
}

static inline CUresult shim_create_event(symbols *cu, uintptr_t *event) {
	return cu->cuEventCreate((CUevent *)event, CU_EVENT_DISABLE_TIMING);
}

static inline CUresult shim_destroy_event(symbols *cu, uintptr_t event) {
	return cu->cuEventDestroy_v2((CUevent)event);
}

static inline CUresult shim_record_event(symbols *cu, uintptr_t event, uintptr_t stream) {
	return cu->cuEventRecord((CUevent)event, (CUstream)stream);
}

static inline CUresult shim_query_event(symbols *cu, uintptr_t event) {
	return cu->cuEventQuery((CUevent)event);
}

static inline CUresult shim_alloc(symbols *cu, CUdeviceptr *p, size_t bytes) {
	return cu->cuMemAlloc_v2(p, bytes);
}

static inline CUresult shim_free(symbols *cu, CUdeviceptr p) { return cu->cuMemFree_v2(p); }

static inline CUresult shim_memory_info(symbols *cu, size_t *free_bytes, size_t *total_bytes) {
	return cu->cuMemGetInfo_v2(free_bytes, total_bytes);
}

static inline CUresult shim_address_range(symbols *cu, CUdeviceptr *base, size_t *bytes, CUdeviceptr p) {
	return cu->cuMemGetAddressRange_v2(base, bytes, p);
}

// shim_owner sets ordinal to the GPU that owns p, or to -1 if p is not device memory.
static inline CUresult shim_owner(symbols *cu, int *ordinal, CUdeviceptr p) {
	unsigned type = 0;
	CUresult result = cu->cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, p);
	*ordinal = -1;
	return result || type != CU_MEMORYTYPE_DEVICE ? result : cu->cuPointerGetAttribute(ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, p);
}

static inline CUresult shim_get_ipc_handle(symbols *cu, CUipcMemHandle *handle, CUdeviceptr base) {
	return cu->cuIpcGetMemHandle(handle, base);
}

static inline CUresult shim_open_ipc_handle(symbols *cu, CUdeviceptr *base, CUipcMemHandle handle) {
	return cu->cuIpcOpenMemHandle_v2(base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static inline CUresult shim_close_ipc_handle(symbols *cu, CUdeviceptr base) { return cu->cuIpcCloseMemHandle(base); }

static inline CUresult shim_mapped_pointer(symbols *cu, CUdeviceptr *p, uintptr_t host) {
	return cu->cuMemHostGetDevicePointer_v2(p, (void *)host, 0);
}

static inline CUresult shim_pin(symbols *cu, uintptr_t host, size_t bytes, bool mapped) {
	return cu->cuMemHostRegister_v2((void *)host, bytes, CU_MEMHOSTREGISTER_PORTABLE | (mapped ? CU_MEMHOSTREGISTER_DEVICEMAP : 0));
}

static inline CUresult shim_unpin(symbols *cu, uintptr_t host) {
	return cu->cuMemHostUnregister((void *)host);
}

// shim_memset sets rows of count values, each of unit bytes.
static inline CUresult shim_memset(symbols *cu, CUdeviceptr p, size_t pitch, uint32_t value, int unit, size_t count, size_t rows,
	uintptr_t stream) {
	CUstream on = (CUstream)stream;
	switch (unit) {
	case 1: return rows == 1 ? cu->cuMemsetD8Async(p, value, count, on) : cu->cuMemsetD2D8Async(p, pitch, value, count, rows, on);
	case 2: return rows == 1 ? cu->cuMemsetD16Async(p, value, count, on) : cu->cuMemsetD2D16Async(p, pitch, value, count, rows, on);
	default: return rows == 1 ? cu->cuMemsetD32Async(p, value, count, on) : cu->cuMemsetD2D32Async(p, pitch, value, count, rows, on);
	}
}

static inline CUresult shim_copy_any(symbols *cu, uintptr_t dst, uintptr_t src, size_t bytes, uintptr_t stream) {
	return cu->cuMemcpyAsync(dst, src, bytes, (CUstream)stream);
}

static inline CUresult shim_copy_htod(symbols *cu, uintptr_t dst, uintptr_t src, size_t bytes, uintptr_t stream) {
	return cu->cuMemcpyHtoDAsync_v2(dst, (const void *)src, bytes, (CUstream)stream);
}

static inline CUresult shim_copy_dtoh(symbols *cu, uintptr_t dst, uintptr_t src, size_t bytes, uintptr_t stream) {
	return cu->cuMemcpyDtoHAsync_v2((void *)dst, src, bytes, (CUstream)stream);
}

static inline CUresult shim_copy_dtod(symbols *cu, uintptr_t dst, uintptr_t src, size_t bytes, uintptr_t stream) {
	return cu->cuMemcpyDtoDAsync_v2(dst, src, bytes, (CUstream)stream);
}

typedef struct {
	uintptr_t address;
	// height is the number of rows from one slice to the next.
	size_t pitch, height;
	bool on_host;
} shim_rows;

#define SHIM_END(end) \
	.end##MemoryType = end.on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE, \
	.end##Host = end.on_host ? (void *)end.address : NULL, .end##Device = end.on_host ? 0 : end.address, .end##Pitch = end.pitch

static inline CUresult shim_copy_2d(symbols *cu, shim_rows dst, shim_rows src, size_t width, size_t rows,
	uintptr_t stream) {
	CUDA_MEMCPY2D copy = {SHIM_END(src), SHIM_END(dst), .WidthInBytes = width, .Height = rows};
	return cu->cuMemcpy2DAsync_v2(&copy, (CUstream)stream);
}

static inline CUresult shim_copy_3d(symbols *cu, shim_rows dst, shim_rows src, size_t width, size_t rows, size_t slices,
	uintptr_t stream) {
	CUDA_MEMCPY3D copy = {
		SHIM_END(src), SHIM_END(dst), .srcHeight = src.height, .dstHeight = dst.height,
		.WidthInBytes = width, .Height = rows, .Depth = slices,
	};
	return cu->cuMemcpy3DAsync_v2(&copy, (CUstream)stream);
}

#endif
