/*
 * The C interface of Sluice, for C99 and C++. docs/c.md is the guide, and the rest of the manual says what each
 * operation does. These rules hold for every function:
 *
 * - It returns SLUICE_OK or an error code, unless it returns text. sluice_error_message then says what went wrong.
 * - It may be called from any thread. In a forked child it fails with SLUICE_ERR_FORKED.
 * - It keeps none of its arguments, unless its comment says so.
 * - A null pointer is SLUICE_ERR_INVALID, unless the comment allows one. The options and the `done` event of an
 *   operation may always be null, and so may an array whose count is 0.
 * - An operation that is refused returns the error at once, and sets *done to an event that has failed with it. Any
 *   later failure comes from sluice_wait, or from sluice_close if nobody waited.
 */
#ifndef SLUICE_H
#define SLUICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

/* The numbers never change. */
typedef enum sluice_code {
	SLUICE_OK = 0,
	SLUICE_ERR_INVALID = 1,       /* A bad shape, type, memory or other argument. */
	SLUICE_ERR_HANDLE = 2,        /* A handle that was freed, is damaged, or belongs to another job. */
	SLUICE_ERR_OUT_OF_MEMORY = 3, /* An allocation that does not fit. */
	SLUICE_ERR_GPU = 4,           /* A failure of a GPU or its driver. */
	SLUICE_ERR_CLOSED = 5,        /* A call that came after the runtime was closed. */
	SLUICE_ERR_NOT_SUBMITTED = 6, /* An operation that was interrupted before it was admitted. It did nothing. */
	SLUICE_ERR_FORGOTTEN = 7,     /* An old event whose result the rank no longer knows. */
	SLUICE_ERR_MISMATCH = 8,      /* Ranks disagree about a collective, a task or a message. */
	SLUICE_ERR_VERDICT = 9,       /* The watchdog has given a verdict. See sluice_error_report. */
	SLUICE_ERR_USAGE = 10,        /* A bad flag or environment variable. */
	SLUICE_ERR_CANCELED = 11,     /* An operation that sluice_cancel ended, or one that depends on it. */
	SLUICE_ERR_TASK = 12,         /* A task that failed with an error of the application's. */
	SLUICE_ERR_LIMIT = 13,        /* An operation that would have waited for ever at -ll:inflight. It did nothing. */
	SLUICE_ERR_TIMEOUT = 32,      /* A wait whose time ran out. The operations go on. */
	SLUICE_ERR_INTERRUPTED = 33,  /* A wait that sluice_set_interrupt ended. The operations go on. */
	SLUICE_ERR_FORKED = 34,       /* A call in a child that was forked after the library was loaded. */
	SLUICE_ERR_SYSTEM = 35        /* Anything else, such as ranks that cannot reach each other at start-up. */
} sluice_code;

/* These describe the calling thread's last error. The text stays valid until that thread's next error. */
const char *sluice_error_message(void);
/* The watchdog's report, as it is printed and as JSON. Both are "" unless the error was SLUICE_ERR_VERDICT. */
const char *sluice_error_report(void);
const char *sluice_error_report_json(void);

/* Returns a name such as "SLUICE_ERR_HANDLE". */
const char *sluice_code_name(sluice_code code);
/* Returns the status that a program should exit with: 0, 70 for a verdict, 2 for bad usage, and otherwise 1. */
int sluice_exit_status(sluice_code code);
/* Returns the library's version. */
const char *sluice_version(void);

/* Handles */

/* These name objects of this process. They are numbers that are never reused, so a stale one is an error. */
typedef struct sluice_runtime { uint64_t id; } sluice_runtime;
typedef struct sluice_group { uint64_t id; } sluice_group;
typedef struct sluice_plan { uint64_t id; } sluice_plan;
typedef struct sluice_future { uint64_t id; } sluice_future;

/*
 * These are plain values that need no freeing, and that any rank of the job can use. Their bytes are their encoding,
 * so you can send them by MPI or put them in a task's argument. An event of all zeros has already succeeded.
 */
typedef struct sluice_region { unsigned char bytes[106]; } sluice_region;
typedef struct sluice_event { unsigned char bytes[20]; } sluice_event;
typedef struct sluice_counter { unsigned char bytes[16]; } sluice_counter;

/* Bytes that the library has allocated, followed by a NUL that size does not count. */
typedef struct sluice_value {
	void *data;
	size_t size;
} sluice_value;

