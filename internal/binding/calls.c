// The public functions that enter Go. Each passes its arguments to the Go function of a similar name.
#include "thread.h"

#include "_cgo_export.h"
#include "signals.h"

// cgo declares the Go functions without const. They write only what the header lets them.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wincompatible-pointer-types-discards-qualifiers"
#else
#pragma GCC diagnostic ignored "-Wdiscarded-qualifiers"
#endif

const char *sluice_version(void) {
	uint64_t hostMode = useDefaultFloatMode();
	const char *version = inForkedChild ? "" : goVersion();
	restoreFloatMode(hostMode);
	return version;
}

const char *sluice_path_name(sluice_path path) {
	uint64_t hostMode = useDefaultFloatMode();
	const char *name = inForkedChild ? "" : goPathName(path);
	restoreFloatMode(hostMode);
	return name;
}

sluice_code sluice_init(const sluice_config *config, sluice_runtime *rt) {
	return ENTER(goInit, config, rt);
}

sluice_code sluice_start_tasks(sluice_runtime rt) {
	return ENTER(goStartTasks, rt);
}

sluice_code sluice_rank(sluice_runtime rt, int *rank) {
	return ENTER(goRank, rt, rank);
}

sluice_code sluice_size(sluice_runtime rt, int *size) {
	return ENTER(goSize, rt, size);
}

sluice_code sluice_stats(sluice_runtime rt, sluice_value *json) {
	return ENTER(goStats, rt, json);
}

sluice_code sluice_close(sluice_runtime rt) {
	return ENTER(goClose, rt);
}

sluice_code sluice_leave(sluice_runtime rt) {
	return ENTER(goLeave, rt);
}

sluice_code sluice_abort(sluice_runtime rt, const char *reason) {
	return ENTER(goAbort, rt, reason);
}

sluice_code sluice_delay_signals(double seconds) {
	return ENTER(goDelaySignals, seconds);
}

sluice_code sluice_set_host(const sluice_host *host) {
	return ENTER(goSetHost, host);
}

sluice_code sluice_add_thread(uint64_t id, const char *name, const char *status) {
	return ENTER(goAddThread, id, name, status);
}

sluice_code sluice_add_frame(const char *function, const char *file, int line, int library) {
	return ENTER(goAddFrame, function, file, line, library);
}

sluice_code sluice_gpus(sluice_runtime rt, int *gpus, size_t capacity, size_t *count) {
	return ENTER(goGPUs, rt, gpus, capacity, count);
}

sluice_code sluice_alloc(sluice_runtime rt, int gpu, sluice_type type, int dims, const int64_t *shape, sluice_region *region) {
	return ENTER(goAlloc, rt, gpu, type, dims, shape, region);
}

sluice_code sluice_alloc_pinned(sluice_runtime rt, int gpu, sluice_type type, int dims, const int64_t *shape, sluice_region *region) {
	return ENTER(goAllocPinned, rt, gpu, type, dims, shape, region);
}

sluice_code sluice_free(sluice_runtime rt, const sluice_region *region) {
	return ENTER(goFree, rt, region);
}

sluice_code sluice_attach(sluice_runtime rt, int gpu, void *first, sluice_type type, int dims, const int64_t *shape,
                          const int64_t *strides, sluice_region *region) {
	if (!inForkedChild) {
		checkFaultHandlers();
	}
	return ENTER(goAttach, rt, gpu, (uintptr_t)first, type, dims, shape, strides, region);
}

sluice_code sluice_detach(sluice_runtime rt, const sluice_region *region, double timeout) {
	return ENTER(goDetach, rt, region, timeout);
}

sluice_code sluice_address(sluice_runtime rt, const sluice_region *region, void **first) {
	return ENTER(goAddress, rt, region, first);
}

sluice_code sluice_describe(const sluice_region *region, sluice_region_info *info) {
	return ENTER(goDescribe, region, info);
}

sluice_code sluice_range(const sluice_region *region, int dim, int64_t lo, int64_t hi, sluice_region *view) {
	return ENTER(goRange, region, dim, lo, hi, view);
}

sluice_code sluice_transpose(const sluice_region *region, const int *order, sluice_region *view) {
	return ENTER(goTranspose, region, order, view);
}

sluice_code sluice_view(const sluice_region *region, int64_t offset, sluice_type type, int dims, const int64_t *shape,
                        const int64_t *strides, sluice_region *view) {
	return ENTER(goView, region, offset, type, dims, shape, strides, view);
}

sluice_code sluice_wait(sluice_runtime rt, const sluice_event *events, size_t count, double timeout) {
	return ENTER(goWait, rt, events, count, timeout);
}

sluice_code sluice_fired(sluice_runtime rt, const sluice_event *event, int *fired) {
	return ENTER(goFired, rt, event, fired);
}

