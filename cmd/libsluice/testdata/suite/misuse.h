/* misuse.c spoils one argument at a time, and makes each call of misuse_calls.c that takes that argument. */
#ifndef MISUSE_H
#define MISUSE_H

#include "check.h"

enum { LENGTH = 4 };

/* Valid arguments for every function. The group has only the calling rank, so that no call needs another. */
struct arguments {
	sluice_runtime rt;
	sluice_group group;
	sluice_plan plan;
	sluice_future future;
	int gpu;
	/* The regions have LENGTH elements of int64. dst is attached, and src and index are allocated. */
	const sluice_region *dst, *src, *index;
	/* This is a user event. `fired` is the event of a copy that has completed. */
	const sluice_event *gate, *fired;
	const sluice_counter *counter;
	const sluice_options *options;
	const sluice_task *task;
	sluice_task_function function;
	const sluice_block *blocks;
	const int64_t *shape, *row_counts, *number;
	const int *ranks;
	const char *text, *signature;
	/* The length of each array that has one, which is 1. */
	size_t count;
	void *memory;
	/* This has room for any result. */
	void *out;
	sluice_value *value;
	sluice_event *done;
};

struct call {
	/* The call's source text, in which an argument is written as a->dst. */
	const char *text;
	sluice_code code;
};

/*
 * Makes the call with the given number if its text has `argument`, or if that is null. It returns false if there is no
 * call with that number. Otherwise call->text is null if it made no call.
 */
bool make_call(int number, const char *argument, const struct arguments *a, struct call *call);

#endif