/* Frees the bytes and clears *value. It accepts a null pointer and a cleared value. */
void sluice_value_free(sluice_value *value);

/* A timeout is in seconds. A negative one sets no limit, and 0 only tests. */
#define SLUICE_FOREVER (-1.0)

/* Starting and ending */

/* Clear the whole structure, and then set the fields that you need. */
typedef struct sluice_config {
	/* The arguments of main. Sluice removes its own flags from them, as MPI_Init may. */
	int *argc;
	char ***argv;
	/* The program's defaults, as in "-wd:timeout 30s". SLUICE_ARGS and the command line override them. */
	const char *flags;
	/*
	 * If all_gather is set, the process becomes rank `rank` of `size`, and Sluice looks for no launcher. sluice_init
	 * calls it once, on the calling thread. Like MPI_Allgather it must fill `all` with `bytes` bytes from each rank, in
	 * order, and return 0 for success.
	 */
	int rank, size;
	int (*all_gather)(const void *own, void *all, size_t bytes, void *user);
	/* Called with each verdict's report, in order, on a thread of Sluice's, once the verdict has taken effect. */
	void (*on_report)(const char *text, const char *json, void *user);
	void *user;
	/* If this is set, the rank starts no task until sluice_start_tasks, so that it can first set up what they use. */
	int hold_tasks;
	/* These must be zero. */
	void *reserved[4];
} sluice_config;

/* Joins this process to its job, and returns once every rank has. config may be null. */
sluice_code sluice_init(const sluice_config *config, sluice_runtime *rt);
sluice_code sluice_start_tasks(sluice_runtime rt);
sluice_code sluice_rank(sluice_runtime rt, int *rank);
sluice_code sluice_size(sluice_runtime rt, int *size);
/* Returns the rank's counts as JSON, with the fields of Go's runtime.Stats. */
sluice_code sluice_stats(sluice_runtime rt, sluice_value *json);

/*
 * Ends this rank's part in the job, like MPI_Finalize, and frees its regions and all the runtime's handles. It waits
 * for every rank and every operation. It returns the verdict if there was one, or else the first failure that nobody
 * waited for. If it is interrupted, it goes on in the background and may be called again.
 */
sluice_code sluice_close(sluice_runtime rt);
/* Like sluice_close, but the addresses of the rank's regions stay valid until a later sluice_close. */
sluice_code sluice_leave(sluice_runtime rt);
/*
 * Ends the whole job with a report that gives the reason, like MPI_Abort. It returns SLUICE_ERR_VERDICT once the other
 * ranks have been told, or SLUICE_ERR_CLOSED if this rank's part had ended already.
 */
sluice_code sluice_abort(sluice_runtime rt, const char *reason);

/*
 * Gives the watchdog up to this many seconds, at most 60, to print its report before SIGTERM or abort ends the process.
 * Launchers such as mpirun and torchrun send SIGTERM as soon as one rank has died. This installs a handler for SIGTERM,
 * unless the program has its own, and one for SIGABRT, which then calls any earlier one. Pass 0 to end the delays.
 */
sluice_code sluice_delay_signals(double seconds);

/*
 * While a call on this thread waits, Sluice calls interrupted(user) on the same thread ten times a second. If that
 * returns nonzero, the call fails with SLUICE_ERR_INTERRUPTED, or SLUICE_ERR_NOT_SUBMITTED if it was waiting to submit.
 * A null function removes the setting.
 */
sluice_code sluice_set_interrupt(int (*interrupted)(void *user), void *user);

/*
 * Gives the source line that reports show for this thread's next call. Only the functions that have a macro at the end
 * of this file use the line, and those macros call this for you. file must stay valid until that call.
 */
void sluice_at(const char *file, int line);

/* Other languages. These are for a binding, so that reports show its stacks and a verdict lets it clean up. */

/* A verdict that ends the job. The texts are those of sluice_error_message, sluice_error_report and its JSON form. */
typedef struct sluice_ending {
	const char *message, *report, *json;
	/* The seconds after which Sluice ends the process. */
	double grace;
	/* Set if the verdict is that the job waits for this rank's own code. */
	int stalled_here;
} sluice_ending;

