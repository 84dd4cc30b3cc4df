// Go and the host both believe that the process's signals are theirs. This file settles that in three ways:
//
//  1. Go's threads start with signals blocked, so a signal for the process goes to one of the host's threads.
//  2. Go needs a few signals itself. For each, a dispatcher stands in front of whatever the host has installed, and
//     gives Go only the signals that Go has caused.
//  3. Every other handler gets SA_ONSTACK, since a goroutine's stack has no room for one.
#define _GNU_SOURCE
#include "signals.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucontext.h>
#include <unistd.h>

#include "floats.h"

typedef void handler(int, siginfo_t *, void *);

// Go recovers from faults on attached memory, ignores broken pipes, and preempts goroutines with SIGURG.
static const int sharedSignals[] = {SIGSEGV, SIGBUS, SIGPIPE, SIGURG};
enum { sharedCount = sizeof sharedSignals / sizeof *sharedSignals };

// goHandler is null in a Go program, such as a test of this package, whose signals are left alone.
static handler *goHandler;

static _Atomic pthread_t guardedThread;
static sigjmp_buf guardedCall;

static bool interruptsLibrary(const ucontext_t *context) {
	extern const char __ehdr_start[] __attribute__((visibility("hidden"))), __etext[] __attribute__((visibility("hidden")));
#if defined(__x86_64__)
	uintptr_t pc = context->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
	uintptr_t pc = context->uc_mcontext.pc;
#else
#error "the library needs to know where this processor's program counter is saved"
#endif
	return pc >= (uintptr_t)__ehdr_start && pc < (uintptr_t)__etext;
}

// actAsHost does what the kernel would have done, had the host's action been installed.
static void actAsHost(const struct sigaction *host, int number, siginfo_t *info, ucontext_t *context, bool isFault) {
	const struct sigaction byDefault = {.sa_handler = SIG_DFL};
	if (host->sa_handler == SIG_DFL || host->sa_handler == SIG_IGN) {
		if (number == SIGURG || (host->sa_handler == SIG_IGN && !isFault)) {
			return;
		}
		sigaction(number, &byDefault, NULL);
		// A fault happens again by itself, so that a core dump shows the instruction and the address.
		if (!isFault) {
			raise(number);
		}
		return;
	}
	if (host->sa_flags & SA_RESETHAND) {
		sigaction(number, &byDefault, NULL);
	}
	sigset_t mask;
	sigorset(&mask, &context->uc_sigmask, &host->sa_mask);
	if (!(host->sa_flags & SA_NODEFER)) {
		sigaddset(&mask, number);
	}
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (host->sa_flags & SA_SIGINFO) {
		host->sa_sigaction(number, info, context);
	} else {
		host->sa_handler(number);
	}
}

static void dispatch(const struct sigaction *host, int number, siginfo_t *info, void *context) {
	bool isFault = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0;
	bool fromThisProcess = info->si_code <= 0 && info->si_pid == getpid();
	bool inLibrary = interruptsLibrary(context);
	if (number == SIGURG && fromThisProcess && info->si_code == SI_TKILL) {
		// Go sends a thread no more of these until it has seen the last. If the thread is in the host's code, then the
		// host may have sent it, and gets it too.
		goHandler(number, info, context);
		if (inLibrary) {
			return;
		}
	} else if (number == SIGPIPE && fromThisProcess && inLibrary) {
		return; // The write fails with EPIPE.
	} else if (isFault && inLibrary) {
		goHandler(number, info, context);
		return;
	} else if (isFault && pthread_equal(guardedThread, pthread_self())) {
		siglongjmp(guardedCall, 1);
	}
	actAsHost(host, number, info, context, isFault);
}

// A host's handler often saves the one before it, and later calls it or puts it back. If that is a dispatcher, it must
// still lead to the action that it led to then. So each of the host's actions has a dispatcher with its own address.
#define EACH_DISPATCHER(X) \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) \
	X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
enum { dispatcherCount = 32 };

// actionsLock guards additions to hostActions. An element never changes once its dispatcher has been installed.
static pthread_mutex_t actionsLock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction hostActions[dispatcherCount];
static int hostActionCount;

#define DEFINE(i) \
	static void dispatch##i(int number, siginfo_t *info, void *context) { dispatch(&hostActions[i], number, info, context); }
EACH_DISPATCHER(DEFINE)
#define LIST(i) dispatch##i,
static handler *const dispatchers[dispatcherCount] = {EACH_DISPATCHER(LIST)};

static bool isDispatcher(const struct sigaction *action) {
	for (int i = 0; i < dispatcherCount; i++) {
		if (action->sa_sigaction == dispatchers[i]) {
			return true;
		}
	}
	return false;
}

