// What happens in a forked child, which has none of Go's threads.
#define _GNU_SOURCE
#include "thread.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

int inForkedChild;

// These come from package proc, which says why descriptors are marked.
static const int32_t *_Atomic highestMarked;
static int mark;

void closeOnFork(int markToClose, uintptr_t highest) {
	mark = markToClose;
	highestMarked = (const int32_t *)highest;
}

// The parent had other threads, so this may call only functions that are safe in a signal handler.
static void enterChild(void) {
	int saved = errno;
	if (!inForkedChild && highestMarked != NULL) {
		for (int fd = 0; fd <= *highestMarked; fd++) {
			if (fcntl(fd, F_GETSIG) == mark) {
				close(fd);
			}
		}
	}
	inForkedChild = 1;
	errno = saved;
}

__attribute__((constructor)) static void watchForks(void) { pthread_atfork(NULL, NULL, enterChild); }
