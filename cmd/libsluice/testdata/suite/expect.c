/* Named barriers, expected operations and delayed signals, which serve a program that communicates by other means. */
#include "check.h"

#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

CASE(named_barriers)
{
	join();
	COMPLETES(sluice_group_named_barrier(world, "MPI_Bcast[8 x double]", OPTIONS(.expect = 600), &done));
	COMPLETES(sluice_group_named_barrier(world, "MPI_Barrier", OPTIONS(.expect = SLUICE_FOREVER), &done));
	FAILS(INVALID, "NaN", sluice_group_named_barrier(world, "MPI_Barrier", OPTIONS(.expect = NAN), &done));
	FAILS(INVALID, "one line", sluice_group_named_barrier(world, "two\nlines", NULL, &done));
	leave();
}

/* Rank 1 spins instead of making its call, and nobody waits inside Sluice. */
CASE(special_overdue)
{
	join();
	if (rank != 1) OK(sluice_group_named_barrier(world, "MPI_Barrier", OPTIONS(.expect = 0.5), &done));
	for (;;) sched_yield();
}

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* With no verdict to wait for, the signal still ends the process. The second argument is its number. */
CASE(special_delayed_signal)
{
	int number = atoi(arguments[2]), status;
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	FAILS(INVALID, "0 to 60", sluice_delay_signals(-1));
	FAILS(INVALID, "0 to 60", sluice_delay_signals(NAN));
	OK(sluice_delay_signals(60));
	double began = now();
	pid_t child = fork();
	if (child == 0) {
		raise(number);
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == number && now() - began < 59);

	OK(sluice_delay_signals(0.3));
	puts("raising");
	fflush(stdout);
	raise(number);
	for (;;) pause();
}

/* The survivors have had SIGTERM, as they would from mpirun, before the watchdog can know that rank 1 has died. */
CASE(special_death_and_sigterm)
{
	join();
	OK(sluice_delay_signals(60));
	if (rank != 1) raise(SIGTERM);
	OK(sluice_group_barrier(world, NULL, &done));
	if (rank == 1) {
		OK(sluice_wait(rt, &done, 1, SLUICE_FOREVER));
		raise(SIGKILL);
	}
	for (;;) pause();
}
