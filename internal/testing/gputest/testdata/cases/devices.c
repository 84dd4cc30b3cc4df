// Several GPUs, and what the driver says about pointers.

#include "cases.h"

CASE(context_stack) {
	CUcontext other, found;
	OK(cuDevicePrimaryCtxRetain(&other, 1));
	OK(cuCtxPushCurrent_v2(other));
	OK(cuCtxGetCurrent(&found));
	CHECK(found == other && standin_current_gpu() == 1);
	OK(cuCtxPopCurrent_v2(&found));
	CHECK(found == other && standin_current_gpu() == 0);
	OK(cuCtxPopCurrent_v2(NULL));
	CHECK(standin_current_gpu() == -1);
	FAILS(cuCtxPopCurrent_v2(NULL), INVALID_CONTEXT);
	FAILS(cuCtxPushCurrent_v2(NULL), INVALID_CONTEXT);
}

CASE(peers) {
	CUcontext other;
	CUdeviceptr remote;
	OK(cuDevicePrimaryCtxRetain(&other, 1));
	OK(cuCtxPushCurrent_v2(other));
	OK(cuMemAlloc_v2(&remote, BYTES));
	OK(cuCtxPopCurrent_v2(NULL));
	OK(cuMemsetD8Async(device, 7, BYTES, stream));
	OK(cuMemcpyAsync(remote, device, BYTES, stream));
	fetch(remote, BYTES);
	CHECK(host[BYTES - 1] == 7);

	int can, ordinal;
	int64_t refusals = counts().refusals;
	OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, remote + 1));
	OK(cuDeviceCanAccessPeer(&can, 0, 1));
	CHECK(ordinal == 1 && can);
	OK(cuCtxEnablePeerAccess(other, 0));
	FAILS(cuCtxEnablePeerAccess(other, 0), PEER_ACCESS_ALREADY_ENABLED);
	CHECK(counts().peer_enables == 1 && counts().refusals == refusals);
	FAILS(cuCtxEnablePeerAccess(context, 0), INVALID_CONTEXT);

	standin_order(STANDIN_DENY_PEER_ACCESS);
	OK(cuDeviceCanAccessPeer(&can, 1, 0));
	CHECK(!can);
	OK(cuCtxSetCurrent(other));
	FAILS(cuCtxEnablePeerAccess(context, 0), PEER_ACCESS_UNSUPPORTED);
}

CASE(pointers) {
	CUdeviceptr base, again;
	size_t bytes;
	unsigned type;
	OK(cuMemGetAddressRange_v2(&base, &bytes, device + BYTES - 1));
	CHECK(base == device && bytes == BYTES);
	FAILS(cuMemGetAddressRange_v2(&base, &bytes, device + BYTES), NOT_FOUND);
	OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, device));
	CHECK(type == CU_MEMORYTYPE_DEVICE);
	FAILS(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)host), INVALID_VALUE);
	OK(cuMemHostRegister_v2(host, BYTES, CU_MEMHOSTREGISTER_PORTABLE));
	OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)host));
	CHECK(type == CU_MEMORYTYPE_HOST);
	FAILS(cuMemHostGetDevicePointer_v2(&base, host, 0), INVALID_VALUE);

	OK(cuMemFree_v2(device));
	FAILS(cuMemcpyAsync(device, (uintptr_t)host, 1, stream), INVALID_VALUE);
	OK(cuMemAlloc_v2(&again, BYTES / 2));
	CHECK(again == device && counts().driver_allocations == 2);
}
