// The C half of _guest.py: the hooks that the library calls, which must return even if the GIL is never released.
// They run no Python. They pass each request to a Python thread, which waits in guest_next_request.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "barriers.h"
#include "guest.h"
#include "python.h"

settings python;

// These are the results of guest_next_request.
enum { wants_stacks = 1, wants_ending = 2 };

// Python asks a thread to release the GIL after 5 ms. If the service thread has not had it for still_ticks, and no other
// thread has run Python either, then C code is keeping it, and the stacks can be read without it. Stacks that are
// changing are read that way only as a last resort, just before the library stops waiting.
enum { tick_nanoseconds = 10 * 1000 * 1000, still_ticks = 15, most_ticks = 50 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int requests;
static char *answer;
static sluice_ending ending;
// dumping is set while faulthandler runs. It must not start once exiting is set, since Python then frees its threads.
static bool dumping, exiting;

// dump_handler is faulthandler's handler for a signal. It writes every thread's stack to dump_file, without the GIL.
static void (*dump_handler)(int);
static int dump_signal, dump_file;

static struct timespec after(long nanoseconds) {
	struct timespec at;
	clock_gettime(CLOCK_MONOTONIC, &at);
	at.tv_sec += (at.tv_nsec + nanoseconds) / 1000000000;
	at.tv_nsec = (at.tv_nsec + nanoseconds) % 1000000000;
	return at;
}

// Returns the new value, which is false if no dump may start.
static bool set_dumping(bool value) {
	pthread_mutex_lock(&lock);
	value = dumping = value && dump_handler != NULL && !exiting;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
	return value;
}

// dump_without_gil returns faulthandler's text, from malloc, or null.
static char *dump_without_gil(void) {
	if (!set_dumping(true)) {
		return NULL;
	}
	lseek(dump_file, 0, SEEK_SET);
	dump_handler(dump_signal);
	set_dumping(false);
	off_t size = lseek(dump_file, 0, SEEK_CUR);
	char *text = size > 0 ? calloc(size + 1, 1) : NULL;
	if (text != NULL && pread(dump_file, text, size, 0) < 0) {
		text[0] = '\0';
	}
	return text;
}

// Returns a number that changes when any thread calls or leaves a Python function. In every version of Python, the
// first words of a thread's state include its innermost frame or its depth.
static uint64_t hash_thread_states(void) {
	uint64_t hash = 0;
	int threads = 0;
	for (void *state = PyInterpreterState_ThreadHead(PyInterpreterState_Main()); state != NULL && threads < 10000;
	     state = PyThreadState_Next(state), threads++) {
		for (int word = 0; word < 12; word++) {
			hash = hash * 31 + ((const volatile uint64_t *)state)[word];
		}
	}
	return hash;
}

// Returns the service thread's text, from malloc, or null if it has given none by the next tick.
static char *await_answer(bool *is_exiting) {
	struct timespec deadline = after(tick_nanoseconds);
	pthread_mutex_lock(&lock);
	while (answer == NULL && pthread_cond_timedwait(&changed, &lock, &deadline) == 0) {
	}
	char *text = answer;
	answer = NULL;
	*is_exiting = exiting;
	pthread_mutex_unlock(&lock);
	return text;
}

// This holds no lock while it reads Python's memory, since the library abandons it if it faults.
static void describe_stacks(void *unused) {
	(void)unused;
	pthread_mutex_lock(&lock);
	free(answer); // It came too late for an earlier request.
	answer = NULL;
	requests |= wants_stacks;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);

	char *text = NULL;
	const char *status = NULL;
	bool is_exiting = false;
	uint64_t hash = 0;
	int unchanged = 0;
	for (int tick = 0; tick < most_ticks && unchanged < still_ticks; tick++) {
		text = await_answer(&is_exiting);
		if (text != NULL) {
			break;
		}
		uint64_t before = hash;
		hash = is_exiting ? 0 : hash_thread_states();
		unchanged = hash == before ? unchanged + 1 : 0;
	}
	if (text == NULL && (unchanged == still_ticks || python.dump_only_reads)) {
		text = dump_without_gil();
		status = "the GIL is not being released";
	}
	if (text != NULL) {
		add_stacks(text, status);
		free(text);
	}
}

static void note_ending(const sluice_ending *given, void *unused) {
	(void)unused;
	pthread_mutex_lock(&lock);
	// A process with several runtimes ends with the first verdict.
	if (ending.message == NULL) {
		ending = (sluice_ending){strdup(given->message), strdup(given->report), strdup(given->json), given->grace, given->stalled_here};
		requests |= wants_ending;
		pthread_cond_broadcast(&changed);
	}
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void prepare(void) {
	pthread_condattr_t monotonic;
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&changed, &monotonic);
	pthread_condattr_destroy(&monotonic);
}

// guest_set_host keeps the settings, whose texts must stay valid.
sluice_code guest_set_host(const settings *given) {
	python = *given;
	sluice_host host = {.program = python.program, .stacks = describe_stacks, .ending = note_ending, .flush = shim_flush_barriers};
	return sluice_set_host(&host);
}

// guest_take_dump_handler has the function make faulthandler install its handler for a signal, keeps that handler for
// itself, and puts back the signal's action and the thread's signal stack.
void guest_take_dump_handler(int number, void (*install)(int file)) {
	int file = memfd_create("python-stacks", MFD_CLOEXEC);
	if (file < 0) {
		return; // sluice_init reports the shortage.
	}
	struct sigaction before, installed;
	stack_t stack;
	sigaction(number, NULL, &before);
	sigaltstack(NULL, &stack);
	install(file);
	sigaltstack(&stack, NULL);
	sigaction(number, &before, &installed);
	if (installed.sa_handler != before.sa_handler) {
		dump_handler = installed.sa_handler;
		dump_signal = number;
		dump_file = file;
	}
}

int guest_next_request(void) {
	pthread_mutex_lock(&lock);
	while (requests == 0) {
		pthread_cond_wait(&changed, &lock);
	}
	int request = requests & wants_ending ? wants_ending : wants_stacks;
	requests &= ~request;
	pthread_mutex_unlock(&lock);
	return request;
}

void guest_answer(const char *stacks) {
	pthread_mutex_lock(&lock);
	free(answer);
	answer = strdup(stacks);
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&lock);
}

// guest_ending returns the verdict that ends the job. Its message is null until there is one.
sluice_ending guest_ending(void) {
	pthread_mutex_lock(&lock);
	sluice_ending copy = ending;
	pthread_mutex_unlock(&lock);
	return copy;
}

// guest_exiting must be called before the interpreter is finalized.
void guest_exiting(void) {
	// A dump that was abandoned never ends.
	struct timespec deadline = after((long)still_ticks * tick_nanoseconds);
	pthread_mutex_lock(&lock);
	exiting = true;
	while (dumping && pthread_cond_timedwait(&changed, &lock, &deadline) == 0) {
	}
	pthread_mutex_unlock(&lock);
}
