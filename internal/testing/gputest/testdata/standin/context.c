// Primary contexts, and each thread's stack of them.

#include "state.h"

enum { MAX_DEPTH = 16 };

__thread CUcontext current;
static __thread CUcontext beneath[MAX_DEPTH];
static __thread int depth;

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	CUcontext gpu = &state.gpus[device];
	TRY(gpu->sticky);
	TRY(capture_allows_unsafe_call()); // It may make the context.
	gpu->retains++;
	*context = gpu;
	return CUDA_SUCCESS;
}

// first_unused returns an object of gpu's that no queued operation touches.
static struct object *first_unused(enum kind kind, CUcontext gpu, bool by_app) {
	const struct table *t = &state.tables[kind];
	for (size_t i = 0; i < t->length; i++) {
		struct object *object = t->items[i];
		if (object->owner == gpu && object->by_app == by_app && object->uses == 0) return object;
	}
	return NULL;
}

static bool has_work(CUcontext gpu) {
	for (CUstream stream = state.streams; stream; stream = stream->next) {
		if (stream->object.owner == gpu && stream->head) return true;
	}
	return false;
}

// reclaim destroys what the application (if by_app) or the code under test owns in gpu's context. Streams go
// first, because their work uses the memory.
void reclaim(CUcontext gpu, bool by_app) {
	while (gpu->sticky && has_work(gpu)) pthread_cond_wait(&state.progress, &state.mutex);
	struct object *object;
	while ((object = first_unused(STREAM, gpu, by_app))) stream_destroy((CUstream)object);
	while ((object = first_unused(EVENT, gpu, by_app))) event_destroy(object);
	while ((object = first_unused(PIN, gpu, by_app))) pin_destroy(object);
	while ((object = first_unused(IMPORT, gpu, by_app))) memory_destroy(object);
	while ((object = first_unused(ALLOCATION, gpu, by_app))) memory_destroy(object);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	CUcontext gpu = &state.gpus[device];
	REQUIRE(gpu->retains > 0, INVALID_CONTEXT, "the context is not retained");
	TRY(capture_allows_unsafe_call()); // It may destroy the context.
	if (--gpu->retains > 0) return CUDA_SUCCESS;
	if (!gpu->app_retained) {
		gpu->peers = 0;
		for (int i = 0; i < state.gpu_count; i++) state.gpus[i].peers &= ~(1ULL << device);
	}
	// The real driver reclaims everything at the last release. That would
	// hide leaks from the counts, so it is done here only for a failed
	// context, whose owner has no other way to give things back.
	if (gpu->sticky) reclaim(gpu, false);
	return CUDA_SUCCESS;
}

static CUresult check(CUcontext context) {
	for (int i = 0; i < state.gpu_count; i++) {
		if (context == &state.gpus[i] && (context->retains > 0 || context->app_retained)) return CUDA_SUCCESS;
	}
	return refuse(CUDA_ERROR_INVALID_CONTEXT, "that is not a retained context");
}

static void pop(void) { current = depth > 0 ? beneath[--depth] : NULL; }

CUresult cuCtxSetCurrent(CUcontext context) {
	ENTER(NEED_INIT);
	if (!context) {
		pop();
		return CUDA_SUCCESS;
	}
	TRY(check(context));
	current = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
	ENTER(NEED_INIT);
	*context = current;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
	ENTER(NEED_INIT);
	TRY(check(context));
	REQUIRE(depth < MAX_DEPTH, NOT_SUPPORTED, "contexts are pushed and never popped");
	if (current) beneath[depth++] = current;
	current = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
	ENTER(NEED_INIT);
	REQUIRE(current, INVALID_CONTEXT, "this thread has no current context");
	if (context) *context = current;
	pop();
	return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
	ENTER(NEED_NO_CAPTURE);
	TRY(check(peer));
	REQUIRE(peer != current, INVALID_CONTEXT, "a context is not its own peer");
	REQUIRE(flags == 0, INVALID_VALUE, "the flags are not 0");
	if (state.peers_denied) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	uint64_t bit = 1ULL << ordinal_of(peer);
	if (current->peers & bit) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	current->peers |= bit;
	state.counts.peer_enables++;
	return CUDA_SUCCESS;
}
