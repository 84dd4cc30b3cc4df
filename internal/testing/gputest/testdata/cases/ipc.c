// Sharing memory with another process, and with another copy of the library.

#include <dlfcn.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

enum { LAZY = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS };

// OTHER is a symbol of the second copy.
#define OTHER(symbol) ((__typeof__(&symbol))dlsym(dlopen(getenv("OTHER_LIBRARY"), RTLD_NOW), #symbol))

static CUipcMemHandle other_copy_exports(CUdeviceptr *theirs) {
	CUcontext other;
	CUipcMemHandle handle;
	OK(OTHER(cuInit)(0));
	OK(OTHER(cuDevicePrimaryCtxRetain)(&other, 1));
	OK(OTHER(cuCtxSetCurrent)(other));
	OK(OTHER(cuMemAlloc_v2)(theirs, BYTES));
	OK(OTHER(cuIpcGetMemHandle)(&handle, *theirs + 100));
	return handle;
}

CASE(ipc_between_copies) {
	CUdeviceptr theirs, ours, again;
	CUipcMemHandle handle = other_copy_exports(&theirs);
	FAILS(OTHER(cuIpcOpenMemHandle_v2)(&ours, handle, LAZY), INVALID_CONTEXT);
	FAILS(cuIpcOpenMemHandle_v2(&ours, handle, 0), INVALID_VALUE);
	OK(cuIpcOpenMemHandle_v2(&ours, handle, LAZY));
	OK(cuIpcOpenMemHandle_v2(&again, handle, LAZY));
	CHECK(ours != theirs && again == ours && counts().imports == 1);
	OK(cuIpcCloseMemHandle(again));

	OK(cuMemsetD8Async(ours, 7, BYTES, stream));
	FAILS(cuIpcCloseMemHandle(ours), ILLEGAL_STATE);
	OK(cuStreamSynchronize(stream));
	OK(OTHER(cuMemcpyDtoHAsync_v2)(host, theirs, BYTES, NULL));
	OK(OTHER(cuStreamSynchronize)(NULL));
	CHECK(host[0] == 7 && host[BYTES - 1] == 7);

	FAILS(cuMemFree_v2(ours), INVALID_VALUE);
	FAILS(OTHER(cuMemFree_v2)(theirs), ILLEGAL_STATE);
	OK(cuIpcCloseMemHandle(ours));
	OK(OTHER(cuMemFree_v2)(theirs));
	OK(OTHER(cuMemAlloc_v2)(&again, BYTES));
	CHECK(again == theirs);
	FAILS(cuIpcOpenMemHandle_v2(&ours, handle, LAZY), INVALID_HANDLE);
}

CASE(ipc_refused) {
	CUdeviceptr theirs, ours;
	CUipcMemHandle handle = other_copy_exports(&theirs);
	standin_order(STANDIN_DENY_PEER_ACCESS);
	FAILS(cuIpcOpenMemHandle_v2(&ours, handle, LAZY), PEER_ACCESS_UNSUPPORTED);
	standin_order(STANDIN_REFUSE_IPC);
	FAILS(cuIpcOpenMemHandle_v2(&ours, handle, LAZY), NOT_SUPPORTED);
	FAILS(cuIpcGetMemHandle(&handle, device), NOT_SUPPORTED);
}

CASE(import_read) {
	CUdeviceptr theirs, ours;
	OK(cuIpcOpenMemHandle_v2(&ours, other_copy_exports(&theirs), LAZY));
	(void)*(volatile char *)ours;
}

// The child opens handle, exports memory of its own, and lives as long as the
// socket does.
static _Noreturn void child(int socket, CUipcMemHandle handle) {
	CUdeviceptr p;
	OK(cuIpcOpenMemHandle_v2(&p, handle, LAZY));
	OK(cuMemAlloc_v2(&p, BYTES));
	OK(cuMemsetD8Async(p, 9, BYTES, stream));
	OK(cuStreamSynchronize(stream));
	OK(cuIpcGetMemHandle(&handle, p));
	CHECK(write(socket, &handle, sizeof handle) == sizeof handle);
	_exit(read(socket, &handle, 1));
}

CASE(ipc_with_a_dying_process) {
	CUipcMemHandle handle;
	int sockets[2];
	OK(cuIpcGetMemHandle(&handle, device));
	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
	pid_t pid = fork(); // No stream has a thread yet.
	CHECK(pid >= 0);
	close(sockets[pid == 0 ? 0 : 1]);
	if (pid == 0) child(sockets[1], handle);

	CUdeviceptr ours;
	CHECK(read(sockets[0], &handle, sizeof handle) == sizeof handle);
	OK(cuIpcOpenMemHandle_v2(&ours, handle, LAZY));
	FAILS(cuMemFree_v2(device), ILLEGAL_STATE);
	CHECK(kill(pid, SIGKILL) == 0 && waitpid(pid, NULL, 0) == pid);

	OK(cuMemFree_v2(device));
	fetch(ours, BYTES);
	CHECK(host[BYTES - 1] == 9);
	OK(cuIpcCloseMemHandle(ours));
	FAILS(cuIpcOpenMemHandle_v2(&ours, handle, LAZY), MAP_FAILED);
}