/* Clear the whole structure, and then set the fields that you need. The functions run on threads of Sluice's. */
typedef struct sluice_host {
	/* Names the program in journals and traces, in place of the executable. */
	const char *program;
	/*
	 * Describes the language's threads by the two functions below, the most important thread first. One call runs at a
	 * time. A report waits 0.7 s for it, and a call that makes a bad memory access is abandoned.
	 */
	void (*stacks)(void *user);
	/* Called before a verdict that ends the job makes any operation fail. It must not block. */
	void (*ending)(const sluice_ending *ending, void *user);
	void *user;
	/* Called before a report, to submit any operations that the host has queued. The report waits at most 0.1 s for it. */
	void (*flush)(void *user);
	/* These must be zero. */
	void *reserved[4];
} sluice_host;

/* Copies the structure, for every runtime of the process. Call it before sluice_init. */
sluice_code sluice_set_host(const sluice_host *host);
/* Starts a thread's stack. id is its pthread_t. status, such as "waiting for a lock", and name may be null. */
sluice_code sluice_add_thread(uint64_t id, const char *name, const char *status);
/* Adds a frame to that stack, the innermost first. Set `library` unless it is in the program's own code. */
sluice_code sluice_add_frame(const char *function, const char *file, int line, int library);

/* Memory */

#define SLUICE_MAX_DIMS 4
/* A `gpu` argument is a CUDA device number, or this for host memory. */
#define SLUICE_HOST (-1)

/* The type of a region's elements. */
typedef int64_t sluice_type;
#define SLUICE_BOOL 1
#define SLUICE_INT8 2
#define SLUICE_INT16 3
#define SLUICE_INT32 4
#define SLUICE_INT64 5
#define SLUICE_UINT8 6
#define SLUICE_UINT16 7
#define SLUICE_UINT32 8
#define SLUICE_UINT64 9
#define SLUICE_FLOAT16 10
#define SLUICE_BFLOAT16 11
#define SLUICE_FLOAT32 12
#define SLUICE_FLOAT64 13
#define SLUICE_COMPLEX64 14
#define SLUICE_COMPLEX128 15
/* Elements of any content, such as structs. They can be copied to and from any type of their size, but not reduced. */
#define SLUICE_OPAQUE(bytes) (-(sluice_type)(bytes))

typedef struct sluice_region_info {
	int rank, gpu, dims;
	/* Elements that a Go program made from an array or a struct are SLUICE_OPAQUE. */
	sluice_type type;
	int64_t element_bytes;
	int64_t shape[SLUICE_MAX_DIMS];
	/* Strides are in bytes, here and everywhere. */
	int64_t strides[SLUICE_MAX_DIMS];
	/* All views of one allocation or attachment have the same id, and no other region of that rank has it. */
	uint64_t id;
} sluice_region_info;

/* Stores the first `capacity` device numbers of this rank's GPUs, and their count. With none, the error says why. */
sluice_code sluice_gpus(sluice_runtime rt, int *gpus, size_t capacity, size_t *count);

/* Allocates a row-major array of zeros. Other ranks of the host can map it, which makes their copies fastest. */
sluice_code sluice_alloc(sluice_runtime rt, int gpu, sluice_type type, int dims, const int64_t *shape, sluice_region *region);
/* Allocates host memory that is page-locked for this rank's GPUs. gpu is any of them. */
sluice_code sluice_alloc_pinned(sluice_runtime rt, int gpu, sluice_type type, int dims, const int64_t *shape, sluice_region *region);
/* Frees an allocation. Give the whole region, and not a part of it. */
sluice_code sluice_free(sluice_runtime rt, const sluice_region *region);

/*
 * Makes a region of the application's own memory, which must stay valid until sluice_detach or sluice_close. Null
 * strides mean row-major order. Each stride must be positive, and step over all that the smaller strides reach, as in
 * any slice or transpose of a C or Fortran array. The memory may be part of other regions too. Sluice refuses an
 * operation whose source and destination overlap in that way only if the rank that owns them submits it.
 */
sluice_code sluice_attach(sluice_runtime rt, int gpu, void *first, sluice_type type, int dims, const int64_t *shape,
                          const int64_t *strides, sluice_region *region);
/* Returns once nothing touches the memory. After a timeout or a verdict the memory must stay valid; call it again. */
sluice_code sluice_detach(sluice_runtime rt, const sluice_region *region, double timeout);

/* Returns the host or device address of the first element of one of this rank's regions. It is null if that is empty. */
sluice_code sluice_address(sluice_runtime rt, const sluice_region *region, void **first);

