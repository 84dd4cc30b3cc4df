/* Events, and the ways to wait for them. */
#include "check.h"

#include <math.h>

static sluice_event user_event(void)
{
	sluice_event event;
	OK(sluice_user_event(rt, "gate", &event));
	return event;
}

CASE(events)
{
	join();
	sluice_event gates[2] = {user_event(), user_event()}, both, copied, zero = {{0}};
	OK(sluice_wait(rt, &zero, 1, 0));
	OK(sluice_wait(rt, NULL, 0, SLUICE_FOREVER));
	CHECK(has_fired(zero));

	sluice_region src = numbered(1, 1, INT64S(2)), dst = zeros(1, INT64S(2));
	OK(sluice_merge(rt, gates, 2, &both));
	OK(sluice_copy(rt, &dst, &src, OPTIONS(.after = &both, .after_count = 1, .label = "gated"), &copied));
	COMPLETES(sluice_trigger(rt, &gates[0], NULL, &done));
	FAILS(TIMEOUT, "", sluice_wait(rt, &copied, 1, 0));
	FAILS(TIMEOUT, "gated", sluice_wait(rt, &copied, 1, 0.01));
	FAILS(INVALID, "", sluice_wait(rt, &copied, 1, NAN));
	CHECK(!has_fired(both) && !has_fired(copied));
	HOLDS(dst, 0, 0);

	/* Another rank fires the second event, and waits for this rank's copy. */
	sluice_value all;
	sluice_event shared[2] = {gates[1], copied};
	OK(sluice_group_all_gather_value(world, "[2]Event", shared, sizeof shared, &all));
	memcpy(shared, (sluice_event *)all.data + 2 * next, sizeof shared);
	sluice_value_free(&all);
	CHECK(all.data == NULL && all.size == 0);
	sluice_value_free(&all);
	sluice_value_free(NULL);
	COMPLETES(sluice_trigger(rt, &shared[0], NULL, &done));
	OK(sluice_wait(rt, &shared[1], 1, INFINITY));
	OK(sluice_wait(rt, &copied, 1, 1e300));
	CHECK(has_fired(both));
	HOLDS(dst, 1, 2);

	ENDS_IN(INVALID, "", sluice_trigger(rt, &copied, NULL, &done));
	leave();
}

CASE(cancel)
{
	join();
	sluice_event gate = user_event(), first, second, safe;
	sluice_region src = numbered(1, 1, INT64S(2)), dst = zeros(1, INT64S(2)), to = region_of(next, dst);
	OK(sluice_copy(rt, &to, &src, AFTER(gate), &first));
	OK(sluice_copy(rt, &to, &src, AFTER(first), &second));
	COMPLETES(sluice_cancel(rt, &first, 1, &done));
	FAILS(CANCELED, "", sluice_wait(rt, &first, 1, SLUICE_FOREVER));
	FAILS(CANCELED, "", sluice_wait(rt, &second, 1, SLUICE_FOREVER));
	OK(sluice_error_memory_safe(&safe));
	OK(sluice_wait(rt, &safe, 1, SLUICE_FOREVER));
	COMPLETES(sluice_trigger(rt, &gate, NULL, &done));
	barrier();
	HOLDS(dst, 0, 0);
	leave();
}

/* sluice_fired does not count as waiting. */
CASE(close_returns_a_failure_that_nobody_waited_for)
{
	join();
	sluice_event gate = user_event(), failed;
	sluice_region src = numbered(1, 1, INT64S(2)), dst = zeros(1, INT64S(2));
	OK(sluice_copy(rt, &dst, &src, OPTIONS(.after = &gate, .after_count = 1, .label = "unheeded"), &failed));
	OK(sluice_free(rt, &dst));
	COMPLETES(sluice_trigger(rt, &gate, NULL, &done));
	while (!has_fired(failed)) sched_yield();
	FAILS(HANDLE, "unheeded", sluice_close(rt));
}

static void *take_tokens_until_closed(void *unused)
{
	uint64_t token;
	size_t count;
	FAILS(CLOSED, "", sluice_next_notified(rt, &token, 1, &count, SLUICE_FOREVER));
	return unused;
}

