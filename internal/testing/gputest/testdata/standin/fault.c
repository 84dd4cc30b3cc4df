// Faults that a test injects, by a call or through the environment.

#include <string.h>

#include "state.h"

enum { SYMBOL_BYTES = 64 };

static struct {
	char symbol[SYMBOL_BYTES];
	CUresult code;
	int skip;
} failing_call;

// Hangs are never freed, because blocked calls look at them.
static struct hang {
	struct hang *next;
	char symbol[SYMBOL_BYTES];
	int holders;
	long long skip;
} *hangs;

// The sticky error that the environment asks for, if code is not 0.
static struct {
	int code;
	long long after_copies;
} planned;

static size_t short_bytes;

static struct hang *find_hang(const char *symbol) {
	struct hang *hang = hangs;
	while (hang && strcmp(hang->symbol, symbol) != 0) hang = hang->next;
	return hang;
}

static struct hang *make_hang(const char *symbol) {
	struct hang *hang = find_hang(symbol);
	if (hang) return hang;
	hang = must_calloc(sizeof *hang);
	snprintf(hang->symbol, sizeof hang->symbol, "%s", symbol);
	hang->next = hangs;
	return hangs = hang;
}

static void read_environment(void) {
	char symbol[SYMBOL_BYTES], extra;
	long long skip;
	const char *text = rank_setting("SLUICE_STANDIN_FAIL");
	if (text && (sscanf(text, "%d:%lld%c", &planned.code, &planned.after_copies, &extra) != 2 || planned.code == 0)) {
		malformed("SLUICE_STANDIN_FAIL");
	}
	if ((text = rank_setting("SLUICE_STANDIN_HANG"))) {
		if (sscanf(text, "%63[^:]:%lld%c", symbol, &skip, &extra) != 2) malformed("SLUICE_STANDIN_HANG");
		struct hang *hang = make_hang(symbol);
		hang->holders++;
		hang->skip = skip;
	}
	if ((text = rank_setting("SLUICE_STANDIN_SHORT")) && sscanf(text, "%zu%c", &short_bytes, &extra) != 1) {
		malformed("SLUICE_STANDIN_SHORT");
	}
	if (setting("SLUICE_STANDIN_REFUSE_IPC", 0) != 0) state.ipc_refused = true;
}

CUresult injected_fault(const char *symbol) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_environment);

	struct hang *hang = find_hang(symbol);
	if (hang && hang->skip-- <= 0) {
		state.counts.blocked++;
		while (hang->holders > 0) pthread_cond_wait(&state.progress, &state.mutex);
		state.counts.blocked--;
	}

	CUresult code = failing_call.code;
	if (code == CUDA_SUCCESS || strcmp(symbol, failing_call.symbol) != 0 || failing_call.skip-- > 0) {
		return CUDA_SUCCESS;
	}
	failing_call.code = CUDA_SUCCESS;
	return code;
}

size_t bytes_left_out(size_t width) { return width > short_bytes ? short_bytes : 0; }

static void fail(CUcontext gpu, CUresult code) {
	queues_halt(); // A caller that sees the error may assume that the GPU has stopped.
	if (!gpu->sticky) gpu->sticky = code;
	ipc_abandon(gpu);
	queues_wake();
}

// fail_if_due is called with a new copy queued, so the error happens in the middle of a copy.
void fail_if_due(void) {
	int code = planned.code;
	if (code == 0 || state.counts.copies <= planned.after_copies) return;
	planned.code = 0;
	fail(current, code);
}

int standin_fail(int ordinal, int code) {
	LOCK();
	if (!state.initialized || ordinal < 0 || ordinal >= state.gpu_count || code == 0) return -1;
	fail(&state.gpus[ordinal], code);
	return 0;
}

void standin_fail_call(const char *symbol, int code, int skip) {
	LOCK();
	snprintf(failing_call.symbol, sizeof failing_call.symbol, "%s", symbol);
	failing_call.code = code;
	failing_call.skip = skip;
}

void standin_hang_call(const char *symbol, int delta) {
	LOCK();
	make_hang(symbol)->holders += delta;
	pthread_cond_broadcast(&state.progress);
}