/* These work on any rank's region. A view shares its region's memory, and may be stored over it. */
sluice_code sluice_describe(const sluice_region *region, sluice_region_info *info);
/* Keeps the indices from lo up to, but not including, hi in one dimension. */
sluice_code sluice_range(const sluice_region *region, int dim, int64_t lo, int64_t hi, sluice_region *view);
/* Dimension d of the view is dimension order[d] of the region. A null order reverses them. */
sluice_code sluice_transpose(const sluice_region *region, const int *order, sluice_region *view);
/*
 * Makes any array that lies between the region's first and last bytes, and starts `offset` bytes after the first. So
 * it can reshape, step, take a field of a struct, or read the bytes as another type. Strides are as for sluice_attach.
 */
sluice_code sluice_view(const sluice_region *region, int64_t offset, sluice_type type, int dims, const int64_t *shape,
                        const int64_t *strides, sluice_region *view);

/* The settings of an operation */

/* The way that an operation's bytes went. sluice_path_name returns a name such as "mapped" or "tcp". */
typedef uint8_t sluice_path;
const char *sluice_path_name(sluice_path path);

/* What a receive was matched with, like an MPI_Status. length counts elements, and is 1 for a value. */
typedef struct sluice_message {
	int64_t source, tag, length, bytes;
} sluice_message;

/* Clear the whole structure, and then set the fields that you need. */
typedef struct sluice_options {
	/* The operation starts once these events have fired. If one fails, it does nothing and fails with that error. */
	const sluice_event *after;
	size_t after_count;
	/* Names the operation in errors, logs and reports. */
	const char *label;
	/* A copy, a fill or a reduction adds 1 to this counter of the destination's rank once its bytes are visible. */
	const sluice_counter *signal;
	/* These are written before the event fires, so they must stay valid until then. */
	sluice_path *path;
	sluice_message *message;
	/* A task runs on this GPU of its rank, with a stream. See sluice_task_stream. */
	const int *gpu;
	/* A W3C traceparent header, which makes the operation's span a child of the application's. */
	const char *traceparent;
	/* A task starts before the queued tasks of lower priority. */
	int priority;
	/* Tells the watchdog that a receive may wait for any time, as one for the next request to a service does. */
	int listening;
	/*
	 * The seconds that a collective, a send or a receive may wait for the other ranks before the watchdog gives a verdict.
	 * The watchdog also warns of such a wait even while ranks compute. SLUICE_FOREVER gives only the warning, and 0 neither.
	 */
	double expect;
	/* These must be zero. */
	void *reserved[4];
} sluice_options;

/* Events */

/* Returns once all the events have fired, with the first of their failures. */
sluice_code sluice_wait(sluice_runtime rt, const sluice_event *events, size_t count, double timeout);
/* Says whether one of this rank's events has fired. If the event failed, sluice_wait or sluice_close returns the error. */
sluice_code sluice_fired(sluice_runtime rt, const sluice_event *event, int *fired);
/* Makes an event that fires once all the events have. */
sluice_code sluice_merge(sluice_runtime rt, const sluice_event *events, size_t count, sluice_event *done);
/* Fails the events' operations unless they have ended. *safe succeeds once their memory is safe to reuse. safe may be null. */
sluice_code sluice_cancel(sluice_runtime rt, const sluice_event *events, size_t count, sluice_event *safe);
/* Returns an event that fires once the operations behind this thread's last error have stopped using their memory. */
sluice_code sluice_error_memory_safe(sluice_event *safe);

/* Makes an event that any rank can fire with sluice_trigger. label may be null. */
sluice_code sluice_user_event(sluice_runtime rt, const char *label, sluice_event *event);
sluice_code sluice_trigger(sluice_runtime rt, const sluice_event *event, const sluice_options *options, sluice_event *done);

/*
 * For event loops. sluice_notify puts a token in the runtime's queue once the event has fired. Until then the watchdog
 * counts it as a wait, unless sluice_unnotify withdraws it. sluice_next_notified waits until the queue has tokens, and
 * takes up to `capacity`. It fails with SLUICE_ERR_CLOSED once the rank has left the job and the queue is empty.
 */
sluice_code sluice_notify(sluice_runtime rt, const sluice_event *event, uint64_t token);
sluice_code sluice_unnotify(sluice_runtime rt, uint64_t token);
sluice_code sluice_next_notified(sluice_runtime rt, uint64_t *tokens, size_t capacity, size_t *count, double timeout);

