// The list of the threads that have called Sluice or run a task, from which reports learn where each is.
#define _GNU_SOURCE
#include "thread.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "signals.h"

static pthread_mutex_t listLock = PTHREAD_MUTEX_INITIALIZER;
static threadState *firstListed;
// A listed thread has a value under this key, so that it is taken off the list when it ends.
static pthread_key_t listedKey;

static void unlist(void *state) {
	threadState *t = state;
	if (inForkedChild) {
		return; // The lock may have been held at the fork.
	}
	pthread_mutex_lock(&listLock);
	threadState **link = &firstListed;
	while (*link != t) {
		link = &(*link)->next;
	}
	*link = t->next;
	pthread_mutex_unlock(&listLock);
	removeSignalStack(t->signal_stack);
	t->caller.id = 0;
}

__attribute__((constructor)) static void prepare(void) { pthread_key_create(&listedKey, unlist); }

void listThread(threadState *t) {
	t->caller.id = pthread_self();
	t->caller.tid = syscall(SYS_gettid);
	t->signal_stack = addSignalStack();
	pthread_setspecific(listedKey, t);
	pthread_mutex_lock(&listLock);
	t->next = firstListed;
	firstListed = t;
	pthread_mutex_unlock(&listLock);
}

size_t copyCallers(caller *callers, size_t capacity) {
	size_t count = 0;
	pthread_mutex_lock(&listLock);
	for (threadState *t = firstListed; t != NULL; t = t->next) {
		if (t->caller.is_gos && t->caller.goroutine == 0 && t->caller.call == NULL) {
			continue;
		}
		if (count < capacity) {
			callers[count] = t->caller;
		}
		count++;
	}
	pthread_mutex_unlock(&listLock);
	return count;
}
