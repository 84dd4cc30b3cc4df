// Misuses that the stand-in must refuse. Package device makes none of these mistakes, so its tests do not cover
// them.

#include "cases.h"

CASE(host_read) { (void)*(volatile char *)device; }

CASE(host_write) { *(volatile char *)device = 1; }

static void *use_without_context(void *unused) {
	FAILS(cuMemcpyHtoDAsync_v2(device, host, BYTES, stream), INVALID_CONTEXT);
	FAILS(cuEventQuery(event), INVALID_CONTEXT);
	FAILS(cuMemFree_v2(device), INVALID_CONTEXT);
	FAILS(cuStreamDestroy_v2(stream), INVALID_CONTEXT);
	return unused;
}

CASE(contexts) {
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, use_without_context, NULL) == 0);
	CHECK(pthread_join(thread, NULL) == 0);

	CUcontext other;
	OK(cuDevicePrimaryCtxRetain(&other, 1));
	OK(cuCtxSetCurrent(other));
	FAILS(cuMemcpyHtoDAsync_v2(device, host, BYTES, stream), INVALID_HANDLE);
	FAILS(cuEventQuery(event), INVALID_HANDLE);
	OK(cuDevicePrimaryCtxRelease_v2(1));
	FAILS(cuMemAlloc_v2(&device, BYTES), CONTEXT_IS_DESTROYED);
	FAILS(cuDevicePrimaryCtxRelease_v2(1), INVALID_CONTEXT);
}

CASE(garbage) {
	OK(cuMemcpyDtoHAsync_v2(host, device, BYTES, stream));
	OK(cuStreamSynchronize(stream));
	CHECK(memchr(host, 0, BYTES) == NULL);
}

CASE(later) {
	standin_order(STANDIN_PAUSE);
	host[0] = 'a';
	OK(cuMemcpyHtoDAsync_v2(device, &host[0], 1, stream));
	OK(cuMemcpyDtoHAsync_v2(&host[1], device, 1, stream));
	OK(cuEventRecord(event, stream));
	FAILS(cuEventQuery(event), NOT_READY);
	CHECK(host[1] == 0);
	host[0] = 'b';
	standin_order(STANDIN_RESUME);
	OK(cuStreamSynchronize(stream));
	OK(cuEventQuery(event));
	CHECK(host[1] == 'b');
}

CASE(bounds) {
	FAILS(cuMemcpyHtoDAsync_v2(device, host, BYTES + 1, stream), INVALID_VALUE);
	FAILS(cuMemcpyDtoHAsync_v2(host, device + 1, BYTES, stream), INVALID_VALUE);
	FAILS(cuMemcpyDtoHAsync_v2(host, device - 1, 2, stream), INVALID_VALUE);
	FAILS(cuMemcpyDtoHAsync_v2(host, device + 1, SIZE_MAX, stream), INVALID_VALUE);
	FAILS(cuMemsetD8Async(device + BYTES, 0, 1, stream), INVALID_VALUE);
	FAILS(cuMemcpyHtoDAsync_v2(device, (void *)device, 1, stream), INVALID_VALUE);
	FAILS(cuMemcpyDtoDAsync_v2(device, (uintptr_t)host, 1, stream), INVALID_VALUE);
	OK(cuMemHostRegister_v2(host, BYTES, CU_MEMHOSTREGISTER_PORTABLE));
	FAILS(cuMemcpyHtoDAsync_v2(device, &host[BYTES - 1], 2, stream), INVALID_VALUE);
}

CASE(pitches) {
	CUDA_MEMCPY2D copy = {
		.srcMemoryType = CU_MEMORYTYPE_DEVICE, .srcDevice = device, .srcPitch = 16,
		.dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = device + BYTES / 2, .dstPitch = 16,
		.WidthInBytes = 8, .Height = 1,
	};
	OK(cuMemcpy2DAsync_v2(&copy, stream));
	int max;
	OK(cuDeviceGetAttribute(&max, CU_DEVICE_ATTRIBUTE_MAX_PITCH, 0));
	size_t bad[] = {4, 17, max + 4};
	for (int i = 0; i < 3; i++) {
		copy.dstPitch = bad[i];
		FAILS(cuMemcpy2DAsync_v2(&copy, stream), INVALID_VALUE);
	}
	copy.dstPitch = BYTES / 2;
	copy.Height = 2;
	FAILS(cuMemcpy2DAsync_v2(&copy, stream), INVALID_VALUE);
}

CASE(lifetimes) {
	OK(cuMemHostRegister_v2(host, BYTES, CU_MEMHOSTREGISTER_PORTABLE));
	standin_order(STANDIN_PAUSE);
	OK(cuMemcpyHtoDAsync_v2(device, host, BYTES, stream));
	FAILS(cuMemFree_v2(device), ILLEGAL_STATE);
	FAILS(cuMemHostUnregister(host), ILLEGAL_STATE);
	standin_order(STANDIN_RESUME);
	OK(cuStreamSynchronize(stream));

	FAILS(cuMemFree_v2(device + 1), INVALID_VALUE);
	OK(cuMemFree_v2(device));
	FAILS(cuMemFree_v2(device), INVALID_VALUE);
	FAILS(cuMemcpyHtoDAsync_v2(device, host, 1, stream), INVALID_VALUE);
	OK(cuMemHostUnregister(host));
	FAILS(cuMemHostUnregister(host), HOST_MEMORY_NOT_REGISTERED);
	OK(cuEventDestroy_v2(event));
	FAILS(cuEventQuery(event), INVALID_HANDLE);
	OK(cuStreamDestroy_v2(stream));
	FAILS(cuStreamSynchronize(stream), INVALID_HANDLE);
}

CASE(leaks) {
	OK(cuDevicePrimaryCtxRelease_v2(0));
	CHECK(counts().allocations == 1 && counts().streams == 1 && counts().events == 1 && counts().retains == 0);
}
