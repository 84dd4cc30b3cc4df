// The stand-in's state. One mutex guards all of it. A stream's thread releases the mutex only while it moves bytes
// or waits.

#ifndef STANDIN_STATE_H
#define STANDIN_STATE_H

#include <pthread.h>
#include <stdbool.h>

#include "api.h"
#include "control.h"
#include "host.h"

// Far below a real GPU's 2 GiB, so that tests reach it cheaply.
enum { MAX_PITCH = 1 << 20 };

// A GPU and its primary context are one thing here.
struct CUctx_st {
	int retains;
	bool app_retained;
	size_t used_bytes;
	CUresult sticky; // Once set, it stays for the life of the library.
	uint64_t peers;  // A bit for each GPU to which access is enabled.
	int holds;       // The sum over its streams.
	CUstream legacy; // Made on first use.
};

// ALLOCATION, IMPORT and ALIAS are the kinds that have device addresses. An
// alias is the device's view of a pin.
enum kind { ALLOCATION, IMPORT, ALIAS, PIN, STREAM, EVENT, GRAPH, KINDS };

// An object is anything that a context owns. It covers a range of addresses, by which it is looked up. A handle is
// never dereferenced before that lookup has succeeded.
struct object {
	enum kind kind;
	uintptr_t base;
	size_t bytes;
	CUcontext owner;
	bool by_app;

	// The rest is for memory.
	int uses;              // Queued operations that touch it.
	char *backing;         // Where the bytes really are.
	size_t reserved_bytes; // Of device addresses.
	int gpu;               // The ordinal of the GPU where it lies; for an import, not always the owner.
	int file;              // Behind an allocation or an import.
	uint64_t inode;        // Of file. It tells apart allocations at one address.
	int opens;             // Of an import.
	struct object *twin;   // A pin's alias, or an alias's pin.
};

// A table holds objects that do not overlap, sorted by address.
struct table {
	struct object **items;
	size_t length, capacity;
};

// An end is one side of an operation as the caller names it.
struct end {
	CUmemorytype type;
	uintptr_t address;
	size_t pitch, slice_bytes;
};

// A side is an end as the host can reach it.
struct side {
	char *first;
	size_t pitch, slice_bytes;
	struct object *memory; // NULL for pageable host memory.
};

struct extent {
	size_t width, rows, slices; // The width is in bytes.
};

enum op_kind { COPY, FILL, VALUE_WAIT, KERNEL };

struct op {
	struct op *next;
	enum op_kind kind;
	struct side dst, src;
	struct extent extent;
	uint32_t value; // A fill's four bytes, the value awaited, or a kernel's number.
	bool released;  // A kernel that has been told to finish.
	bool by_app;
	int64_t queued_ns;
	uint64_t number; // Its place among the ops of all streams, from 1.
};

struct CUstream_st {
	struct object object;
	CUstream next; // In state.streams.
	pthread_cond_t work;
	struct op *head, *tail;
	uint64_t queued, finished; // Running totals of ops.
	int holds;                 // Value waits and kernels that have not ended.
	int references;            // Its handle, its thread, events and waiting callers.
	bool serving;              // It has a thread.
	bool destroyed;

	CUstreamCaptureStatus capture; // The next two hold while it is not NONE.
	CUstreamCaptureMode capture_mode;
	pthread_t capturer;
};

struct state {
	pthread_mutex_t mutex;
	pthread_cond_t progress; // Broadcast whenever an op or a hang ends.

	bool configured, initialized;
	int gpu_count;
	bool renumbered;        // If not, an ordinal is the GPU's number on the host.
	int physical[MAX_GPUS]; // That number, by ordinal.
	size_t memory_bytes;
	struct CUctx_st gpus[MAX_GPUS];
	struct table tables[KINDS];
	CUstream streams; // All, also the legacy and the destroyed ones that still run.

	bool paused, ipc_refused, peers_denied;
	uint64_t unopenable; // Its owner's address of an allocation that cannot be opened.
	int rdma_ordering;   // A CUGPUDirectRDMAWritesOrdering.
	bool cannot_flush;
	uint64_t ops_queued;
	int halts;   // Callers that are waiting in queues_halt.
	int running; // Ops whose bytes are moving now.

	struct standin_counts counts; // The counts that cannot be derived from the tables.
};

