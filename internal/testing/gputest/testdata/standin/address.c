// Assigning device addresses, and finding the bytes behind them.
//
// A device pointer points into a mapping without access rights, so the host faults on it. The bytes are elsewhere,
// in the object's backing.

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

struct reservation {
	uintptr_t base;
	size_t bytes;
};

// Freed reservations, oldest first. The newest that fits is reused, which exposes callers that cache by address.
// When there are too many, the oldest is unmapped.
enum { MAX_SPARES = 16 };
static struct reservation spares[MAX_SPARES];
static int spare_count;

static struct reservation take_spare(int i) {
	struct reservation spare = spares[i];
	memmove(&spares[i], &spares[i + 1], (--spare_count - i) * sizeof *spares);
	return spare;
}

static struct reservation reserve(size_t bytes, uintptr_t avoid) {
	for (int i = spare_count - 1; i >= 0; i--) {
		if (spares[i].bytes >= bytes && spares[i].base != avoid) return take_spare(i);
	}
	void *p = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (p == MAP_FAILED) return (struct reservation){0};
	if ((uintptr_t)p != avoid) return (struct reservation){(uintptr_t)p, bytes};
	struct reservation other = reserve(bytes, avoid);
	munmap(p, bytes);
	return other;
}

// address_claim returns a new object that does not start at avoid, or NULL.
struct object *address_claim(enum kind kind, size_t bytes, uintptr_t avoid) {
	// The spare page keeps an overrun from landing in the next allocation.
	size_t page = sysconf(_SC_PAGESIZE);
	struct reservation reservation = reserve((bytes + page - 1) / page * page + page, avoid);
	if (!reservation.base) return NULL;
	struct object *memory = must_calloc(sizeof *memory);
	*memory = new_object(kind, reservation.base, bytes);
	memory->reserved_bytes = reservation.bytes;
	table_add(memory);
	return memory;
}

void address_release(struct object *memory) {
	if (spare_count == MAX_SPARES) {
		struct reservation oldest = take_spare(0);
		munmap((void *)oldest.base, oldest.bytes);
	}
	spares[spare_count++] = (struct reservation){memory->base, memory->reserved_bytes};
	table_remove(memory);
	free(memory);
}

struct object *device_memory(uintptr_t base, size_t bytes) {
	struct object *memory = NULL;
	for (enum kind kind = ALLOCATION; kind <= ALIAS && !memory; kind++) memory = table_overlapping(kind, base, bytes);
	return memory;
}

static bool is_freed(uintptr_t address) {
	for (int i = 0; i < spare_count; i++) {
		if (address - spares[i].base < spares[i].bytes) return true;
	}
	return false;
}

static bool holds(const struct object *object, uintptr_t base, size_t bytes) {
	return base >= object->base && bytes <= object->bytes - (base - object->base);
}

// resolve checks that an end lies inside one piece of device memory, inside
// one pin, or in pageable host memory throughout.
CUresult resolve(struct side *side, struct end end, struct extent extent) {
	unsigned __int128 wide = (unsigned __int128)(extent.rows - 1) * end.pitch + extent.width;
	if (wide <= SIZE_MAX) wide += (unsigned __int128)(extent.slices - 1) * end.slice_bytes;
	REQUIRE(wide <= SIZE_MAX, INVALID_VALUE, "the extent overflows");
	size_t span = wide;
	*side = (struct side){(char *)end.address, end.pitch, end.slice_bytes, NULL};

	struct object *memory = device_memory(end.address, span);
	if (end.type == CU_MEMORYTYPE_DEVICE || (end.type == CU_MEMORYTYPE_UNIFIED && memory)) {
		REQUIRE(memory && holds(memory, end.address, span), INVALID_VALUE, "the range is not inside one allocation");
		side->first = memory->backing + (end.address - memory->base);
		side->memory = memory->kind == ALIAS ? memory->twin : memory;
		return CUDA_SUCCESS;
	}
	REQUIRE(end.type == CU_MEMORYTYPE_HOST || end.type == CU_MEMORYTYPE_UNIFIED, NOT_SUPPORTED,
		"this memory type is not modelled");
	REQUIRE(end.address && !memory && !is_freed(end.address), INVALID_VALUE, "that is not host memory");
	side->memory = table_overlapping(PIN, end.address, span);
	REQUIRE(!side->memory || holds(side->memory, end.address, span), INVALID_VALUE, "the range is partly pinned");
	return CUDA_SUCCESS;
}

// The two queries below are how a caller finds out what a pointer is, so an
// unknown pointer breaks no rule.

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr p) {
	ENTER(NEED_CONTEXT);
	struct object *memory = device_memory(p, 1);
	if (!memory) return CUDA_ERROR_NOT_FOUND;
	if (base) *base = memory->base;
	if (bytes) *bytes = memory->bytes;
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr p) {
	ENTER(NEED_INIT);
	struct object *memory = device_memory(p, 1);
	if (!memory) memory = table_overlapping(PIN, p, 1);
	if (!memory) return CUDA_ERROR_INVALID_VALUE;
	bool on_host = memory->kind == PIN || memory->kind == ALIAS;
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = memory->owner;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned *)value = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		REQUIRE(!on_host, NOT_SUPPORTED, "the ids of host memory are not modelled");
		*(unsigned long long *)value = memory->inode;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned *)value = 0;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = memory->gpu;
		return CUDA_SUCCESS;
	default:
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "this attribute is not modelled");
	}
}
