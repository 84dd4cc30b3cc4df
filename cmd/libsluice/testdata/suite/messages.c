/* Messages of regions and of values. */
#include "check.h"

CASE(messages)
{
	join();
	sluice_region grid = numbered(10 * rank, 2, INT64S(3, 2)), column, inbox = numbered(-4, 1, INT64S(4));
	OK(sluice_range(&grid, 1, 1, 2, &column));
	const int64_t tag = (1LL << 40) + rank;
	sluice_message message;
	sluice_event events[2];
	OK(sluice_receive(rt, SLUICE_ANY_SOURCE, SLUICE_ANY_TAG, &inbox, OPTIONS(.message = &message), &events[0]));
	OK(sluice_send(rt, next, tag, &column, NULL, &events[1]));
	OK(sluice_wait(rt, events, 2, SLUICE_FOREVER));
	HOLDS(inbox, 10 * previous + 1, 10 * previous + 3, 10 * previous + 5, -1);
	CHECK(message.source == previous && message.tag == (1LL << 40) + previous && message.length == 3 && message.bytes == 24);

	/* Tags select among messages that have already been sent. */
	enum { LARGE = 100 * 1000 };
	sluice_region large = numbered(rank, 1, INT64S(LARGE)), large_inbox = zeros(1, INT64S(LARGE));
	OK(sluice_send(rt, next, 1, &grid, NULL, &events[0]));
	OK(sluice_send(rt, next, 2, &large, NULL, &events[1]));
	COMPLETES(sluice_receive(rt, previous, 2, &large_inbox, OPTIONS(.listening = 1), &done));
	const int64_t *got = address(large_inbox);
	for (int i = 0; i < LARGE; i++) EQUAL(got[i], previous + i);
	ENDS_IN(MISMATCH, "", sluice_receive(rt, previous, 1, &inbox, NULL, &done));
	FAILS(MISMATCH, "", sluice_wait(rt, events, 2, SLUICE_FOREVER));

	ENDS_IN(INVALID, "", sluice_send(rt, RANKS, 0, &grid, NULL, &done));
	ENDS_IN(INVALID, "", sluice_send(rt, SLUICE_ANY_SOURCE, 0, &grid, NULL, &done));
	ENDS_IN(INVALID, "", sluice_send(rt, next, -1, &grid, NULL, &done));
	ENDS_IN(INVALID, "", sluice_receive(rt, -1, 0, &grid, NULL, &done));
	leave();
}

CASE(value_messages)
{
	join();
	struct __attribute__((packed)) { int32_t number; int64_t length; char text[5]; } value = {rank, 5, {'h', 'e', 'l', 'l', 'o'}};
	const char *signature = "{int32,string}";
	sluice_future future;
	sluice_message message;
	sluice_value got;
	sluice_event sent;
	OK(sluice_receive_value(rt, previous, 3, signature, OPTIONS(.message = &message), &future, NULL));
	FAILS(TIMEOUT, "", sluice_future_get(future, 0.01, &got));
	barrier();

	/* The value is copied before the call returns. */
	OK(sluice_send_value(rt, next, 3, signature, &value, sizeof value, NULL, &sent));
	value.number = previous;
	for (int again = 0; again < 2; again++) {
		OK(sluice_future_get(future, SLUICE_FOREVER, &got));
		CHECK(got.size == sizeof value && memcmp(got.data, &value, sizeof value) == 0 && ((char *)got.data)[got.size] == '\0');
		sluice_value_free(&got);
	}
	CHECK(message.source == previous && message.tag == 3 && message.length == 1);
	OK(sluice_future_free(future));
	OK(sluice_wait(rt, &sent, 1, SLUICE_FOREVER));

	OK(sluice_receive_value(rt, previous, 4, "float64", NULL, &future, NULL));
	ENDS_IN(MISMATCH, "", sluice_send_value(rt, next, 4, "int64", INT64S(1), 8, NULL, &done));
	FAILS(MISMATCH, "", sluice_future_get(future, SLUICE_FOREVER, &got));
	OK(sluice_future_free(future));

	ENDS_IN(INVALID, "", sluice_send_value(rt, next, 5, signature, &value, sizeof value - 1, NULL, &done));
	ENDS_IN(INVALID, "", sluice_send_value(rt, next, 5, "int32", &value, sizeof value, NULL, &done));
	ENDS_IN(INVALID, "", sluice_send_value(rt, next, 5, "[]int64", INT64S(INT64_MAX), 8, NULL, &done));
	ENDS_IN(INVALID, "", sluice_send_value(rt, next, 5, "bool", "\2", 1, NULL, &done));
	const char *malformed[] = {"double", "{int64", "{int64,}", "[]", "[-1]int64", "int64 int64", "[99999999999999999999]int64"};
	for (size_t i = 0; i < COUNT(malformed); i++) ENDS_IN(INVALID, "", sluice_send_value(rt, next, 5, malformed[i], INT64S(1), 8, NULL, &done));
	leave();
}