/* CUDA streams. A stream is a cudaStream_t or a CUstream. */

/* Makes an event that fires once the work now on the stream has finished. */
sluice_code sluice_record_stream(sluice_runtime rt, int gpu, void *stream, sluice_event *done);
/* Makes later work on the stream wait for the events. It may block; docs/gpu.md says when. */
sluice_code sluice_hold_stream(sluice_runtime rt, int gpu, void *stream, const sluice_event *events, size_t count);

/* Copies. The regions may be on any ranks. *done fires when the bytes are visible at the destination. */

typedef enum sluice_operator {
	SLUICE_SUM = 1,
	SLUICE_PRODUCT = 2,
	SLUICE_MIN = 3,
	SLUICE_MAX = 4,
	SLUICE_AVERAGE = 5, /* Only for collectives. */
	SLUICE_AND = 6,     /* The bitwise operators are for integers. */
	SLUICE_OR = 7,
	SLUICE_XOR = 8
} sluice_operator;

/* `count` rows, from row `src` of the source to row `dst` of the destination. Row i is all with the first index i. */
typedef struct sluice_block {
	int64_t dst, src, count;
} sluice_block;

sluice_code sluice_copy(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_options *options,
                        sluice_event *done);
/* Copies each srcs[i] to dsts[i]. All sources must lie in one memory, and all destinations in one. */
sluice_code sluice_copy_fields(sluice_runtime rt, const sluice_region *dsts, const sluice_region *srcs, size_t count,
                               const sluice_options *options, sluice_event *done);
sluice_code sluice_copy_blocks(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_block *blocks,
                               size_t count, const sluice_options *options, sluice_event *done);
/* Copies row index[i] of src to row i of dst. index is a region of 32-bit or 64-bit integers. */
sluice_code sluice_gather(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_region *index,
                          const sluice_options *options, sluice_event *done);
/* Copies row i of src to row index[i] of dst. */
sluice_code sluice_scatter(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_region *index,
                           const sluice_options *options, sluice_event *done);
/* Sets every element to *value, whose size must be that of an element. */
sluice_code sluice_fill(sluice_runtime rt, const sluice_region *dst, const void *value, size_t size, const sluice_options *options,
                        sluice_event *done);
/* Combines src into dst, as in dst += src. Any number of reductions may write the same elements at once. */
sluice_code sluice_reduce(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                          const sluice_options *options, sluice_event *done);

/* A plan is a copy that is checked once and started many times. */
sluice_code sluice_plan_fields(sluice_runtime rt, const sluice_region *dsts, const sluice_region *srcs, size_t count, sluice_plan *plan);
sluice_code sluice_plan_blocks(sluice_runtime rt, const sluice_region *dst, const sluice_region *src, const sluice_block *blocks,
                               size_t count, sluice_plan *plan);
sluice_code sluice_plan_start(sluice_plan plan, const sluice_options *options, sluice_event *done);
sluice_code sluice_plan_free(sluice_plan plan);

/* Counters */

/* The feeders are the ranks that will signal the counter. With none, every rank is one. label may be null. */
sluice_code sluice_counter_new(sluice_runtime rt, const char *label, const int *feeders, size_t count, sluice_counter *counter);
sluice_code sluice_counter_add(sluice_runtime rt, const sluice_counter *counter, uint64_t n, const sluice_options *options,
                               sluice_event *done);
/* These three are for the counter's own rank. *done fires once the count is at least n. */
sluice_code sluice_counter_reached(sluice_runtime rt, const sluice_counter *counter, uint64_t n, const sluice_options *options,
                                   sluice_event *done);
sluice_code sluice_counter_count(sluice_runtime rt, const sluice_counter *counter, uint64_t *count);
sluice_code sluice_counter_free(sluice_runtime rt, const sluice_counter *counter);

/*
 * Values
 *
 * Tasks, and the calls whose names end in _value, carry encoded values. A signature such as "{int,[]float64,Region}"
 * names the encoding, and ranks must agree on it. docs/encoding.md describes both. The library checks every value
 * against its signature, so the bytes that you are given are well formed.
 */

/* Waits for a task or for sluice_receive_value, and returns a copy of the value. It may be called again. */
sluice_code sluice_future_get(sluice_future future, double timeout, sluice_value *value);
/* Frees a future, which does not cancel its operation. A call that returned an error has made no future to free. */
sluice_code sluice_future_free(sluice_future future);

