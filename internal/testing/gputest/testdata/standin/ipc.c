// Sharing allocations between processes, or between copies of this library.
//
// An importer opens the owner's file through /proc and holds a shared lock on it. The lock tells the owner that
// the allocation is imported, and is released when the importer dies.

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "state.h"

enum { MAGIC = 0x51c0da1c };

struct handle {
	int32_t magic, pid, file;
	int32_t gpu;      // Its number on the host.
	uint64_t library; // Tells apart the copies in one process.
	uint64_t inode, base, bytes;
};
_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle must fit");

CUresult cuIpcGetMemHandle(CUipcMemHandle *exported, CUdeviceptr p) {
	ENTER(NEED_CONTEXT);
	struct object *allocation = table_overlapping(ALLOCATION, p, 1);
	REQUIRE(allocation, INVALID_VALUE, "that is not in an allocation of this process");
	state.counts.ipc_exports++;
	if (state.ipc_refused) return CUDA_ERROR_NOT_SUPPORTED;
	struct handle handle = {
		MAGIC, getpid(), allocation->file, physical_of(allocation->gpu),
		(uintptr_t)&state, allocation->inode, allocation->base, allocation->bytes,
	};
	// Using both ends catches a caller that sends only part of the handle.
	memset(exported, 0, sizeof *exported);
	memcpy(exported, &handle, sizeof handle);
	exported->reserved[sizeof *exported - 1] = 1;
	return CUDA_SUCCESS;
}

static bool is_behind(const struct stat *status, const struct handle *handle) {
	return S_ISREG(status->st_mode) && status->st_ino == handle->inode && (uint64_t)status->st_size == handle->bytes;
}

// open_locked opens and locks the allocation's file, or returns -1 if the allocation is gone. In that case its
// descriptor may now refer to any other file, which must not be opened.
static int open_locked(const struct handle *handle) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", handle->pid, handle->file);
	struct stat status;
	if (stat(path, &status) != 0 || !is_behind(&status, handle)) return -1;
	int file = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	if (file < 0) return -1;
	if (flock(file, LOCK_SH | LOCK_NB) == 0 && fstat(file, &status) == 0 && is_behind(&status, handle)) return file;
	close(file);
	return -1;
}

static bool is_alive(int pid) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/exe", pid);
	return access(path, F_OK) == 0;
}

static struct object *already_open(const struct handle *handle) {
	const struct table *t = &state.tables[IMPORT];
	for (size_t i = 0; i < t->length; i++) {
		if (t->items[i]->inode == handle->inode && t->items[i]->owner == current) return t->items[i];
	}
	return NULL;
}

// visible_as returns the ordinal of one of the host's GPUs, or -1 if it is hidden.
static int visible_as(int physical) {
	for (int ordinal = 0; ordinal < state.gpu_count; ordinal++) {
		if (physical_of(ordinal) == physical) return ordinal;
	}
	return -1;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *p, CUipcMemHandle exported, unsigned flags) {
	ENTER(NEED_NO_CAPTURE);
	struct handle handle;
	memcpy(&handle, &exported, sizeof handle);
	REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE, "the flags are not LAZY_ENABLE_PEER_ACCESS");
	REQUIRE(handle.magic == MAGIC && exported.reserved[sizeof exported - 1] == 1, INVALID_VALUE, "that is not a handle");
	REQUIRE(handle.pid != getpid() || handle.library != (uintptr_t)&state, INVALID_CONTEXT,
		"a process cannot open its own handle");
	state.counts.ipc_opens++;
	if (state.ipc_refused) return CUDA_ERROR_NOT_SUPPORTED;
	if (handle.base == state.unopenable) return CUDA_ERROR_MAP_FAILED;
	int gpu = visible_as(handle.gpu);
	if (gpu < 0) return CUDA_ERROR_INVALID_VALUE;
	if (state.peers_denied && gpu != ordinal_of(current)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;

	struct object *import = already_open(&handle);
	if (!import) {
		int file = open_locked(&handle);
		if (file < 0 && !is_alive(handle.pid)) return CUDA_ERROR_MAP_FAILED;
		REQUIRE(file >= 0, INVALID_HANDLE, "the allocation has been freed");
		import = memory_map(IMPORT, file, handle.bytes, handle.base);
		if (!import) return CUDA_ERROR_MAP_FAILED;
		import->gpu = gpu;
	}
	import->opens++;
	*p = import->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr p) {
	ENTER(NEED_NO_CAPTURE);
	struct object *import = table_at(IMPORT, p);
	REQUIRE(import, INVALID_VALUE, "that is not the start of an import");
	REQUIRE(import->owner == current, INVALID_CONTEXT, "another context opened it");
	REQUIRE(import->opens > 1 || import->uses == 0, ILLEGAL_STATE, "queued work uses the memory");
	if (--import->opens == 0) memory_destroy(import);
	return CUDA_SUCCESS;
}

// ipc_revoke invalidates an allocation's handle, unless an importer has it open. Truncating the file also stops an
// importer that has opened the file but not yet locked it.
bool ipc_revoke(struct object *allocation) {
	return flock(allocation->file, LOCK_EX | LOCK_NB) == 0 && ftruncate(allocation->file, 0) == 0;
}

// ipc_abandon lets the owners free the allocations that a failed context has imported, because that context can
// neither use nor close them.
void ipc_abandon(CUcontext gpu) {
	const struct table *t = &state.tables[IMPORT];
	for (size_t i = 0; i < t->length; i++) {
		if (t->items[i]->owner == gpu) flock(t->items[i]->file, LOCK_UN);
	}
}