CASE(notify)
{
	join();
	sluice_event gates[3] = {user_event(), user_event(), user_event()};
	uint64_t tokens[4];
	size_t count;
	for (int i = 0; i < 3; i++) OK(sluice_notify(rt, &gates[i], 100 + i));
	FAILS(TIMEOUT, "", sluice_next_notified(rt, tokens, 4, &count, 0.01));

	OK(sluice_unnotify(rt, 100));
	COMPLETES(sluice_trigger(rt, &gates[0], NULL, &done));
	COMPLETES(sluice_trigger(rt, &gates[2], NULL, &done));
	OK(sluice_next_notified(rt, tokens, 4, &count, SLUICE_FOREVER));
	CHECK(count == 1 && tokens[0] == 102);

	/* Two tokens come one at a time, if there is room for only one. */
	OK(sluice_notify(rt, &gates[2], UINT64_MAX));
	COMPLETES(sluice_trigger(rt, &gates[1], NULL, &done));
	for (int i = 0; i < 2; i++) {
		OK(sluice_next_notified(rt, &tokens[i], 1, &count, SLUICE_FOREVER));
		EQUAL(count, 1);
	}
	CHECK((tokens[0] == 101 && tokens[1] == UINT64_MAX) || (tokens[1] == 101 && tokens[0] == UINT64_MAX));

	pthread_t loop;
	CHECK(pthread_create(&loop, NULL, take_tokens_until_closed, NULL) == 0);
	OK(sluice_leave(rt));
	CHECK(pthread_join(loop, NULL) == 0);
	leave();
}

static __thread int polls;

/* The count is local to the thread, so a call on any other thread would not add to it. */
static int on_second_poll(void *user)
{
	CHECK(user == &polls);
	return ++polls % 2 == 0;
}

CASE(interrupt)
{
	join_with((sluice_config){.flags = "-ll:inflight 1"});
	sluice_event gate = user_event(), held;
	sluice_region src = numbered(1, 1, INT64S(2)), dst = zeros(1, INT64S(2)), to = region_of(next, dst);
	OK(sluice_copy(rt, &to, &src, AFTER(gate), &held));

	OK(sluice_set_interrupt(on_second_poll, &polls));
	FAILS(INTERRUPTED, "", sluice_wait(rt, &held, 1, SLUICE_FOREVER));
	EQUAL(polls, 2);
	FAILS(NOT_SUBMITTED, "", sluice_copy(rt, &to, &src, AFTER(gate), &done));
	EQUAL(polls, 4);
	OK(sluice_set_interrupt(NULL, NULL));
	FAILS(TIMEOUT, "", sluice_wait(rt, &held, 1, 0.25));
	EQUAL(polls, 4);
	COMPLETES(sluice_trigger(rt, &gate, NULL, &done));
	OK(sluice_wait(rt, &held, 1, SLUICE_FOREVER));

	/* The other ranks close only when rank 0's sluice_close has been interrupted, so they are told through a file. */
	const char *interrupted = "interrupted";
	if (rank == 0) {
		OK(sluice_set_interrupt(on_second_poll, &polls));
		FAILS(INTERRUPTED, "", sluice_close(rt));
		OK(sluice_set_interrupt(NULL, NULL));
		CHECK(fclose(fopen(interrupted, "w")) == 0);
	}
	while (access(interrupted, F_OK) != 0) usleep(1000);
	leave();
}

enum { THREADS = 4, ROUNDS = 300 };

static void *copy_and_fail_in_turn(void *slot)
{
	sluice_region remote = *(sluice_region *)slot, out = zeros(1, INT64S(1)), back = zeros(1, INT64S(1)), longer = zeros(1, INT64S(2));
	char label[40];
	snprintf(label, sizeof label, "thread %p", slot);
	for (int64_t round = 0; round < ROUNDS; round++) {
		sluice_event put;
		*(int64_t *)address(out) = round;
		ENDS_IN(INVALID, label, sluice_copy(rt, &longer, &out, OPTIONS(.label = label), &done));
		const char *message = sluice_error_message();
		OK(sluice_copy(rt, &remote, &out, NULL, &put));
		COMPLETES(sluice_copy(rt, &back, &remote, AFTER(put), &done));
		HOLDS(back, round);
		CONTAINS(message, label);
	}
	return NULL;
}

/* Each thread has its own last error, which neither a success nor another thread changes. */
CASE(threads)
{
	join();
	sluice_region theirs = region_of(next, zeros(1, INT64S(THREADS))), slots[THREADS];
	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++) {
		slots[i] = rows(theirs, i, i + 1);
		CHECK(pthread_create(&threads[i], NULL, copy_and_fail_in_turn, &slots[i]) == 0);
	}
	for (int i = 0; i < THREADS; i++) CHECK(pthread_join(threads[i], NULL) == 0);
	CHECK(*sluice_error_message() == '\0');
	leave();
}
