// Stream capture. No graph is built, and work on a capturing stream is dropped. This models only which calls a
// capture forbids, and that those calls invalidate it.

#include "state.h"

static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool forbids(CUstream stream) {
	if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE || stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
	if (pthread_equal(stream->capturer, pthread_self())) return true;
	return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_allows_unsafe_call(void) {
	bool allowed = true;
	for (CUstream stream = state.streams; stream; stream = stream->next) {
		if (!forbids(stream)) continue;
		stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
		allowed = false;
	}
	REQUIRE(allowed, STREAM_CAPTURE_UNSUPPORTED, "a stream is capturing, and this thread's capture mode is not relaxed");
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
	ENTER(NEED_INIT);
	REQUIRE((unsigned)*mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "that is not a capture mode");
	CUstreamCaptureMode before = thread_mode;
	thread_mode = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}

int standin_capture_mode(void) { return thread_mode; }

CUresult capture_begin(CUstream stream, CUstreamCaptureMode mode) {
	TRY(stream_find(&stream));
	REQUIRE(stream != current->legacy, STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
	REQUIRE(stream->capture == CU_STREAM_CAPTURE_STATUS_NONE, ILLEGAL_STATE, "the stream is capturing already");
	stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	stream->capture_mode = mode;
	stream->capturer = pthread_self();
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
	ENTER(NEED_CONTEXT);
	return capture_begin(stream, mode);
}

CUresult capture_end(CUstream stream) {
	TRY(stream_find(&stream));
	REQUIRE(stream->capture != CU_STREAM_CAPTURE_STATUS_NONE, ILLEGAL_STATE, "the stream is not capturing");
	REQUIRE(stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(stream->capturer, pthread_self()),
		STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
	bool valid = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
	stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
	return valid ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
	ENTER(NEED_CONTEXT);
	*graph = NULL;
	TRY(capture_end(stream));
	struct object *object = must_calloc(sizeof *object);
	*object = new_object(GRAPH, (uintptr_t)object, 1);
	table_add(object);
	*graph = (CUgraph)object;
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
	ENTER(NEED_INIT);
	struct object *object = table_at(GRAPH, (uintptr_t)graph);
	REQUIRE(object, INVALID_VALUE, "that is not a graph");
	table_remove(object);
	free(object);
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
	ENTER(NEED_CONTEXT);
	TRY(stream_find(&stream));
	*status = stream->capture;
	return CUDA_SUCCESS;
}
