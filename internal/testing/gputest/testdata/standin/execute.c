// Moving the bytes of copies and fills.

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

// clear drops whole pages instead of writing zeros to them, which keeps a
// cleared allocation sparse.
static void clear(char *first, size_t bytes) {
	size_t page = sysconf(_SC_PAGESIZE);
	char *end = first + bytes, *low = first + -(uintptr_t)first % page, *high = end - (uintptr_t)end % page;
	if (bytes > 16 * page && madvise(low, high - low, MADV_REMOVE) == 0) {
		memset(first, 0, low - first);
		memset(high, 0, end - high);
	} else {
		memset(first, 0, bytes);
	}
}

static void fill_row(char *first, const struct op *op) {
	size_t bytes = op->extent.width;
	if (op->value == 0 && op->dst.memory->kind != PIN) {
		clear(first, bytes);
		return;
	}
	size_t done = bytes < sizeof op->value ? bytes : sizeof op->value;
	memcpy(first, &op->value, done);
	for (; done < bytes; done *= 2) memcpy(first + done, first, done < bytes - done ? done : bytes - done);
}

static char *row_at(const struct side *side, size_t slice, size_t row) {
	return side->first + slice * side->slice_bytes + row * side->pitch;
}

void execute(const struct op *op) {
	for (size_t slice = 0; slice < op->extent.slices; slice++) {
		for (size_t row = 0; row < op->extent.rows; row++) {
			if (op->kind == FILL) {
				fill_row(row_at(&op->dst, slice, row), op);
			} else {
				memmove(row_at(&op->dst, slice, row), row_at(&op->src, slice, row), op->extent.width);
			}
		}
	}
}
