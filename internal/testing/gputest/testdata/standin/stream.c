// Streams' handles and lifetimes.

#include "state.h"

enum { LEGACY_HANDLE = 1, LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

static CUstream new_stream(void) {
	CUstream stream = must_calloc(sizeof *stream);
	stream->object = new_object(STREAM, (uintptr_t)stream, 1);
	stream->references = 1;
	pthread_cond_init(&stream->work, NULL);
	stream->next = state.streams;
	state.streams = stream;
	return stream;
}

void stream_release(CUstream stream) {
	if (--stream->references > 0) return;
	CUstream *link = &state.streams;
	while (*link != stream) link = &(*link)->next;
	*link = stream->next;
	pthread_cond_destroy(&stream->work);
	free(stream);
}

static CUresult check(CUstream stream) {
	struct object *object = table_at(STREAM, (uintptr_t)stream);
	REQUIRE(object && object->owner == current, INVALID_HANDLE, "that is not a stream of the current context");
	return CUDA_SUCCESS;
}

// stream_find checks a handle, and replaces the legacy stream's by that stream.
CUresult stream_find(CUstream *stream) {
	if ((uintptr_t)*stream > LEGACY_HANDLE) return check(*stream);
	if (!current->legacy) current->legacy = new_stream();
	*stream = current->legacy;
	return CUDA_SUCCESS;
}

CUresult stream_create(CUstream *created, unsigned flags) {
	REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED, "only NON_BLOCKING streams are modelled");
	*created = new_stream();
	table_add(&(*created)->object);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *created, unsigned flags) {
	ENTER(NEED_CONTEXT);
	return stream_create(created, flags);
}

// The priority is ignored. It guarantees no order, and the real driver clamps one that is out of range.
CUresult cuStreamCreateWithPriority(CUstream *created, unsigned flags, int priority) {
	ENTER(NEED_CONTEXT);
	(void)priority;
	return stream_create(created, flags);
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
	ENTER(NEED_CONTEXT);
	if (least) *least = LEAST_PRIORITY;
	if (greatest) *greatest = GREATEST_PRIORITY;
	return CUDA_SUCCESS;
}

// drain waits for the work queued so far. The caller holds a reference.
static void drain(CUstream stream) {
	uint64_t ticket = stream->queued;
	queue_wake(stream);
	while (stream->finished < ticket) pthread_cond_wait(&state.progress, &state.mutex);
}

// Like the real driver's, stream_destroy does not wait: the work runs on.
void stream_destroy(CUstream stream) {
	table_remove(&stream->object);
	stream->destroyed = true;
	queue_wake(stream);
	stream_release(stream);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
	ENTER(NEED_CONTEXT);
	TRY(check(stream));
	stream_destroy(stream);
	return CUDA_SUCCESS;
}

CUresult stream_query(CUstream stream) {
	TRY(stream_find(&stream));
	if (!stream->head) return CUDA_SUCCESS;
	queue_wake(stream);
	return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream stream) {
	ENTER(NEED_NO_CAPTURE);
	return stream_query(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
	ENTER(NEED_NO_CAPTURE);
	TRY(stream_find(&stream));
	stream->references++;
	drain(stream);
	stream_release(stream);
	return current->sticky;
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr p, uint32_t value, unsigned flags) {
	ENTER(NEED_CONTEXT);
	TRY(stream_find(&stream));
	REQUIRE(flags == CU_STREAM_WAIT_VALUE_GEQ, NOT_SUPPORTED, "only GEQ is modelled");
	REQUIRE(p % sizeof value == 0, INVALID_VALUE, "the pointer is not aligned");
	struct op op = {.kind = VALUE_WAIT, .extent = {sizeof value, 1, 1}, .value = value};
	TRY(resolve(&op.src, (struct end){CU_MEMORYTYPE_DEVICE, p, 0, 0}, op.extent));
	queue_push(stream, op);
	return CUDA_SUCCESS;
}
