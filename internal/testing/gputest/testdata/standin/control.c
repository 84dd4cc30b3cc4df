// The tests' settings and counts.

#include "state.h"

int standin_configure(int gpus, int64_t memory_bytes) {
	LOCK();
	if (state.initialized || gpus < 0 || gpus > MAX_GPUS || memory_bytes < 0) return -1;
	state.gpu_count = gpus;
	state.memory_bytes = memory_bytes;
	state.configured = true;
	return 0;
}

int standin_show(const int *physical, int gpus) {
	LOCK();
	if (state.initialized || gpus > MAX_GPUS) return -1;
	for (int i = 0; i < gpus; i++) state.physical[i] = physical[i];
	state.gpu_count = gpus;
	state.renumbered = true;
	return 0;
}

void standin_refuse_to_open(uint64_t base) {
	LOCK();
	state.unopenable = base;
}

void standin_order(enum standin_order order) {
	LOCK();
	switch (order) {
	case STANDIN_PAUSE:
	case STANDIN_RESUME:
		queues_halt();
		state.paused = order == STANDIN_PAUSE;
		queues_wake();
		break;
	case STANDIN_REFUSE_IPC:
	case STANDIN_ALLOW_IPC:
		state.ipc_refused = order == STANDIN_REFUSE_IPC;
		break;
	case STANDIN_DENY_PEER_ACCESS:
		state.peers_denied = true;
		break;
	case STANDIN_END_APP:
		app_end();
		break;
	}
}

int standin_current_gpu(void) { return current ? ordinal_of(current) : -1; }

static int64_t live(enum kind kind) {
	const struct table *t = &state.tables[kind];
	int64_t count = 0;
	for (size_t i = 0; i < t->length; i++) count += !t->items[i]->by_app;
	return count;
}

void standin_count(struct standin_counts *counts) {
	LOCK();
	*counts = state.counts;
	counts->allocations = live(ALLOCATION);
	counts->imports = live(IMPORT);
	counts->pins = live(PIN);
	counts->streams = live(STREAM);
	counts->events = live(EVENT);
	counts->graphs = live(GRAPH);
	for (int i = 0; i < state.gpu_count; i++) counts->retains += state.gpus[i].retains;
}
