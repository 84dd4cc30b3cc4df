// GPUDirect RDMA writes. Work that is submitted after one has arrived sees it. Work
// that was queued before sees it only if the GPU orders such writes or they were flushed.

#include <string.h>

#include "state.h"

// A write that has arrived, and that some work could still miss.
static struct pending {
	struct pending *next; // The next newer one.
	struct object *memory;
	char *first;
	size_t bytes;
	uint64_t ops_before; // How many ops had been queued when it arrived.
	int scope;           // Which of those ops see it, as a CUGPUDirectRDMAWritesOrdering.
	char data[];
} *pending;

void rdma_write(const struct side *side, const void *data, size_t bytes) {
	struct pending *write = must_calloc(sizeof *write + bytes), **link = &pending;
	*write = (struct pending){NULL, side->memory, side->first, bytes, state.ops_queued, state.rdma_ordering};
	memcpy(write->data, data, bytes);
	while (*link) link = &(*link)->next;
	*link = write;
}

static bool sees(const struct op *op, CUcontext gpu, const struct pending *write) {
	int needed = write->memory->owner == gpu ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER : CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES;
	return op->number > write->ops_before || write->scope >= needed;
}

void rdma_land(const struct object *memory, const struct op *op, CUcontext gpu) {
	for (struct pending **link = &pending, *write; (write = *link);) {
		if (write->memory != memory || (op && !sees(op, gpu, write))) {
			link = &write->next;
			continue;
		}
		memcpy(write->first, write->data, write->bytes);
		*link = write->next;
		free(write);
	}
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target, CUflushGPUDirectRDMAWritesScope scope) {
	ENTER(NEED_CONTEXT);
	REQUIRE(!state.cannot_flush, NOT_SUPPORTED, "the device's attributes offer no flush");
	REQUIRE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, INVALID_VALUE, "that is not a target");
	REQUIRE(scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER || scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES,
		INVALID_VALUE, "that is not a scope");
	state.counts.rdma_flushes++;
	for (struct pending *write = pending; write; write = write->next) {
		if (write->memory->owner == current && write->scope < (int)scope) write->scope = scope;
	}
	// Importers map the memory themselves, so for them the bytes must really be there.
	const struct table *t = &state.tables[ALLOCATION];
	for (size_t i = 0; i < t->length && scope == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES; i++) {
		if (t->items[i]->owner == current) rdma_land(t->items[i], NULL, NULL);
	}
	return CUDA_SUCCESS;
}

void standin_order_rdma(int ordering, int can_flush) {
	LOCK();
	state.rdma_ordering = ordering;
	state.cannot_flush = !can_flush;
}
