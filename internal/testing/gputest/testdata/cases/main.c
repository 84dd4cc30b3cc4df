#include <dlfcn.h>
#include <unistd.h>

#include "cases.h"

CUcontext context;
CUstream stream;
CUevent event;
CUdeviceptr device;
_Alignas(8) char host[2 * BYTES];

static void set_up(void) {
	FAILS(cuDevicePrimaryCtxRetain(&context, 0), NOT_INITIALIZED);
	OK(cuInit(0));
	OK(cuDevicePrimaryCtxRetain(&context, 0));
	FAILS(cuMemAlloc_v2(&device, BYTES), INVALID_CONTEXT); // Retained is not current.
	OK(cuCtxSetCurrent(context));
	OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	OK(cuMemAlloc_v2(&device, BYTES));
}

int main(int argc, char **argv) {
	CHECK(argc == 2);
	char symbol[64];
	snprintf(symbol, sizeof symbol, "case_%s", argv[1]);
	void (*run)(void) = dlsym(dlopen(NULL, RTLD_NOW), symbol);
	CHECK(run != NULL);
	alarm(60);
	set_up();
	run();
	return 0;
}
