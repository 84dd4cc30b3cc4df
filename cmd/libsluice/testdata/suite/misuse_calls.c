/* This has one valid call of each function that takes a handle or a pointer. ../../header_test.go checks that. */
#include "misuse.h"

#include <ctype.h>

static bool takes(const char *text, const char *argument)
{
	if (argument == NULL) return true;
	for (const char *found = text; (found = strstr(found, argument)) != NULL; found++) {
		char after = found[strlen(argument)];
		if (!isalpha(after) && after != '_') return true;
	}
	return false;
}

#define CALL(expression) \
	if (number-- == 0) { \
		*call = takes(#expression, argument) ? (struct call){#expression, expression} : (struct call){0}; \
		return true; \
	}

/* A valid call of these would change the whole job, or needs a callback or an earlier error. */
#define ONLY_SPOILED(expression) \
	if (argument != NULL) CALL(expression)

bool make_call(int number, const char *argument, const struct arguments *a, struct call *call)
{
	ONLY_SPOILED(sluice_init(NULL, a->out))
	ONLY_SPOILED(sluice_close(a->rt))
	ONLY_SPOILED(sluice_leave(a->rt))
	ONLY_SPOILED(sluice_abort(a->rt, a->text))
	ONLY_SPOILED(sluice_register(a->task, a->function, NULL))
	ONLY_SPOILED(sluice_task_return(a->number, 8))
	ONLY_SPOILED(sluice_task_fail(a->text))
	ONLY_SPOILED(sluice_task_stream(a->out))
	ONLY_SPOILED(sluice_set_host(a->out))
	ONLY_SPOILED(sluice_add_frame(a->text, a->text, 1, 0))
	ONLY_SPOILED(sluice_error_memory_safe(a->out))

	CALL(sluice_start_tasks(a->rt))
	CALL(sluice_rank(a->rt, a->out))
	CALL(sluice_size(a->rt, a->out))
	CALL(sluice_stats(a->rt, a->value))

	CALL(sluice_gpus(a->rt, a->memory, 1, a->out))
	CALL(sluice_alloc(a->rt, SLUICE_HOST, SLUICE_INT64, 1, a->shape, a->out))
	CALL(sluice_alloc_pinned(a->rt, a->gpu, SLUICE_INT64, 1, a->shape, a->out))
	CALL(sluice_free(a->rt, a->src))
	CALL(sluice_attach(a->rt, SLUICE_HOST, a->memory, SLUICE_INT64, 1, a->shape, NULL, a->out))
	CALL(sluice_detach(a->rt, a->dst, SLUICE_FOREVER))
	CALL(sluice_address(a->rt, a->dst, a->out))
	CALL(sluice_describe(a->dst, a->out))
	CALL(sluice_range(a->dst, 0, 1, 2, a->out))
	CALL(sluice_transpose(a->dst, NULL, a->out))
	CALL(sluice_view(a->dst, 0, SLUICE_INT8, 1, a->shape, NULL, a->out))

	CALL(sluice_wait(a->rt, a->fired, a->count, 0))
	CALL(sluice_fired(a->rt, a->fired, a->out))
	CALL(sluice_merge(a->rt, a->fired, a->count, a->done))
	CALL(sluice_cancel(a->rt, a->fired, a->count, a->done))
	CALL(sluice_user_event(a->rt, NULL, a->out))
	CALL(sluice_trigger(a->rt, a->gate, a->options, a->done))
	CALL(sluice_notify(a->rt, a->fired, 2))
	CALL(sluice_unnotify(a->rt, 2))
	CALL(sluice_next_notified(a->rt, a->memory, 1, a->out, SLUICE_FOREVER))
	CALL(sluice_record_stream(a->rt, a->gpu, NULL, a->done))
	CALL(sluice_hold_stream(a->rt, a->gpu, NULL, a->fired, a->count))

	CALL(sluice_copy(a->rt, a->dst, a->src, a->options, a->done))
	CALL(sluice_copy_fields(a->rt, a->dst, a->src, a->count, a->options, a->done))
	CALL(sluice_copy_blocks(a->rt, a->dst, a->src, a->blocks, a->count, a->options, a->done))
	CALL(sluice_gather(a->rt, a->dst, a->src, a->index, a->options, a->done))
	CALL(sluice_scatter(a->rt, a->dst, a->src, a->index, a->options, a->done))
	CALL(sluice_fill(a->rt, a->dst, a->number, 8 * a->count, a->options, a->done))
	CALL(sluice_reduce(a->rt, a->dst, a->src, SLUICE_SUM, a->options, a->done))
	CALL(sluice_plan_fields(a->rt, a->dst, a->src, a->count, a->out))
	CALL(sluice_plan_blocks(a->rt, a->dst, a->src, a->blocks, a->count, a->out))
	CALL(sluice_plan_start(a->plan, a->options, a->done))
	CALL(sluice_plan_free(a->plan))

	CALL(sluice_counter_new(a->rt, NULL, a->ranks, a->count, a->out))
	CALL(sluice_counter_add(a->rt, a->counter, 1, a->options, a->done))
	CALL(sluice_counter_reached(a->rt, a->counter, 0, a->options, a->done))
	CALL(sluice_counter_count(a->rt, a->counter, a->out))
	CALL(sluice_counter_free(a->rt, a->counter))

	CALL(sluice_future_get(a->future, SLUICE_FOREVER, a->value))
	CALL(sluice_future_free(a->future))
	CALL(sluice_send(a->rt, rank, 1, a->src, a->options, a->done))
	CALL(sluice_receive(a->rt, rank, 2, a->dst, a->options, a->done))
	CALL(sluice_send_value(a->rt, rank, 3, a->signature, a->number, 8 * a->count, a->options, a->done))
	CALL(sluice_receive_value(a->rt, rank, 4, a->signature, a->options, a->out, a->done))

	CALL(sluice_world(a->rt, a->out))
	CALL(sluice_group_new(a->rt, a->text, a->ranks, a->count, a->out))
	CALL(sluice_group_free(a->group))
	CALL(sluice_group_barrier(a->group, a->options, a->done))
	CALL(sluice_group_named_barrier(a->group, a->text, a->options, a->done))
	CALL(sluice_group_broadcast(a->group, rank, a->dst, a->options, a->done))
	CALL(sluice_group_all_reduce(a->group, a->dst, a->src, SLUICE_SUM, a->options, a->done))
	CALL(sluice_group_reduce(a->group, rank, a->dst, a->src, SLUICE_SUM, a->options, a->done))
	CALL(sluice_group_reduce_scatter(a->group, a->dst, a->src, SLUICE_SUM, a->options, a->done))
	CALL(sluice_group_all_gather(a->group, a->dst, a->src, a->options, a->done))
	CALL(sluice_group_gather(a->group, rank, a->dst, a->src, a->options, a->done))
	CALL(sluice_group_scatter(a->group, rank, a->dst, a->src, a->options, a->done))
	CALL(sluice_group_all_to_all(a->group, a->dst, a->src, a->options, a->done))
	CALL(sluice_group_all_to_all_v(a->group, a->dst, a->shape, a->src, a->row_counts, a->count, a->options, a->done))
	CALL(sluice_group_all_gather_value(a->group, a->signature, a->number, 8 * a->count, a->value))
	CALL(sluice_group_broadcast_value(a->group, rank, a->signature, a->number, 8 * a->count, a->value))
	CALL(sluice_group_all_reduce_value(a->group, SLUICE_INT64, a->memory, a->count, SLUICE_SUM))

	CALL(sluice_spawn(a->rt, a->task, rank, a->number, 8 * a->count, a->options, NULL, a->done))
	return false;
}
