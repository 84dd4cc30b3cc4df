// The record of finished work.

#include <string.h>

#include "state.h"

// A long benchmark would fill the memory, so the record stops at this length.
enum { MAX_RECORD = 1 << 18 };

static struct standin_work *record;
static int64_t length, capacity;
static bool overflowed;

static enum standin_work_kind kind_of(const struct op *op) {
	if (op->kind == FILL) return STANDIN_MEMSET;
	bool to_device = op->dst.memory && op->dst.memory->kind != PIN;
	if (op->src.memory && op->src.memory->kind != PIN) return to_device ? STANDIN_DTOD : STANDIN_DTOH;
	return to_device ? STANDIN_HTOD : STANDIN_HTOH;
}

void record_add(CUstream stream, const struct op *op) {
	if (length == MAX_RECORD) {
		overflowed = true;
		return;
	}
	if (length == capacity) {
		capacity = capacity ? 2 * capacity : 64;
		record = realloc(record, capacity * sizeof *record);
		if (!record) abort();
	}
	CUcontext gpu = stream->object.owner;
	record[length++] = (struct standin_work){
		.kind = kind_of(op),
		.gpu = ordinal_of(gpu),
		.by_app = op->by_app,
		.stream = stream == gpu->legacy ? 0 : (uintptr_t)stream,
		.bytes = op->extent.width * op->extent.rows * op->extent.slices,
		.queued_ns = op->queued_ns,
		.finished_ns = now_ns(),
	};
}

int64_t standin_record(struct standin_work *work, int64_t room) {
	LOCK();
	if (room > length) room = length;
	if (room > 0) memcpy(work, record, room * sizeof *work);
	return overflowed ? -1 : length;
}
