// Queues the named barriers of sluice.torch.watch, and submits them a few times a second from a thread that needs no GIL.
//
// A call into Go after a pause wakes Go's monitor thread, which then runs dozens of times in the next few milliseconds.
// On a host with no core to spare, that takes about 250 us from the program each time.
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define SLUICE_NO_SITES
#include "barriers.h"
#include "sluice.h"

enum { CAPACITY = 256, NAME_BYTES = 201, DELAY_MICROSECONDS = 400000 };

typedef struct {
	sluice_group group;
	char name[NAME_BYTES];
	const char *file; // _site.py keeps it for ever.
	int line;
	double expect;
} barrier;

// submitting keeps the barriers in order. It is taken before queueing, which guards the rest and is never held for long.
static pthread_mutex_t submitting = PTHREAD_MUTEX_INITIALIZER, queueing = PTHREAD_MUTEX_INITIALIZER;
static barrier queue[CAPACITY];
static size_t first, count;
static bool has_thread;

void shim_flush_barriers(void *unused) {
	(void)unused;
	pthread_mutex_lock(&submitting);
	pthread_mutex_lock(&queueing);
	for (size_t left = count; left > 0; left--) {
		const barrier *b = &queue[first];
		pthread_mutex_unlock(&queueing);
		sluice_at(b->file, b->line);
		// Only a verdict or the runtime's end refuses it, and the program learns of those by other means.
		sluice_group_named_barrier(b->group, b->name, &(sluice_options){.expect = b->expect}, NULL);
		pthread_mutex_lock(&queueing);
		first = (first + 1) % CAPACITY;
		count--;
	}
	pthread_mutex_unlock(&queueing);
	pthread_mutex_unlock(&submitting);
}

// The thread ends when the barriers stop coming, so that the report of a stall does not show it among the program's.
static void *keep_flushing(void *unused) {
	pthread_detach(pthread_self());
	for (;;) {
		usleep(DELAY_MICROSECONDS);
		pthread_mutex_lock(&queueing);
		bool needed = has_thread = count > 0;
		pthread_mutex_unlock(&queueing);
		if (!needed) {
			return unused;
		}
		shim_flush_barriers(NULL);
	}
}

// The thread must not take signals that are meant for the program. Go needs the three that stay unblocked.
static bool start_thread(void) {
	sigset_t blocked, before;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGURG);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	pthread_t thread;
	bool running = pthread_create(&thread, NULL, keep_flushing, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return running;
}

// Returns 1 if it has queued the barrier. Otherwise the caller must flush the queue, and submit this one itself.
uint64_t shim_queue_barrier(sluice_group group, const char *name, const char *file, int line, double expect) {
	pthread_mutex_lock(&queueing);
	has_thread = has_thread || start_thread();
	bool queued = has_thread && count < CAPACITY && strlen(name) < NAME_BYTES;
	if (queued) {
		barrier *b = &queue[(first + count++) % CAPACITY];
		*b = (barrier){.group = group, .file = file, .line = line, .expect = expect};
		strcpy(b->name, name);
	}
	pthread_mutex_unlock(&queueing);
	return queued;
}
