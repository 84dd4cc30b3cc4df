// Running each stream's operations in order, on a thread of its own. The thread
// starts with the first work and ends with the stream. A legacy stream is never
// destroyed, so its thread ends whenever it runs out of work.

#define _GNU_SOURCE
#include "state.h"

// The host changes an awaited value without telling the driver.
enum { POLL_NS = 200 * 1000 };

static bool is_hold(const struct op *op) { return op->kind == VALUE_WAIT || op->kind == KERNEL; }

// account adds op to, or takes it from, the work that is outstanding.
static void account(CUstream stream, const struct op *op, int delta) {
	if (op->dst.memory) op->dst.memory->uses += delta;
	if (op->src.memory) op->src.memory->uses += delta;
	if (is_hold(op)) {
		stream->holds += delta;
		stream->object.owner->holds += delta;
	} else if (!op->by_app) {
		state.counts.queued += delta;
	}
}

static bool value_reached(const struct op *op) {
	return (int32_t)(__atomic_load_n((uint32_t *)op->src.first, __ATOMIC_ACQUIRE) - op->value) >= 0;
}

// attempt runs op and returns true, or waits for a reason to try again.
static bool attempt(CUstream stream, const struct op *op) {
	if (state.paused || state.halts > 0 || (op->kind == KERNEL && !op->released)) {
		pthread_cond_wait(&stream->work, &state.mutex);
		return false;
	}
	if (op->kind == VALUE_WAIT && !value_reached(op)) {
		int64_t ns = now_ns() + POLL_NS;
		struct timespec deadline = {ns / 1000000000, ns % 1000000000};
		pthread_cond_clockwait(&stream->work, &state.mutex, CLOCK_MONOTONIC, &deadline);
		return false;
	}
	if (is_hold(op)) return true;
	rdma_land(op->src.memory, op, stream->object.owner);
	rdma_land(op->dst.memory, op, stream->object.owner);
	state.running++;
	pthread_mutex_unlock(&state.mutex);
	execute(op);
	pthread_mutex_lock(&state.mutex);
	state.running--;
	record_add(stream, op);
	return true;
}

static void *serve(void *argument) {
	CUstream stream = argument;
	CUcontext gpu = stream->object.owner;
	LOCK();
	while (stream->head || !(stream->destroyed || stream == gpu->legacy)) {
		struct op *op = stream->head;
		if (!op) {
			pthread_cond_wait(&stream->work, &state.mutex);
		} else if (gpu->sticky || attempt(stream, op)) { // A failed context drops its work.
			stream->head = op->next;
			stream->finished++;
			account(stream, op, -1);
			free(op);
			pthread_cond_broadcast(&state.progress);
		}
	}
	stream->serving = false;
	stream_release(stream);
	return NULL;
}

void queue_wake(CUstream stream) {
	pthread_cond_signal(&stream->work);
	if (stream->serving || !stream->head) return;
	pthread_t thread;
	if (pthread_create(&thread, NULL, serve, stream) != 0) abort();
	pthread_detach(thread);
	stream->serving = true;
	stream->references++;
}

void queues_wake(void) {
	for (CUstream stream = state.streams; stream; stream = stream->next) queue_wake(stream);
}

// queues_halt returns once no byte is moving. The caller then changes the state and calls queues_wake.
void queues_halt(void) {
	state.halts++;
	while (state.running > 0) pthread_cond_wait(&state.progress, &state.mutex);
	state.halts--;
}

// queue_push does not wake the stream's thread, which sleeps until a caller records an event, queries or
// synchronizes. So work runs as late as possible, and costs one wake-up per batch. A kernel or a value wait starts
// at once, because a free on another thread waits for it.
void queue_push(CUstream stream, struct op op) {
	if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) return;
	struct op *queued = must_calloc(sizeof op);
	*queued = op;
	queued->by_app = in_app;
	queued->queued_ns = now_ns();
	queued->number = ++state.ops_queued;
	if (stream->head) {
		stream->tail->next = queued;
	} else {
		stream->head = queued;
	}
	stream->tail = queued;
	stream->queued++;
	account(stream, queued, 1);
	if (in_app || is_hold(queued)) queue_wake(stream);
}
