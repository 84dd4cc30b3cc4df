#include "host.h"

#include <pthread.h>
#include <stdio.h>

#include "signals.h"

static pthread_mutex_t hostLock = PTHREAD_MUTEX_INITIALIZER;
static sluice_host host;

void setHost(const sluice_host *given) {
	pthread_mutex_lock(&hostLock);
	host = *given;
	pthread_mutex_unlock(&hostLock);
}

static sluice_host currentHost(void) {
	pthread_mutex_lock(&hostLock);
	sluice_host current = host;
	pthread_mutex_unlock(&hostLock);
	return current;
}

// The function may have to read another thread's stack while that thread changes it. A report must not cost the process
// its life, so a fault only abandons the call.
void callStacks(void) {
	sluice_host current = currentHost();
	if (current.stacks != NULL) {
		thisThread.caller.is_gos = 1;
		thisThread.describes_stacks = 1;
		callUnlessItFaults(current.stacks, current.user);
		thisThread.describes_stacks = 0;
	}
}

void callEnding(sluice_ending ending) {
	sluice_host current = currentHost();
	if (current.ending != NULL) {
		thisThread.caller.is_gos = 1;
		current.ending(&ending, current.user);
	}
}

void callFlush(void) {
	sluice_host current = currentHost();
	if (current.flush != NULL) {
		thisThread.caller.is_gos = 1;
		current.flush(current.user);
	}
}

void flushStreams(void) {
	// These come first, because the last call stops at a stream that some thread is reading.
	fflush(stdout);
	fflush(stderr);
	fflush(NULL);
}