/* Messages */

#define SLUICE_ANY_SOURCE INT32_MIN
#define SLUICE_ANY_TAG (INT32_MIN + 1)

/* Like MPI_Issend and MPI_Irecv. Each region must be the calling rank's. */
sluice_code sluice_send(sluice_runtime rt, int to, int64_t tag, const sluice_region *src, const sluice_options *options,
                        sluice_event *done);
sluice_code sluice_receive(sluice_runtime rt, int from, int64_t tag, const sluice_region *dst, const sluice_options *options,
                           sluice_event *done);
sluice_code sluice_send_value(sluice_runtime rt, int to, int64_t tag, const char *signature, const void *value, size_t size,
                              const sluice_options *options, sluice_event *done);
sluice_code sluice_receive_value(sluice_runtime rt, int from, int64_t tag, const char *signature, const sluice_options *options,
                                 sluice_future *future, sluice_event *done);

/* Collectives. A root is a rank of the job. A region that only the root uses may be null on the other members. */

/* Returns the group of all ranks, which needs no freeing. */
sluice_code sluice_world(sluice_runtime rt, sluice_group *world);
/* Each member calls this with the same name and the same ranks in the same order. It sends nothing. */
sluice_code sluice_group_new(sluice_runtime rt, const char *name, const int *ranks, size_t count, sluice_group *group);
/* Frees the handle. The group's unfinished collectives go on. */
sluice_code sluice_group_free(sluice_group group);

/* These start a collective on the members' own regions. */
sluice_code sluice_group_barrier(sluice_group group, const sluice_options *options, sluice_event *done);
/*
 * Members that give different names have made different calls. The name is one line of at most 200 bytes. These
 * barriers run in batches, so *done may fire 0.2 s late.
 */
sluice_code sluice_group_named_barrier(sluice_group group, const char *name, const sluice_options *options, sluice_event *done);
sluice_code sluice_group_broadcast(sluice_group group, int root, const sluice_region *region, const sluice_options *options,
                                   sluice_event *done);
sluice_code sluice_group_all_reduce(sluice_group group, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                    const sluice_options *options, sluice_event *done);
sluice_code sluice_group_reduce(sluice_group group, int root, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                const sluice_options *options, sluice_event *done);
sluice_code sluice_group_reduce_scatter(sluice_group group, const sluice_region *dst, const sluice_region *src, sluice_operator op,
                                        const sluice_options *options, sluice_event *done);
sluice_code sluice_group_all_gather(sluice_group group, const sluice_region *dst, const sluice_region *src,
                                    const sluice_options *options, sluice_event *done);
sluice_code sluice_group_gather(sluice_group group, int root, const sluice_region *dst, const sluice_region *src,
                                const sluice_options *options, sluice_event *done);
sluice_code sluice_group_scatter(sluice_group group, int root, const sluice_region *dst, const sluice_region *src,
                                 const sluice_options *options, sluice_event *done);
sluice_code sluice_group_all_to_all(sluice_group group, const sluice_region *dst, const sluice_region *src,
                                    const sluice_options *options, sluice_event *done);
/* dst_rows and src_rows each hold `count` numbers of rows, one for each member. */
sluice_code sluice_group_all_to_all_v(sluice_group group, const sluice_region *dst, const int64_t *dst_rows, const sluice_region *src,
                                      const int64_t *src_rows, size_t count, const sluice_options *options, sluice_event *done);

/* These block. The first returns every member's value, one after another in the group's order. */
sluice_code sluice_group_all_gather_value(sluice_group group, const char *signature, const void *value, size_t size, sluice_value *all);
/* Only the root's value is read. */
sluice_code sluice_group_broadcast_value(sluice_group group, int root, const char *signature, const void *value, size_t size,
                                         sluice_value *result);
/* Combines `count` numbers in place, and leaves them as they were if it fails. */
sluice_code sluice_group_all_reduce_value(sluice_group group, sluice_type type, void *numbers, size_t count, sluice_operator op);

/* Tasks */

/* Ranks find a task by its name. The other two fields are signatures, and null stands for "{}", which has no bytes. */
typedef struct sluice_task {
	const char *name, *argument, *result;
} sluice_task;

/*
 * The function of a task. It runs on a thread of Sluice's, and must not leave by longjmp or by an exception. Any
 * code but SLUICE_OK fails the task with the thread's last error. While it waits inside Sluice, other tasks run.
 */
