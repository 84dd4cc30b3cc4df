// The signal masks and signal stacks of threads that run both Go and the host's code.
#define _GNU_SOURCE
#include "signals.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t maskLock = PTHREAD_MUTEX_INITIALIZER;
static sigset_t hostMask;

void noteHostMask(void) {
	pthread_mutex_lock(&maskLock);
	pthread_sigmask(SIG_BLOCK, NULL, &hostMask);
	// The thread goes on to call Sluice, and Go needs these.
	sigdelset(&hostMask, SIGSEGV);
	sigdelset(&hostMask, SIGBUS);
	sigdelset(&hostMask, SIGURG);
	pthread_mutex_unlock(&maskLock);
}

// Without this, a program that a task starts would inherit a mask under which not even SIGTERM ends it.
void useHostMask(sigset_t *previous) {
	pthread_mutex_lock(&maskLock);
	sigset_t mask = hostMask;
	pthread_mutex_unlock(&maskLock);
	pthread_sigmask(SIG_SETMASK, &mask, previous);
}

// The host's handlers were written for an ordinary stack. The one that Go would give the thread has only 32 KiB, and
// nothing stops a handler from writing beyond it.
enum { signalStackBytes = 1 << 20, guardBytes = 64 << 10 };

void *addSignalStack(void) {
	stack_t stack;
	if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) {
		return NULL;
	}
	char *memory = mmap(NULL, guardBytes + signalStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (memory == MAP_FAILED) {
		return NULL;
	}
	mprotect(memory, guardBytes, PROT_NONE);
	stack = (stack_t){.ss_sp = memory + guardBytes, .ss_size = signalStackBytes};
	sigaltstack(&stack, NULL);
	return stack.ss_sp;
}

void removeSignalStack(void *added) {
	stack_t stack;
	if (added == NULL || sigaltstack(NULL, &stack) != 0) {
		return;
	}
	if (stack.ss_sp != added || sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0) {
		munmap((char *)added - guardBytes, guardBytes + signalStackBytes);
	}
}

static pid_t heldIn;

// Unlike SIG_IGN, this leaves the signal fatal to the process's children, such as the workers that it ends as it exits.
static void onTermination(int number) {
	if (getpid() != heldIn) {
		signal(number, SIG_DFL);
		raise(number);
	}
}

void holdTermination(void) {
	struct sigaction action;
	if (sigaction(SIGTERM, NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
		heldIn = getpid();
		sigaction(SIGTERM, &(struct sigaction){.sa_handler = onTermination, .sa_flags = SA_ONSTACK | SA_RESTART}, NULL);
	}
}
