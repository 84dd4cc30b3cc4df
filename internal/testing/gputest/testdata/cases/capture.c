// What a stream capture forbids.

#include "cases.h"

static CUresult queried;

static void *query_event(void *mode) {
	OK(cuCtxSetCurrent(context));
	OK(cuThreadExchangeStreamCaptureMode(mode));
	CHECK(*(CUstreamCaptureMode *)mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
	queried = cuEventQuery(event);
	return NULL;
}

// survives reports whether a capture allows a query by another thread, and stays valid.
static int survives(CUstreamCaptureMode capture_mode, CUstreamCaptureMode thread_mode) {
	pthread_t thread;
	CUgraph graph;
	OK(cuStreamBeginCapture_v2(stream, capture_mode));
	CHECK(pthread_create(&thread, NULL, query_event, &thread_mode) == 0 && pthread_join(thread, NULL) == 0);
	if (queried == CUDA_SUCCESS) {
		OK(cuStreamEndCapture(stream, &graph));
		OK(cuGraphDestroy(graph));
		return 1;
	}
	FAILS(queried, STREAM_CAPTURE_UNSUPPORTED);
	FAILS(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
	return 0;
}

CASE(capture_modes) {
	CHECK(!survives(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CHECK(survives(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	CHECK(survives(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED));
	CHECK(survives(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
	FAILS(cuMemFree_v2(device), STREAM_CAPTURE_UNSUPPORTED);
}

CASE(captured_event) {
	CUgraph graph;
	OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	OK(cuEventRecord(event, stream));
	FAILS(cuEventQuery(event), CAPTURED_EVENT);
	FAILS(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED);
}
