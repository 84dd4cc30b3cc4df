#include "guest.h"

#include <sys/mman.h>
#include <sys/time.h>

// A program that takes its signals by sigwait blocks them in main, when the library's threads are already running.
CASE(blocked_signals_stay_pending) {
	sigset_t wanted, pending;
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	sigaddset(&wanted, SIGINT);
	sigaddset(&wanted, SIGRTMIN + 3);
	sigprocmask(SIG_BLOCK, &wanted, NULL);
	start("");
	kill(getpid(), SIGTERM);
	kill(getpid(), SIGINT);
	kill(getpid(), SIGRTMIN + 3);
	OK(sluice_close(rt));
	start("");
	sigpending(&pending);
	CHECK(sigismember(&pending, SIGTERM) && sigismember(&pending, SIGINT) && sigismember(&pending, SIGRTMIN + 3));
}

static sluice_code check_mask(sluice_runtime rt, const void *argument, size_t size, void *user) {
	sigset_t mask;
	sigprocmask(SIG_BLOCK, NULL, &mask);
	CHECK(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGTERM));
	return SLUICE_OK;
}

CASE(a_task_has_the_mask_of_init) {
	sigset_t mask;
	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR1);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	start("");
	OK(run_task(check_mask));
}

enum { page = 4096 };
static char *volatile protected;
static volatile sig_atomic_t calls, chained_calls;
static struct sigaction previous;

static void unprotect(int number, siginfo_t *info, void *context) {
	CHECK(info->si_addr == protected);
	calls++;
	mprotect(protected, page, PROT_READ | PROT_WRITE);
}

static void chain(int number, siginfo_t *info, void *context) {
	chained_calls++;
	previous.sa_sigaction(number, info, context);
}

static void copy_from_bad_memory(void) {
	sluice_region bad, good;
	sluice_event done;
	int64_t shape = page;
	void *memory = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	OK(sluice_attach(rt, SLUICE_HOST, memory, SLUICE_UINT8, 1, &shape, NULL, &bad));
	OK(sluice_alloc(rt, SLUICE_HOST, SLUICE_UINT8, 1, &shape, &good));
	mprotect(memory, page, PROT_NONE);
	sluice_copy(rt, &good, &bad, NULL, &done);
	CHECK(sluice_wait(rt, &done, 1, SLUICE_FOREVER) == SLUICE_ERR_INVALID);
}

static void fault_in_own_code(void) {
	protected = mmap(NULL, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	*(volatile char *)protected = 1;
}

static sluice_code fault_in_task(sluice_runtime rt, const void *argument, size_t size, void *user) {
	fault_in_own_code();
	return SLUICE_OK;
}

// Like those of Open MPI and UCX, these handlers come after Go's and lack SA_ONSTACK.
CASE(faults_go_to_whoever_caused_them) {
	start("");
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL);
	copy_from_bad_memory();
	CHECK(calls == 0);
	fault_in_own_code();
	OK(run_task(fault_in_task));
	CHECK(calls == 2);

	// A handler may come and go any number of times.
	for (int round = 1; round <= 100; round++) {
		sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = chain, .sa_flags = SA_SIGINFO}, &previous);
		copy_from_bad_memory();
		fault_in_own_code();
		sigaction(SIGSEGV, &previous, NULL);
		fault_in_own_code();
		CHECK(chained_calls == round && calls == 2 + 2 * round);
	}
}

CASE(segfault) {
	start("");
	fault_in_own_code();
}

CASE(segfault_in_task) {
	start("");
	run_task(fault_in_task);
}

CASE(broken_pipe) {
	int ends[2];
	start("");
	CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
	CHECK(write(ends[1], "x", 1) < 0);
}

static void count_call(int number) { calls++; }

// Go uses these two itself.
CASE(shared_signals_reach_the_host) {
	signal(SIGURG, count_call);
	signal(SIGPIPE, count_call);
	int ends[2];
	start("");
	raise(SIGURG);
	CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && write(ends[1], "x", 1) < 0);
	CHECK(calls >= 2);
}

static volatile size_t handler_bytes;

static void use_stack(int number) {
	volatile char room[handler_bytes];
	for (size_t i = 0; i < sizeof room; i += 64) {
		room[i] = -1;
	}
	calls++;
}

static void compute_under_alarms(void) {
	for (int round = 0; round < 100; round++) {
		calls = 0;
		setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, NULL);
		while (calls == 0) {
			int64_t sum = 7;
			OK(sluice_group_all_reduce_value(world, SLUICE_INT64, &sum, 1, SLUICE_SUM));
			CHECK(sum == 7);
		}
	}
}

// The signals arrive while the thread runs Go, at first before the library has seen the handler.
CASE(handlers_have_room) {
	start("");
	handler_bytes = 24 << 10;
	signal(SIGALRM, use_stack);
	compute_under_alarms();

	for (struct sigaction installed = {0}; !(installed.sa_flags & SA_ONSTACK); usleep(1000)) {
		sigaction(SIGALRM, NULL, &installed);
	}
#ifndef __SANITIZE_ADDRESS__ // It gives each thread a smaller signal stack of its own.
	handler_bytes = 512 << 10;
#endif
	compute_under_alarms();
}
