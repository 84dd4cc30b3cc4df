// The interface through which tests control the stand-in. ../../control.go documents it.

#ifndef STANDIN_CONTROL_H
#define STANDIN_CONTROL_H

#include <stdint.h>

#pragma GCC visibility push(default)

struct standin_counts {
	int64_t allocations, imports, pins, streams, events, graphs, retains;
	int64_t queued, blocked;
	int64_t copies, copies_2d, copies_3d, unpinned_copies, refused_copies, memsets;
	int64_t event_records, event_queries, driver_allocations, peer_enables, refusals;
	int64_t ipc_exports, ipc_opens, rdma_flushes;
	char last_refusal[160];
};

enum standin_work_kind { STANDIN_HTOD, STANDIN_DTOH, STANDIN_DTOD, STANDIN_HTOH, STANDIN_MEMSET };

struct standin_work {
	int kind, gpu, by_app;
	uint64_t stream;
	int64_t bytes, queued_ns, finished_ns;
};

enum standin_order {
	STANDIN_PAUSE,
	STANDIN_RESUME,
	STANDIN_REFUSE_IPC,
	STANDIN_ALLOW_IPC,
	STANDIN_DENY_PEER_ACCESS,
	STANDIN_END_APP,
};

int standin_configure(int gpus, int64_t memory_bytes);
int standin_show(const int *physical, int gpus);
void standin_order_rdma(int ordering, int can_flush);
void standin_refuse_to_open(uint64_t base);
void standin_order(enum standin_order order);
int standin_fail(int ordinal, int code);
void standin_fail_call(const char *symbol, int code, int skip);
void standin_hang_call(const char *symbol, int delta);
int standin_current_gpu(void);
int standin_capture_mode(void);
void standin_count(struct standin_counts *counts);
// standin_record returns the record's length, or -1 if it has overflowed.
int64_t standin_record(struct standin_work *work, int64_t capacity);

enum standin_action {
	STANDIN_APP_START,
	STANDIN_APP_ALLOC,
	STANDIN_APP_FREE,
	STANDIN_APP_WRITE,
	STANDIN_APP_RDMA_WRITE,
	STANDIN_APP_READ,
	STANDIN_APP_NEW_STREAM,
	STANDIN_APP_QUERY,
	STANDIN_APP_MEMSET,
	STANDIN_APP_COPY,
	STANDIN_APP_KERNEL,
	STANDIN_APP_FINISH,
	STANDIN_APP_BEGIN_CAPTURE,
	STANDIN_APP_END_CAPTURE,
};

// A request holds an action's arguments. What the action makes (a pointer, a
// stream or a kernel's number) comes back in value.
struct standin_request {
	uint64_t stream, p, src, bytes, value;
};

// standin_app acts as the application would, and returns a CUresult.
int standin_app(int ordinal, enum standin_action action, struct standin_request *request, void *data);

#pragma GCC visibility pop

#endif
