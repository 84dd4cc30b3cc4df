/* Tasks that are C functions. */
#include "check.h"

static int64_t result_of(sluice_future future)
{
	sluice_value value;
	int64_t number;
	OK(sluice_future_get(future, SLUICE_FOREVER, &value));
	EQUAL(value.size, sizeof number);
	memcpy(&number, value.data, sizeof number);
	sluice_value_free(&value);
	OK(sluice_future_free(future));
	return number;
}

static const sluice_task fibonacci = {"fibonacci", "int64", "int64"};

static sluice_code run_fibonacci(sluice_runtime own, const void *argument, size_t size, void *user)
{
	int64_t n;
	int here;
	CHECK(size == sizeof n && user == &fibonacci);
	memcpy(&n, argument, size);
	OK(sluice_rank(own, &here));
	OK(sluice_task_check());
	if (n >= 2) {
		sluice_future a, b;
		OK(sluice_spawn(own, &fibonacci, here, INT64S(n - 1), 8, NULL, &a, NULL));
		OK(sluice_spawn(own, &fibonacci, (here + 1) % RANKS, INT64S(n - 2), 8, NULL, &b, NULL));
		n = result_of(a) + result_of(b);
	}
	return sluice_task_return(&n, sizeof n);
}

/* With one worker, this ends only if a task that waits lets others run. */
CASE(nested_tasks)
{
	OK(sluice_register(&fibonacci, run_fibonacci, (void *)&fibonacci));
	FAILS(INVALID, "fibonacci", sluice_register(&fibonacci, run_fibonacci, NULL));
	FAILS(INVALID, "", sluice_register(&(sluice_task){"malformed", "long", NULL}, run_fibonacci, NULL));
	join_with((sluice_config){.flags = "-ll:cpu 1"});
	sluice_future future;
	OK(sluice_spawn(rt, &fibonacci, next, INT64S(9), 8, NULL, &future, NULL));
	EQUAL(result_of(future), 34);
	COMPLETES(sluice_spawn(rt, &fibonacci, next, INT64S(1), 8, NULL, NULL, &done));

	ENDS_IN(INVALID, "", sluice_spawn(rt, &fibonacci, RANKS, INT64S(1), 8, NULL, NULL, &done));
	ENDS_IN(INVALID, "", sluice_spawn(rt, &fibonacci, next, INT64S(1), 4, NULL, NULL, &done));
	ENDS_IN(MISMATCH, "fibonacci", sluice_spawn(rt, &(sluice_task){"fibonacci", "float64", "int64"}, next, INT64S(1), 8, NULL, NULL, &done));
	ENDS_IN(MISMATCH, "unheard of", sluice_spawn(rt, &(sluice_task){"unheard of", NULL, NULL}, next, NULL, 0, NULL, NULL, &done));

	/* This thread runs no task. */
	void *stream;
	FAILS(INVALID, "", sluice_task_return(INT64S(1), 8));
	FAILS(INVALID, "", sluice_task_check());
	FAILS(INVALID, "", sluice_task_stream(&stream));
	leave();
}

enum fault { OWN_ERROR, SLUICE_ERROR, CODE_WITHOUT_MESSAGE, NO_RESULT, SHORT_RESULT, NULL_RESULT, NULL_MESSAGE, NO_STREAM };

static sluice_code run_faulty(sluice_runtime own, const void *argument, size_t size, void *user)
{
	sluice_region region;
	void *stream;
	switch (*(const uint8_t *)argument) {
	case OWN_ERROR: return sluice_task_fail("the mesh is tangled");
	case SLUICE_ERROR: return sluice_alloc(own, SLUICE_HOST, SLUICE_INT8, 1, INT64S(1LL << 50), &region);
	case CODE_WITHOUT_MESSAGE: return (sluice_code)1234;
	case NO_RESULT: return SLUICE_OK;
	case SHORT_RESULT: return sluice_task_return("abc", 3);
	case NULL_RESULT: return sluice_task_return(NULL, 8);
	case NULL_MESSAGE: return sluice_task_fail(NULL);
	default: return sluice_task_stream(&stream);
	}
}

