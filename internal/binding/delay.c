// Delays the two signals that end a rank just when the watchdog has something to say. A launcher sends SIGTERM to the
// survivors a tenth of a second after one rank has died, and Gloo calls abort when ranks disagree about a size.
#define _GNU_SOURCE
#include "signals.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

enum { nanosecondsPerSecond = 1000000000, pollNanoseconds = 10000000 };

static pthread_mutex_t installLock = PTHREAD_MUTEX_INITIALIZER;
// owner is the process that has installed the handlers. In its forked children they delay nothing.
static _Atomic pid_t owner;
static timer_t terminationTimer;
static struct sigaction abortBefore;

static _Atomic long long delayNanoseconds;
static atomic_bool terminationPending, verdictPrinted;

static void actByDefault(int number) {
	signal(number, SIG_DFL);
	raise(number);
}

// The thread that gets the signal may hold a lock of Go's, so it must go on. The timer sends the signal again later.
static void onTermination(int number, siginfo_t *info, void *context) {
	int saved = errno;
	long long delay = delayNanoseconds;
	if (getpid() == owner && verdictPrinted) {
		// As in holdTermination, the process ends by itself within -wd:grace.
	} else if (getpid() != owner || delay == 0 || info->si_code == SI_TIMER) {
		actByDefault(number);
	} else if (!atomic_exchange(&terminationPending, true)) {
		struct itimerspec once = {.it_value = {delay / nanosecondsPerSecond, delay % nanosecondsPerSecond}};
		timer_settime(terminationTimer, 0, &once, NULL);
	}
	errno = saved;
}

// abort ends the process as soon as the handler returns, so this one waits.
static void onAbort(int number) {
	for (long long left = delayNanoseconds; left > 0 && getpid() == owner && !verdictPrinted; left -= pollNanoseconds) {
		nanosleep(&(struct timespec){.tv_nsec = pollNanoseconds}, NULL);
	}
	sigaction(number, &abortBefore, NULL);
	raise(number);
}

static int install(void) {
	if (timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM}, &terminationTimer) != 0) {
		return errno;
	}
	owner = getpid();
	struct sigaction before;
	// A host that handles SIGTERM decides for itself when to end.
	if (sigaction(SIGTERM, NULL, &before) == 0 && before.sa_handler == SIG_DFL) {
		sigaction(SIGTERM, &(struct sigaction){.sa_sigaction = onTermination, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART}, NULL);
	}
	sigaction(SIGABRT, &(struct sigaction){.sa_handler = onAbort, .sa_flags = SA_ONSTACK}, &abortBefore);
	return 0;
}

int delaySignals(long long nanoseconds) {
	pthread_mutex_lock(&installLock);
	delayNanoseconds = nanoseconds;
	int failure = owner == 0 && nanoseconds > 0 ? install() : 0;
	pthread_mutex_unlock(&installLock);
	return failure;
}

void noteVerdictPrinted(void) {
	verdictPrinted = true;
}
