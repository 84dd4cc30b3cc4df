#include "guest.h"

#include <pthread.h>

static void wait_for_barrier(void) {
	sluice_event done;
	OK(sluice_group_barrier(world, NULL, &done));
	sluice_wait(rt, &done, 1, SLUICE_FOREVER); // the barrier's wait
}

static void *wait_for_trigger(void *unused) {
	sluice_event never;
	OK(sluice_user_event(rt, "never", &never));
	sluice_wait(rt, &never, 1, SLUICE_FOREVER); // the trigger's wait
	return NULL;
}

// Every thread waits inside Sluice with no deadline, which in Go would prove a hang.
CASE(every_thread_waits) {
	start("-wd:timeout 0.5 -wd:idle 3");
	wait_for_trigger(NULL);
}

// Rank 1 never calls the second barrier, and never exits. Its output is still in C's buffer when its grace ends.
CASE(absent_rank) {
	start("-wd:idle 0.5");
	wait_for_barrier();
	if (rank == 0) {
		wait_for_barrier();
		return;
	}
	pthread_t thread;
	pthread_create(&thread, NULL, wait_for_trigger, NULL);
	printf("buffered\n");
	for (;;) {
		pause();
	}
}

static sluice_code wait_for_own_end(sluice_runtime rt, const void *argument, size_t size, void *user) {
	return sluice_wait(rt, user, 1, SLUICE_FOREVER); // the task's wait
}

CASE(deadlock_of_a_task) {
	static sluice_event after_task;
	sluice_task task = {.name = "circular"};
	sluice_event done;
	OK(sluice_register(&task, wait_for_own_end, &after_task));
	start("");
	OK(sluice_user_event(rt, "after the task", &after_task));
	OK(sluice_spawn(rt, &task, rank, NULL, 0, NULL, NULL, &done));
	OK(sluice_trigger(rt, &after_task, &(sluice_options){.after = &done, .after_count = 1}, NULL));
}

static void never_return(void *user) {
	for (;;) {
		pause();
	}
}

static void describe_and_fault(void *user) {
	CHECK(sluice_add_frame("early", "solver.f90", 1, 0) == SLUICE_ERR_INVALID);
	OK(sluice_add_thread(1, "solver", "computing"));
	CHECK(sluice_add_frame(NULL, "solver.f90", 1, 0) == SLUICE_ERR_INVALID);
	OK(sluice_add_frame("relax", "/src/solver.f90", 42, 0));
	*(volatile char *)user = 1;
}

static void stall_with_hook(void (*stacks)(void *)) {
	CHECK(sluice_set_host(NULL) == SLUICE_ERR_INVALID && sluice_add_thread(1, "", "") == SLUICE_ERR_INVALID);
	OK(sluice_set_host(&(sluice_host){.stacks = stacks}));
	start("-wd:idle 0.5");
	wait_for_trigger(NULL);
}

CASE(hook_that_hangs) { stall_with_hook(never_return); }
CASE(hook_that_faults) { stall_with_hook(describe_and_fault); }

CASE(traced) {
	sluice_region a, b;
	sluice_event done;
	setenv("OTEL_EXPORTER_OTLP_ENDPOINT", getenv("COLLECTOR"), 1);
	start("");
	OK(sluice_alloc(rt, SLUICE_HOST, SLUICE_UINT8, 1, &(int64_t){8}, &a));
	OK(sluice_alloc(rt, SLUICE_HOST, SLUICE_UINT8, 1, &(int64_t){8}, &b));
	OK(sluice_copy(rt, &a, &b, &(sluice_options){.label = "halo"}, &done));
}
