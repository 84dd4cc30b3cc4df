// Calls and streams that wait, and faults from the environment.

#include <stdint.h>

#include "cases.h"

static void *free_device(void *unused) {
	OK(cuCtxSetCurrent(context));
	OK(cuMemFree_v2(device));
	return unused;
}

// blocked_free returns once another thread's free is blocked.
static pthread_t blocked_free(void) {
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, free_device, NULL) == 0);
	AWAIT(counts().blocked == 1);
	return thread;
}

CASE(value_wait) {
	uint32_t *word = (uint32_t *)&host[BYTES + 4];
	*word = UINT32_MAX - 1; // Cyclically, this is below 1.
	CUdeviceptr mapped;
	OK(cuMemHostRegister_v2(word, 4, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
	OK(cuMemHostGetDevicePointer_v2(&mapped, word, 0));
	FAILS(cuStreamWaitValue32_v2(NULL, (uintptr_t)word, 1, CU_STREAM_WAIT_VALUE_GEQ), INVALID_VALUE);
	OK(cuStreamWaitValue32_v2(NULL, mapped, 1, CU_STREAM_WAIT_VALUE_GEQ));
	OK(cuEventRecord(event, NULL));
	FAILS(cuMemHostUnregister(word), ILLEGAL_STATE);

	fetch(device, 1); // Another stream is not held up.
	pthread_t thread = blocked_free();
	FAILS(cuEventQuery(event), NOT_READY);
	FAILS(cuStreamQuery(NULL), NOT_READY);

	__atomic_store_n(word, 2, __ATOMIC_RELEASE);
	CHECK(pthread_join(thread, NULL) == 0);
	OK(cuEventQuery(event));
	OK(cuMemHostUnregister(word));
}

CASE(hung_call) {
	standin_hang_call("cuMemFree_v2", 1);
	pthread_t thread = blocked_free();
	fetch(device, 1);
	standin_hang_call("cuMemFree_v2", -1);
	CHECK(pthread_join(thread, NULL) == 0);
	CHECK(counts().allocations == 0 && counts().blocked == 0);
}

CASE(second_free_hangs) {
	OK(cuMemFree_v2(device));
	OK(cuMemAlloc_v2(&device, BYTES));
	blocked_free();
	CHECK(counts().allocations == 1);
}

CASE(third_copy_fails) {
	fetch(device, 1);
	fetch(device, 1);
	host[0] = 0;
	OK(cuMemcpyDtoHAsync_v2(host, device, 1, stream));
	FAILS(cuEventRecord(event, stream), ILLEGAL_ADDRESS);
	AWAIT(counts().queued == 0);
	CHECK(host[0] == 0);
}

CASE(no_copy_fails) {
	for (int i = 0; i < 4; i++) fetch(device, 1);
}