static bool sameAction(const struct sigaction *a, const struct sigaction *b) {
	bool same = a->sa_handler == b->sa_handler && a->sa_flags == b->sa_flags;
	for (int number = 1; same && number < NSIG; number++) {
		same = sigismember(&a->sa_mask, number) == sigismember(&b->sa_mask, number);
	}
	return same;
}

// dispatcherFor returns null if all the dispatchers are taken.
static handler *dispatcherFor(const struct sigaction *host) {
	pthread_mutex_lock(&actionsLock);
	int i = 0;
	while (i < hostActionCount && !sameAction(&hostActions[i], host)) {
		i++;
	}
	if (i == hostActionCount && i < dispatcherCount) {
		hostActions[hostActionCount++] = *host;
	}
	pthread_mutex_unlock(&actionsLock);
	return i < dispatcherCount ? dispatchers[i] : NULL;
}

static bool isShared(int number) {
	for (int i = 0; i < sharedCount; i++) {
		if (sharedSignals[i] == number) {
			return true;
		}
	}
	return false;
}

// makeSafe changes one of the host's actions into the one to install for it, and reports whether they differ.
static bool makeSafe(int number, struct sigaction *action) {
	// SIGPIPE stays ignored, because the programs that the host starts inherit that.
	if (isShared(number) && !isDispatcher(action) && !(number == SIGPIPE && action->sa_handler == SIG_IGN)) {
		handler *dispatcher = dispatcherFor(action);
		if (dispatcher != NULL) {
			*action = (struct sigaction){.sa_sigaction = dispatcher, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
			sigfillset(&action->sa_mask);
			return true;
		}
	}
	// A host that saves and restores a dispatcher with signal() loses its flags.
	int needed = isDispatcher(action) ? SA_ONSTACK | SA_SIGINFO : SA_ONSTACK;
	if (action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN || (action->sa_flags & needed) == needed) {
		return false;
	}
	action->sa_flags |= needed;
	return true;
}

static void checkHandler(int number) {
	struct sigaction found, safe, replaced;
	if (goHandler == NULL || sigaction(number, NULL, &found) != 0) {
		return;
	}
	safe = found;
	if (!makeSafe(number, &safe)) {
		return;
	}
	// If the host has installed something else meanwhile, that must stay.
	if (sigaction(number, &safe, &replaced) == 0 && !sameAction(&replaced, &found)) {
		makeSafe(number, &replaced);
		sigaction(number, &replaced, NULL);
	}
}

void checkHandlers(void) {
	for (int number = 1; number < NSIG; number++) {
		checkHandler(number);
	}
}

void checkFaultHandlers(void) {
	checkHandler(SIGSEGV);
	checkHandler(SIGBUS);
}

void callUnlessItFaults(void (*function)(void *), void *user) {
	checkFaultHandlers();
	if (sigsetjmp(guardedCall, 1) == 0) {
		guardedThread = pthread_self();
		function(user);
	}
	guardedThread = 0;
}

// Go's constructor installs its handlers and starts its first thread, whose mask and floating-point mode all the later
// ones get. It has no priority and is linked first, so it runs between these two.
static sigset_t loaderMask;
static uint64_t loaderFloatMode;
static struct sigaction beforeGo[sharedCount], divisionBeforeGo;

__attribute__((constructor(101))) static void beforeGoStarts(void) {
	for (int i = 0; i < sharedCount; i++) {
		sigaction(sharedSignals[i], NULL, &beforeGo[i]);
	}
	sigaction(SIGFPE, NULL, &divisionBeforeGo);
	// Go unblocks the signals that it needs. These three are caused by the thread that gets them.
	sigset_t blocked;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGPIPE);
	sigdelset(&blocked, SIGSYS);
	sigdelset(&blocked, SIGABRT);
	pthread_sigmask(SIG_BLOCK, &blocked, &loaderMask);
	loaderFloatMode = useDefaultFloatMode();
}

__attribute__((constructor)) static void afterGoStarts(void) {
	struct sigaction installed;
	sigaction(SIGURG, NULL, &installed);
	if (installed.sa_handler != beforeGo[sharedCount - 1].sa_handler) {
		goHandler = installed.sa_sigaction;
		// Go may preempt at any time. The other dispatchers wait for sluice_init, because Open MPI installs the handlers
		// that print a crash's backtrace only if it finds none.
		makeSafe(SIGURG, &beforeGo[sharedCount - 1]);
		for (int i = 0; i < sharedCount; i++) {
			sigaction(sharedSignals[i], &beforeGo[i], NULL);
		}
		// Go checks its divisors before it divides, so it has no use for this one.
		sigaction(SIGFPE, &divisionBeforeGo, NULL);
	}
	pthread_sigmask(SIG_SETMASK, &loaderMask, NULL);
	restoreFloatMode(loaderFloatMode);
}
