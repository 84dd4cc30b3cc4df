// Device allocations. Each is a sparse file in memory, so that another process
// can map it.

#define _GNU_SOURCE
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "state.h"

enum { GARBAGE_BYTES = 64 << 10, GARBAGE = 0xa5 };

// memory_map gives a file device addresses. It takes ownership of the file, even if it fails.
struct object *memory_map(enum kind kind, int file, size_t bytes, uintptr_t avoid) {
	struct stat status;
	char *backing = MAP_FAILED;
	if (fstat(file, &status) == 0) backing = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	struct object *memory = backing == MAP_FAILED ? NULL : address_claim(kind, bytes, avoid);
	if (!memory) {
		if (backing != MAP_FAILED) munmap(backing, bytes);
		close(file);
		return NULL;
	}
	memory->backing = backing;
	memory->file = file;
	memory->inode = status.st_ino;
	return memory;
}

void memory_destroy(struct object *memory) {
	if (memory->kind == ALLOCATION) memory->owner->used_bytes -= memory->bytes;
	rdma_land(memory, NULL, NULL);
	munmap(memory->backing, memory->bytes);
	flock(memory->file, LOCK_UN); // Closing is not enough while a forked child has the file.
	close(memory->file);
	address_release(memory);
}

CUresult memory_alloc(CUdeviceptr *p, size_t bytes) {
	REQUIRE(bytes > 0, INVALID_VALUE, "the size is 0");
	if (bytes > state.memory_bytes - current->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
	int file = memfd_create("standin-gpu", MFD_CLOEXEC);
	if (file < 0) return CUDA_ERROR_OUT_OF_MEMORY;
	if (ftruncate(file, bytes) != 0) {
		close(file);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	struct object *allocation = memory_map(ALLOCATION, file, bytes, 0);
	if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;

	// New memory is not zero. Writing garbage only at its ends keeps the file sparse.
	size_t end = bytes < GARBAGE_BYTES ? bytes : GARBAGE_BYTES;
	memset(allocation->backing, GARBAGE, end);
	memset(allocation->backing + bytes - end, GARBAGE, end);

	current->used_bytes += bytes;
	state.counts.driver_allocations += !in_app;
	*p = allocation->base;
	return CUDA_SUCCESS;
}

// The real driver may wait for work that still uses the memory, but does not promise to, so relying on that is an
// error here. A free does wait for streams that a kernel or a value wait blocks, which is how it can deadlock.
CUresult memory_free(CUdeviceptr p) {
	for (;;) {
		struct object *allocation = table_at(ALLOCATION, p);
		REQUIRE(allocation, INVALID_VALUE, "that is not the start of an allocation");
		REQUIRE(allocation->uses == 0, ILLEGAL_STATE, "queued work uses the memory");
		if (allocation->owner->holds == 0) {
			rdma_land(allocation, NULL, NULL); // Revoking empties the file.
			REQUIRE(ipc_revoke(allocation), ILLEGAL_STATE, "an importer still has the memory open");
			memory_destroy(allocation);
			return CUDA_SUCCESS;
		}
		state.counts.blocked++;
		pthread_cond_wait(&state.progress, &state.mutex);
		state.counts.blocked--;
		TRY(current->sticky);
	}
}

CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t bytes) {
	ENTER(NEED_NO_CAPTURE);
	return memory_alloc(p, bytes);
}

CUresult cuMemFree_v2(CUdeviceptr p) {
	ENTER(NEED_NO_CAPTURE);
	return memory_free(p);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
	ENTER(NEED_CONTEXT);
	*free_bytes = state.memory_bytes - current->used_bytes;
	*total_bytes = state.memory_bytes;
	return CUDA_SUCCESS;
}