CASE(failing_tasks)
{
	const sluice_task faulty = {"faulty", "uint8", "int64"};
	OK(sluice_register(&faulty, run_faulty, NULL));
	join();
	for (int target = 0; target < RANKS; target++) {
		sluice_future future;
		sluice_value value;
		ENDS_IN(TASK, "the mesh is tangled", sluice_spawn(rt, &faulty, target, &(uint8_t){OWN_ERROR}, 1, NULL, &future, &done));
		FAILS(TASK, "the mesh is tangled", sluice_future_get(future, SLUICE_FOREVER, &value));
		OK(sluice_future_free(future));
		ENDS_IN(OUT_OF_MEMORY, "faulty", sluice_spawn(rt, &faulty, target, &(uint8_t){SLUICE_ERROR}, 1, NULL, NULL, &done));
		for (uint8_t fault = CODE_WITHOUT_MESSAGE; fault <= NO_STREAM; fault++) {
			OK(sluice_spawn(rt, &faulty, target, &fault, 1, NULL, NULL, &done));
			CHECK(sluice_wait(rt, &done, 1, SLUICE_FOREVER) != SLUICE_OK);
			CONTAINS(sluice_error_message(), "faulty");
			/* An earlier task's error must not be blamed on this one. */
			CHECK(!strstr(sluice_error_message(), "tangled"));
		}
	}
	leave();
}

static sem_t stopped;

/* The argument is an event to fire once the task runs, and whether to wait inside Sluice or to poll. */
struct endless { sluice_event started; bool polls; };

static sluice_code run_endless(sluice_runtime own, const void *argument, size_t size, void *user)
{
	const struct endless *endless = argument;
	sluice_event never;
	sluice_code code;
	OK(sluice_user_event(own, "never", &never));
	OK(sluice_trigger(own, &endless->started, NULL, NULL));
	if (endless->polls)
		while ((code = sluice_task_check()) == SLUICE_OK) usleep(1000);
	else
		code = sluice_wait(own, &never, 1, SLUICE_FOREVER);
	FAILS(CANCELED, "", code);
	OK(sluice_trigger(own, &never, NULL, NULL));
	sem_post(&stopped);
	return code;
}

CASE(canceled_tasks)
{
	const sluice_task task = {"endless", "{Event,bool}", NULL};
	sem_init(&stopped, 0, 0);
	OK(sluice_register(&task, run_endless, NULL));
	join();
	for (int polls = 0; polls < 2; polls++) {
		struct endless endless = {.polls = polls};
		sluice_event running;
		OK(sluice_user_event(rt, "started", &endless.started));
		OK(sluice_spawn(rt, &task, next, &endless, sizeof endless, NULL, NULL, &running));
		OK(sluice_wait(rt, &endless.started, 1, SLUICE_FOREVER));
		COMPLETES(sluice_cancel(rt, &running, 1, &done));
		FAILS(CANCELED, "", sluice_wait(rt, &running, 1, SLUICE_FOREVER));
		while (sem_wait(&stopped) != 0) {}
	}
	leave();
}

static sluice_code run_take_turn(sluice_runtime own, const void *argument, size_t size, void *turns)
{
	return sluice_task_return(INT64S(++*(int64_t *)turns), 8);
}

/* The tasks wait until their rank starts them, and then run in the order of their priorities. */
CASE(held_tasks)
{
	join_with((sluice_config){.hold_tasks = 1, .flags = "-ll:cpu 1"});
	const sluice_task task = {"take turn", NULL, "int64"};
	sluice_future low, high, remote;
	sluice_value value;
	static int64_t turns;
	OK(sluice_register(&task, run_take_turn, &turns));
	barrier();
	OK(sluice_spawn(rt, &task, next, NULL, 0, NULL, &remote, NULL));
	FAILS(TIMEOUT, "", sluice_future_get(remote, 0.05, &value));
	barrier();

	OK(sluice_spawn(rt, &task, rank, NULL, 0, OPTIONS(.priority = 1), &low, NULL));
	OK(sluice_spawn(rt, &task, rank, NULL, 0, OPTIONS(.priority = 2), &high, NULL));
	OK(sluice_start_tasks(rt));
	EQUAL(result_of(high), 1);
	EQUAL(result_of(low), 2);
	EQUAL(result_of(remote), 3);
	leave();
}