sluice_code sluice_merge(sluice_runtime rt, const sluice_event *events, size_t count, sluice_event *done) {
	return ENTER(goMerge, rt, events, count, done);
}

sluice_code sluice_cancel(sluice_runtime rt, const sluice_event *events, size_t count, sluice_event *safe) {
	return ENTER(goCancel, rt, events, count, safe);
}

sluice_code sluice_user_event(sluice_runtime rt, const char *label, sluice_event *event) {
	return ENTER(goUserEvent, rt, label, event);
}

sluice_code sluice_trigger(sluice_runtime rt, const sluice_event *event, const sluice_options *options, sluice_event *done) {
	return ENTER(goTrigger, rt, event, options, done);
}

sluice_code sluice_notify(sluice_runtime rt, const sluice_event *event, uint64_t token) {
	return ENTER(goNotify, rt, event, token);
}

sluice_code sluice_unnotify(sluice_runtime rt, uint64_t token) {
	return ENTER(goUnnotify, rt, token);
}

sluice_code sluice_next_notified(sluice_runtime rt, uint64_t *tokens, size_t capacity, size_t *count, double timeout) {
	return ENTER(goNextNotified, rt, tokens, capacity, count, timeout);
}

sluice_code sluice_record_stream(sluice_runtime rt, int gpu, void *stream, sluice_event *done) {
	return ENTER(goRecordStream, rt, gpu, (uintptr_t)stream, done);
}

sluice_code sluice_hold_stream(sluice_runtime rt, int gpu, void *stream, const sluice_event *events, size_t count) {
	return ENTER(goHoldStream, rt, gpu, (uintptr_t)stream, events, count);
}

sluice_code sluice_copy(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_options *options,
                        sluice_event *done) {
	return ENTER(goCopy, rt, dst, src, options, done);
}

sluice_code sluice_copy_fields(sluice_runtime rt, const sluice_region *dsts, const sluice_region *srcs, size_t count,
                               const sluice_options *options, sluice_event *done) {
	return ENTER(goCopyFields, rt, dsts, srcs, count, options, done);
}

sluice_code sluice_copy_blocks(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_block *blocks,
                               size_t count, const sluice_options *options, sluice_event *done) {
	return ENTER(goCopyBlocks, rt, dst, src, blocks, count, options, done);
}

sluice_code sluice_gather(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_region *index,
                          const sluice_options *options, sluice_event *done) {
	return ENTER(goGather, rt, dst, src, index, options, done);
}

sluice_code sluice_scatter(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_region *index,
                           const sluice_options *options, sluice_event *done) {
	return ENTER(goScatter, rt, dst, src, index, options, done);
}

sluice_code sluice_fill(sluice_runtime rt, const sluice_region *dst, const void *value, size_t size, const sluice_options *options,
                        sluice_event *done) {
	return ENTER(goFill, rt, dst, value, size, options, done);
}

sluice_code sluice_reduce(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                          const sluice_options *options, sluice_event *done) {
	return ENTER(goReduce, rt, dst, src, op, options, done);
}

sluice_code sluice_plan_fields(sluice_runtime rt, const sluice_region *dsts, const sluice_region *srcs, size_t count, sluice_plan *plan) {
	return ENTER(goPlanFields, rt, dsts, srcs, count, plan);
}

sluice_code sluice_plan_blocks(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_block *blocks,
                               size_t count, sluice_plan *plan) {
	return ENTER(goPlanBlocks, rt, dst, src, blocks, count, plan);
}

sluice_code sluice_plan_start(sluice_plan plan, const sluice_options *options, sluice_event *done) {
	return ENTER(goPlanStart, plan, options, done);
}

sluice_code sluice_plan_free(sluice_plan plan) {
	return ENTER(goPlanFree, plan);
}

sluice_code sluice_counter_new(sluice_runtime rt, const char *label, const int *feeders, size_t count, sluice_counter *counter) {
	return ENTER(goCounterNew, rt, label, feeders, count, counter);
}

sluice_code sluice_counter_add(sluice_runtime rt, const sluice_counter *counter, uint64_t n, const sluice_options *options,
                               sluice_event *done) {
	return ENTER(goCounterAdd, rt, counter, n, options, done);
}

sluice_code sluice_counter_reached(sluice_runtime rt, const sluice_counter *counter, uint64_t n, const sluice_options *options,
                                   sluice_event *done) {
	return ENTER(goCounterReached, rt, counter, n, options, done);
}

sluice_code sluice_counter_count(sluice_runtime rt, const sluice_counter *counter, uint64_t *count) {
	return ENTER(goCounterCount, rt, counter, count);
}

sluice_code sluice_counter_free(sluice_runtime rt, const sluice_counter *counter) {
	return ENTER(goCounterFree, rt, counter);
}

sluice_code sluice_future_get(sluice_future future, double timeout, sluice_value *value) {
	return ENTER(goFutureGet, future, timeout, value);
}

