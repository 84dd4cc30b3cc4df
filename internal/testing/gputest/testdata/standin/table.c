// Finding objects by address.

#include <stdlib.h>
#include <string.h>

#include "state.h"

void *must_calloc(size_t bytes) {
	void *p = calloc(1, bytes);
	if (!p) abort();
	return p;
}

struct object new_object(enum kind kind, uintptr_t base, size_t bytes) {
	return (struct object){
		.kind = kind, .base = base, .bytes = bytes,
		.owner = current, .gpu = ordinal_of(current), .by_app = in_app,
	};
}

// search returns the index of the first object that ends after address.
static size_t search(const struct table *t, uintptr_t address) {
	size_t low = 0, high = t->length;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (t->items[middle]->base + t->items[middle]->bytes <= address) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low;
}

void table_add(struct object *object) {
	struct table *t = &state.tables[object->kind];
	if (t->length == t->capacity) {
		t->capacity = 2 * t->capacity + 8;
		t->items = realloc(t->items, t->capacity * sizeof *t->items);
		if (!t->items) abort();
	}
	size_t i = search(t, object->base);
	memmove(&t->items[i + 1], &t->items[i], (t->length - i) * sizeof *t->items);
	t->items[i] = object;
	t->length++;
}

void table_remove(struct object *object) {
	struct table *t = &state.tables[object->kind];
	size_t i = search(t, object->base);
	t->length--;
	memmove(&t->items[i], &t->items[i + 1], (t->length - i) * sizeof *t->items);
}

struct object *table_overlapping(enum kind kind, uintptr_t base, size_t bytes) {
	const struct table *t = &state.tables[kind];
	size_t i = search(t, base);
	if (i == t->length) return NULL;
	struct object *object = t->items[i];
	return object->base <= base || object->base - base < bytes ? object : NULL;
}

struct object *table_at(enum kind kind, uintptr_t base) {
	struct object *object = table_overlapping(kind, base, 1);
	return object && object->base == base ? object : NULL;
}
