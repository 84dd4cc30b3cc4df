// Events. An event is a position in its stream's sequence of operations.

#include "state.h"

struct CUevent_st {
	struct object object;
	CUstream stream; // A counted reference, or NULL if never recorded.
	uint64_t ticket;
	bool captured; // It was last recorded on a capturing stream.
};

static CUresult check(CUevent event) {
	struct object *object = table_at(EVENT, (uintptr_t)event);
	REQUIRE(object && object->owner == current, INVALID_HANDLE, "that is not an event of the current context");
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *created, unsigned flags) {
	ENTER(NEED_CONTEXT);
	REQUIRE(flags == CU_EVENT_DISABLE_TIMING, NOT_SUPPORTED, "only DISABLE_TIMING events are modelled");
	CUevent event = must_calloc(sizeof *event);
	event->object = new_object(EVENT, (uintptr_t)event, 1);
	table_add(&event->object);
	*created = event;
	return CUDA_SUCCESS;
}

void event_destroy(struct object *object) {
	CUevent event = (CUevent)object;
	if (event->stream) stream_release(event->stream);
	table_remove(object);
	free(event);
}

CUresult cuEventDestroy_v2(CUevent event) {
	ENTER(NEED_CONTEXT);
	TRY(check(event));
	event_destroy(&event->object);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
	ENTER(NEED_CONTEXT);
	TRY(check(event));
	TRY(stream_find(&stream));
	stream->references++;
	if (event->stream) stream_release(event->stream);
	event->stream = stream;
	event->ticket = stream->queued;
	event->captured = stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
	state.counts.event_records++;
	queue_wake(stream);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
	ENTER(NEED_NO_CAPTURE);
	TRY(check(event));
	if (event->captured && event->stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
		event->stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
	}
	REQUIRE(!event->captured, CAPTURED_EVENT, "the event was last recorded on a capturing stream");
	state.counts.event_queries++;
	return event->stream && event->stream->finished < event->ticket ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
