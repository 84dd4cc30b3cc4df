// An application that shares the primary contexts with the code under test. It bypasses the driver's entry points,
// so injected call faults do not affect it.

#include <string.h>

#include "state.h"

__thread bool in_app;

static CUresult access_memory(enum standin_action action, const struct standin_request *r, void *data) {
	if (r->bytes == 0) return CUDA_SUCCESS;
	struct side side;
	TRY(resolve(&side, (struct end){CU_MEMORYTYPE_DEVICE, r->p, 0, 0}, (struct extent){r->bytes, 1, 1}));
	if (action == STANDIN_APP_RDMA_WRITE) {
		rdma_write(&side, data, r->bytes);
		return CUDA_SUCCESS;
	}
	rdma_land(side.memory, NULL, NULL);
	if (action == STANDIN_APP_WRITE) {
		memcpy(side.first, data, r->bytes);
	} else {
		memcpy(data, side.first, r->bytes);
	}
	return CUDA_SUCCESS;
}

static CUresult launch(CUstream stream, uint64_t *number) {
	static uint32_t launched;
	TRY(stream_find(&stream));
	*number = ++launched;
	queue_push(stream, (struct op){.kind = KERNEL, .value = launched});
	return CUDA_SUCCESS;
}

// finish ends a kernel. It does nothing if the kernel has ended or was dropped.
static CUresult finish(uint64_t number) {
	for (CUstream stream = state.streams; stream; stream = stream->next) {
		for (struct op *op = stream->head; op; op = op->next) {
			if (op->kind != KERNEL || op->value != number) continue;
			op->released = true;
			queue_wake(stream);
		}
	}
	return CUDA_SUCCESS;
}

static CUresult act(enum standin_action action, struct standin_request *r, void *data) {
	CUstream stream = (CUstream)r->stream;
	CUdeviceptr p;
	if (action == STANDIN_APP_WRITE || action == STANDIN_APP_RDMA_WRITE || action == STANDIN_APP_READ) {
		return access_memory(action, r, data);
	}
	if (action == STANDIN_APP_FINISH) return finish(r->value);
	TRY(current->sticky);
	switch (action) {
	case STANDIN_APP_ALLOC:
		TRY(memory_alloc(&p, r->bytes));
		r->value = p;
		return CUDA_SUCCESS;
	case STANDIN_APP_FREE:
		return memory_free(r->p);
	case STANDIN_APP_NEW_STREAM:
		TRY(stream_create(&stream, CU_STREAM_NON_BLOCKING));
		r->value = (uintptr_t)stream;
		return CUDA_SUCCESS;
	case STANDIN_APP_QUERY:
		return stream_query(stream);
	case STANDIN_APP_MEMSET:
		return fill(r->p, 0, r->value, 1, r->bytes, 1, stream);
	case STANDIN_APP_COPY:
		return copy_linear(r->p, r->src, r->bytes, stream);
	case STANDIN_APP_KERNEL:
		return launch(stream, &r->value);
	case STANDIN_APP_BEGIN_CAPTURE:
		return capture_begin(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
	case STANDIN_APP_END_CAPTURE:
		return capture_end(stream);
	default:
		return CUDA_ERROR_NOT_SUPPORTED;
	}
}

int standin_app(int ordinal, enum standin_action action, struct standin_request *request, void *data) {
	LOCK();
	calling = "the application";
	TRY(initialize());
	TRY(device_check(ordinal));
	state.gpus[ordinal].app_retained = true;
	if (action == STANDIN_APP_START) return CUDA_SUCCESS;

	CUcontext before = current;
	current = &state.gpus[ordinal];
	in_app = true;
	CUresult result = act(action, request, data);
	in_app = false;
	current = before;
	return result;
}

void app_end(void) {
	for (int i = 0; i < state.gpu_count; i++) {
		if (state.gpus[i].app_retained) reclaim(&state.gpus[i], true);
	}
}
