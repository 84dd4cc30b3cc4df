// One program holds all the cases, and runs the one that its argument names.

#ifndef CASES_H
#define CASES_H

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../standin/api.h"
#include "../standin/control.h"

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition); \
			exit(1); \
		} \
	} while (0)
#define OK(call) CHECK((call) == CUDA_SUCCESS)
#define FAILS(call, error) CHECK((call) == CUDA_ERROR_##error)

// AWAIT relies on the program's alarm to end it if the condition never holds.
#define AWAIT(condition) \
	while (!(condition)) sched_yield()

// CASE defines a function that the program finds by its name.
#define CASE(name) void case_##name(void)

enum { BYTES = 4096 };

// Each case starts with these, on GPU 0, whose context is current.
extern CUcontext context;
extern CUstream stream;
extern CUevent event;
extern CUdeviceptr device;
extern char host[2 * BYTES];

static inline struct standin_counts counts(void) {
	struct standin_counts now;
	standin_count(&now);
	return now;
}

// fetch copies device memory to the start of host.
static inline void fetch(CUdeviceptr p, size_t bytes) {
	OK(cuMemcpyDtoHAsync_v2(host, p, bytes, stream));
	OK(cuStreamSynchronize(stream));
}

#endif