extern struct state state;
extern __thread CUcontext current;
extern __thread bool in_app;         // This thread acts for the application.
extern __thread const char *calling; // The driver call that this thread is in.

static inline int ordinal_of(CUcontext gpu) { return gpu - state.gpus; }

static inline int physical_of(int ordinal) { return state.renumbered ? state.physical[ordinal] : ordinal; }

static inline void unlock(pthread_mutex_t **mutex) { pthread_mutex_unlock(*mutex); }

// LOCK holds the mutex until the enclosing block ends.
#define LOCK() \
	pthread_mutex_t *held __attribute__((cleanup(unlock))) = &state.mutex; \
	pthread_mutex_lock(held)

#define TRY(call) \
	do { \
		CUresult result = (call); \
		if (result != CUDA_SUCCESS) return result; \
	} while (0)

// REQUIRE refuses a call that breaks a rule. Failures that a correct caller
// may meet, such as a full GPU, are returned plainly and so are not counted.
#define REQUIRE(condition, error, complaint) \
	do { \
		if (!(condition)) return refuse(CUDA_ERROR_##error, complaint); \
	} while (0)

// ENTER starts every driver call: it locks the mutex, and checks what the call needs. NEED_NO_CAPTURE is
// NEED_CONTEXT for the calls that cuda.h describes as potentially unsafe during a capture. cuda.h does not list
// them, so here they are all the calls that allocate, free, map, pin, query or wait.
enum need { NEED_NOTHING, NEED_INIT, NEED_CONTEXT, NEED_NO_CAPTURE };
#define ENTER(need) \
	LOCK(); \
	TRY(admit(__func__, need))

// All of these but execute are called with the mutex held. Those marked "Waits" may release it meanwhile.

CUresult admit(const char *symbol, enum need need); // Waits.
CUresult refuse(CUresult code, const char *complaint);

CUresult initialize(void);
CUresult device_check(CUdevice device);

CUresult injected_fault(const char *symbol); // Waits.
void fail_if_due(void);                      // Waits.
size_t bytes_left_out(size_t width);

void *must_calloc(size_t bytes);
void table_add(struct object *object);
void table_remove(struct object *object);
struct object *table_overlapping(enum kind kind, uintptr_t base, size_t bytes);
struct object *table_at(enum kind kind, uintptr_t base);
struct object new_object(enum kind kind, uintptr_t base, size_t bytes);
void reclaim(CUcontext gpu, bool by_app); // Waits.

struct object *address_claim(enum kind kind, size_t bytes, uintptr_t avoid);
void address_release(struct object *memory);
struct object *device_memory(uintptr_t base, size_t bytes);
CUresult resolve(struct side *side, struct end end, struct extent extent);

CUresult memory_alloc(CUdeviceptr *p, size_t bytes);
CUresult memory_free(CUdeviceptr p); // Waits.
struct object *memory_map(enum kind kind, int file, size_t bytes, uintptr_t avoid);
void memory_destroy(struct object *memory);
void pin_destroy(struct object *pin);

bool ipc_revoke(struct object *allocation);
void ipc_abandon(CUcontext gpu);

CUresult copy_linear(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream); // Waits.
CUresult fill(CUdeviceptr dst, size_t pitch, uint32_t value, size_t element_bytes, size_t count, size_t rows,
	CUstream stream);

CUresult stream_create(CUstream *created, unsigned flags);
CUresult stream_find(CUstream *stream);
CUresult stream_query(CUstream stream);
void stream_destroy(CUstream stream);
void stream_release(CUstream stream);

CUresult capture_begin(CUstream stream, CUstreamCaptureMode mode);
CUresult capture_end(CUstream stream);
CUresult capture_allows_unsafe_call(void);

void rdma_write(const struct side *side, const void *data, size_t bytes);
// rdma_land stores the RDMA writes to memory that op sees on gpu, or all if op is NULL.
void rdma_land(const struct object *memory, const struct op *op, CUcontext gpu);

void queue_push(CUstream stream, struct op op);
void queue_wake(CUstream stream);
void queues_wake(void);
void queues_halt(void); // Waits.

void execute(const struct op *op);
void record_add(CUstream stream, const struct op *op);
void event_destroy(struct object *event);
void app_end(void); // Waits.

#endif
