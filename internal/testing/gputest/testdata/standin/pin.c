// Pinned host memory. Its device pointer is never its host pointer, as cuda.h
// allows the two to differ.

#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

CUresult cuMemHostRegister_v2(void *p, size_t bytes, unsigned flags) {
	ENTER(NEED_NO_CAPTURE);
	uintptr_t base = (uintptr_t)p, skew = base % sysconf(_SC_PAGESIZE);
	REQUIRE((flags & ~CU_MEMHOSTREGISTER_DEVICEMAP) == CU_MEMHOSTREGISTER_PORTABLE, NOT_SUPPORTED,
		"only PORTABLE is modelled, with or without DEVICEMAP");
	REQUIRE(base + bytes > base && !device_memory(base, bytes), INVALID_VALUE, "that is not a range of host memory");
	// This msync does nothing but fail if part of the range is not mapped.
	REQUIRE(msync((void *)(base - skew), bytes + skew, MS_ASYNC) == 0, INVALID_VALUE, "the range is not mapped");
	if (table_overlapping(PIN, base, bytes)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;

	struct object *alias = NULL;
	if (flags & CU_MEMHOSTREGISTER_DEVICEMAP) {
		alias = address_claim(ALIAS, skew + bytes, 0);
		if (!alias) return CUDA_ERROR_OUT_OF_MEMORY;
	}
	struct object *pin = must_calloc(sizeof *pin);
	*pin = new_object(PIN, base, bytes);
	pin->twin = alias;
	table_add(pin);
	if (alias) {
		// It starts on the page boundary, so that both pointers are aligned alike.
		alias->backing = (char *)p - skew;
		alias->twin = pin;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *mapped, void *p, unsigned flags) {
	ENTER(NEED_CONTEXT);
	REQUIRE(flags == 0, INVALID_VALUE, "the flags are not 0");
	struct object *pin = table_overlapping(PIN, (uintptr_t)p, 1);
	REQUIRE(pin && pin->twin, INVALID_VALUE, "the memory was not registered with DEVICEMAP");
	*mapped = pin->twin->base + ((char *)p - pin->twin->backing);
	return CUDA_SUCCESS;
}

void pin_destroy(struct object *pin) {
	if (pin->twin) address_release(pin->twin);
	table_remove(pin);
	free(pin);
}

CUresult cuMemHostUnregister(void *p) {
	ENTER(NEED_NO_CAPTURE);
	struct object *pin = table_at(PIN, (uintptr_t)p);
	REQUIRE(pin, HOST_MEMORY_NOT_REGISTERED, "that is not the start of a registered range");
	REQUIRE(pin->uses == 0, ILLEGAL_STATE, "queued work uses the memory");
	pin_destroy(pin);
	return CUDA_SUCCESS;
}