typedef sluice_code (*sluice_task_function)(sluice_runtime rt, const void *argument, size_t size, void *user);

/* Makes a task known to every runtime of the process. Call it before any rank can spawn it, as before sluice_init. */
sluice_code sluice_register(const sluice_task *task, sluice_task_function function, void *user);
/* Asks a rank to run a task. Only that rank need have registered it. future may be null, which drops the result. */
sluice_code sluice_spawn(sluice_runtime rt, const sluice_task *task, int rank, const void *argument, size_t size,
                         const sluice_options *options, sluice_future *future, sluice_event *done);

/* These are for the thread that runs a task's function. The first copies the task's result. */
sluice_code sluice_task_return(const void *result, size_t size);
/* Makes the message the thread's last error, and returns SLUICE_ERR_TASK for the function to return. */
sluice_code sluice_task_fail(const char *message);
/* Returns SLUICE_OK, or the error with which sluice_cancel or a verdict has asked the task to stop. */
sluice_code sluice_task_check(void);
/* Returns the stream of a task that runs on a GPU. The task completes when the work on that stream has. */
sluice_code sluice_task_stream(void **stream);

#ifdef __cplusplus
}
#endif

/* The calls that a report can name record their source line. Define SLUICE_NO_SITES to do without these macros. */
#ifndef SLUICE_NO_SITES
#define SLUICE_HERE(call) (sluice_at(__FILE__, __LINE__), call)
#define sluice_close(...) SLUICE_HERE(sluice_close(__VA_ARGS__))
#define sluice_leave(...) SLUICE_HERE(sluice_leave(__VA_ARGS__))
#define sluice_abort(...) SLUICE_HERE(sluice_abort(__VA_ARGS__))
#define sluice_register(...) SLUICE_HERE(sluice_register(__VA_ARGS__))
#define sluice_wait(...) SLUICE_HERE(sluice_wait(__VA_ARGS__))
#define sluice_future_get(...) SLUICE_HERE(sluice_future_get(__VA_ARGS__))
#define sluice_user_event(...) SLUICE_HERE(sluice_user_event(__VA_ARGS__))
#define sluice_counter_new(...) SLUICE_HERE(sluice_counter_new(__VA_ARGS__))
#define sluice_send(...) SLUICE_HERE(sluice_send(__VA_ARGS__))
#define sluice_receive(...) SLUICE_HERE(sluice_receive(__VA_ARGS__))
#define sluice_send_value(...) SLUICE_HERE(sluice_send_value(__VA_ARGS__))
#define sluice_receive_value(...) SLUICE_HERE(sluice_receive_value(__VA_ARGS__))
#define sluice_group_barrier(...) SLUICE_HERE(sluice_group_barrier(__VA_ARGS__))
#define sluice_group_named_barrier(...) SLUICE_HERE(sluice_group_named_barrier(__VA_ARGS__))
#define sluice_group_broadcast(...) SLUICE_HERE(sluice_group_broadcast(__VA_ARGS__))
#define sluice_group_all_reduce(...) SLUICE_HERE(sluice_group_all_reduce(__VA_ARGS__))
#define sluice_group_reduce(...) SLUICE_HERE(sluice_group_reduce(__VA_ARGS__))
#define sluice_group_reduce_scatter(...) SLUICE_HERE(sluice_group_reduce_scatter(__VA_ARGS__))
#define sluice_group_all_gather(...) SLUICE_HERE(sluice_group_all_gather(__VA_ARGS__))
#define sluice_group_gather(...) SLUICE_HERE(sluice_group_gather(__VA_ARGS__))
#define sluice_group_scatter(...) SLUICE_HERE(sluice_group_scatter(__VA_ARGS__))
#define sluice_group_all_to_all(...) SLUICE_HERE(sluice_group_all_to_all(__VA_ARGS__))
#define sluice_group_all_to_all_v(...) SLUICE_HERE(sluice_group_all_to_all_v(__VA_ARGS__))
#define sluice_group_all_gather_value(...) SLUICE_HERE(sluice_group_all_gather_value(__VA_ARGS__))
#define sluice_group_broadcast_value(...) SLUICE_HERE(sluice_group_broadcast_value(__VA_ARGS__))
#define sluice_group_all_reduce_value(...) SLUICE_HERE(sluice_group_all_reduce_value(__VA_ARGS__))
#endif

#endif