sluice_code sluice_future_free(sluice_future future) {
	return ENTER(goFutureFree, future);
}

sluice_code sluice_send(sluice_runtime rt, int to, int64_t tag, const sluice_region *src, const sluice_options *options,
                        sluice_event *done) {
	return ENTER(goSend, rt, to, tag, src, options, done);
}

sluice_code sluice_receive(sluice_runtime rt, int from, int64_t tag, const sluice_region *dst, const sluice_options *options,
                           sluice_event *done) {
	return ENTER(goReceive, rt, from, tag, dst, options, done);
}

sluice_code sluice_send_value(sluice_runtime rt, int to, int64_t tag, const char *signature, const void *value, size_t size,
                              const sluice_options *options, sluice_event *done) {
	return ENTER(goSendValue, rt, to, tag, signature, value, size, options, done);
}

sluice_code sluice_receive_value(sluice_runtime rt, int from, int64_t tag, const char *signature, const sluice_options *options,
                                 sluice_future *future, sluice_event *done) {
	return ENTER(goReceiveValue, rt, from, tag, signature, options, future, done);
}

sluice_code sluice_world(sluice_runtime rt, sluice_group *world) {
	return ENTER(goWorld, rt, world);
}

sluice_code sluice_group_new(sluice_runtime rt, const char *name, const int *ranks, size_t count, sluice_group *group) {
	return ENTER(goGroupNew, rt, name, ranks, count, group);
}

sluice_code sluice_group_free(sluice_group group) {
	return ENTER(goGroupFree, group);
}

sluice_code sluice_group_barrier(sluice_group group, const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupBarrier, group, options, done);
}

sluice_code sluice_group_named_barrier(sluice_group group, const char *name, const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupNamedBarrier, group, name, options, done);
}

sluice_code sluice_group_broadcast(sluice_group group, int root, const sluice_region *region, const sluice_options *options,
                                   sluice_event *done) {
	return ENTER(goGroupBroadcast, group, root, region, options, done);
}

sluice_code sluice_group_all_reduce(sluice_group group, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                    const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupAllReduce, group, dst, src, op, options, done);
}

sluice_code sluice_group_reduce(sluice_group group, int root, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupReduce, group, root, dst, src, op, options, done);
}

sluice_code sluice_group_reduce_scatter(sluice_group group, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                        const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupReduceScatter, group, dst, src, op, options, done);
}

sluice_code sluice_group_all_gather(sluice_group group, const sluice_region *dst, const sluice_region *src,
                                    const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupAllGather, group, dst, src, options, done);
}

sluice_code sluice_group_gather(sluice_group group, int root, const sluice_region *dst, const sluice_region *src,
                                const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupGather, group, root, dst, src, options, done);
}

sluice_code sluice_group_scatter(sluice_group group, int root, const sluice_region *dst, const sluice_region *src,
                                 const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupScatter, group, root, dst, src, options, done);
}

sluice_code sluice_group_all_to_all(sluice_group group, const sluice_region *dst, const sluice_region *src,
                                    const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupAllToAll, group, dst, src, options, done);
}

sluice_code sluice_group_all_to_all_v(sluice_group group, const sluice_region *dst, const int64_t *dst_rows, const sluice_region *src,
                                      const int64_t *src_rows, size_t count, const sluice_options *options, sluice_event *done) {
	return ENTER(goGroupAllToAllV, group, dst, dst_rows, src, src_rows, count, options, done);
}

sluice_code sluice_group_all_gather_value(sluice_group group, const char *signature, const void *value, size_t size, sluice_value *all) {
	return ENTER(goGroupAllGatherValue, group, signature, value, size, all);
}

sluice_code sluice_group_broadcast_value(sluice_group group, int root, const char *signature, const void *value, size_t size,
                                         sluice_value *result) {
	return ENTER(goGroupBroadcastValue, group, root, signature, value, size, result);
}

sluice_code sluice_group_all_reduce_value(sluice_group group, sluice_type type, void *numbers, size_t count, sluice_operator op) {
	return ENTER(goGroupAllReduceValue, group, type, numbers, count, op);
}

sluice_code sluice_register(const sluice_task *task, sluice_task_function function, void *user) {
	return ENTER(goRegister, task, function, (uintptr_t)user);
}

sluice_code sluice_spawn(sluice_runtime rt, const sluice_task *task, int rank, const void *argument, size_t size,
                         const sluice_options *options, sluice_future *future, sluice_event *done) {
	return ENTER(goSpawn, rt, task, rank, argument, size, options, future, done);
}

sluice_code sluice_task_return(const void *result, size_t size) {
	return ENTER(goTaskReturn, result, size);
}

sluice_code sluice_task_check(void) {
	return ENTER(goTaskCheck);
}

sluice_code sluice_task_stream(void **stream) {
	return ENTER(goTaskStream, stream);
}
