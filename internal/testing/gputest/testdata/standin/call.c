// What all driver calls share: the checks on entry, and the errors.

#include "state.h"

struct state state = {.mutex = PTHREAD_MUTEX_INITIALIZER, .progress = PTHREAD_COND_INITIALIZER};
__thread const char *calling;

CUresult admit(const char *symbol, enum need need) {
	calling = symbol;
	TRY(injected_fault(symbol));
	REQUIRE(need < NEED_INIT || state.initialized, NOT_INITIALIZED, "cuInit has not succeeded");
	if (need < NEED_CONTEXT) return CUDA_SUCCESS;
	REQUIRE(current, INVALID_CONTEXT, "this thread has no current context");
	REQUIRE(current->retains > 0 || current->app_retained, CONTEXT_IS_DESTROYED, "the current context was released");
	TRY(current->sticky);
	return need == NEED_NO_CAPTURE ? capture_allows_unsafe_call() : CUDA_SUCCESS;
}

CUresult refuse(CUresult code, const char *complaint) {
	state.counts.refusals++;
	snprintf(state.counts.last_refusal, sizeof state.counts.last_refusal, "%s: %s", calling, complaint);
	return code;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
#define X(symbol, value) \
	if (code == value) { \
		*name = #symbol; \
		return CUDA_SUCCESS; \
	}
	STANDIN_RESULTS(X)
#undef X
	*name = NULL;
	return CUDA_ERROR_INVALID_VALUE;
}
