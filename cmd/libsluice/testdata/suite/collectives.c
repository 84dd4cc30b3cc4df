/* Collectives on regions and on values. */
#include "check.h"

#include <complex.h>

/* Rank r's source holds 10r, 10r + 1 and 10r + 2. */
static sluice_region source(void) { return numbered(10 * rank, 1, INT64S(RANKS)); }

CASE(reducing_collectives)
{
	join();
	sluice_region src = source(), dst = zeros(1, INT64S(3)), one = zeros(1, INT64S(1));
	COMPLETES(sluice_group_all_reduce(world, &dst, &src, SLUICE_SUM, NULL, &done));
	HOLDS(dst, 30, 33, 36);
	COMPLETES(sluice_group_reduce(world, 1, rank == 1 ? &dst : NULL, &src, SLUICE_MAX, NULL, &done));
	if (rank == 1) HOLDS(dst, 20, 21, 22);
	COMPLETES(sluice_group_reduce_scatter(world, &one, &src, SLUICE_AVERAGE, NULL, &done));
	HOLDS(one, 10 + rank);

	/* This is in place, on every second element of attached memory, and too large to travel with the call. */
	enum { LARGE = 200 * 1000 };
	static float pairs[LARGE][2];
	for (int i = 0; i < LARGE; i++) pairs[i][0] = pairs[i][1] = i + rank;
	sluice_region firsts;
	OK(sluice_attach(rt, SLUICE_HOST, pairs, SLUICE_FLOAT32, 1, INT64S(LARGE), INT64S(sizeof *pairs), &firsts));
	COMPLETES(sluice_group_all_reduce(world, &firsts, &firsts, SLUICE_SUM, NULL, &done));
	for (int i = 0; i < LARGE; i++) CHECK(pairs[i][0] == 3 * i + 3 && pairs[i][1] == i + rank);

	sluice_region opaque;
	OK(sluice_alloc(rt, SLUICE_HOST, SLUICE_OPAQUE(8), 1, INT64S(1), &opaque));
	ENDS_IN(INVALID, "", sluice_group_all_reduce(world, &opaque, &opaque, SLUICE_SUM, NULL, &done));
	leave();
}

CASE(moving_collectives)
{
	join();
	sluice_region src = source(), first = rows(src, 0, 1), dst = source(), one = zeros(1, INT64S(1));
	COMPLETES(sluice_group_broadcast(world, 2, &dst, NULL, &done));
	HOLDS(dst, 20, 21, 22);
	COMPLETES(sluice_group_gather(world, 1, rank == 1 ? &dst : NULL, &first, NULL, &done));
	if (rank == 1) HOLDS(dst, 0, 10, 20);
	COMPLETES(sluice_group_scatter(world, 1, &one, rank == 1 ? &src : NULL, NULL, &done));
	HOLDS(one, 10 + rank);
	COMPLETES(sluice_group_all_gather(world, &dst, &one, NULL, &done));
	HOLDS(dst, 10, 11, 12);
	COMPLETES(sluice_group_all_to_all(world, &dst, &src, NULL, &done));
	HOLDS(dst, rank, 10 + rank, 20 + rank);

	/* Every rank sends r rows to rank r. */
	dst = zeros(1, INT64S(RANKS * rank));
	COMPLETES(sluice_group_all_to_all_v(world, &dst, INT64S(rank, rank, rank), &src, INT64S(0, 1, 2), RANKS, NULL, &done));
	if (rank == 1) HOLDS(dst, 0, 10, 20);
	if (rank == 2) HOLDS(dst, 1, 2, 11, 12, 21, 22);
	ENDS_IN(INVALID, "", sluice_group_all_to_all_v(world, &dst, INT64S(rank, rank), &src, INT64S(1, 2), 2, NULL, &done));
	leave();
}

CASE(groups)
{
	join();
	sluice_group pair, bad;
	sluice_event gate;
	FAILS(INVALID, "", sluice_group_new(rt, "twice", (int[]){rank, rank}, 2, &bad));
	FAILS(INVALID, "", sluice_group_new(rt, "beyond", (int[]){rank, RANKS}, 2, &bad));
	if (rank != 1) {
		/* The blocks follow the group's order, and its collective outlives its handle. */
		sluice_region first = rows(source(), 0, 1), dst = zeros(1, INT64S(2));
		sluice_event gathered;
		OK(sluice_group_new(rt, "ends", (int[]){2, 0}, 2, &pair));
		OK(sluice_user_event(rt, NULL, &gate));
		OK(sluice_group_all_gather(pair, &dst, &first, AFTER(gate), &gathered));
		OK(sluice_group_free(pair));
		CHECK(!has_fired(gathered));
		OK(sluice_trigger(rt, &gate, NULL, NULL));
		OK(sluice_wait(rt, &gathered, 1, SLUICE_FOREVER));
		HOLDS(dst, 20, 0);
	}
	leave();
}

CASE(value_collectives)
{
	join();
	/* Rank r gives a slice of r numbers. */
	sluice_value got;
	OK(sluice_group_all_gather_value(world, "[]int64", INT64S(rank, 7, 8), 8 + 8 * rank, &got));
	CHECK(got.size == 48 && memcmp(got.data, INT64S(0, 1, 7, 2, 7, 8), 48) == 0);
	sluice_value_free(&got);

	OK(sluice_group_broadcast_value(world, 2, "[]int64", rank == 2 ? INT64S(2, 5, 6) : NULL, rank == 2 ? 24 : 0, &got));
	CHECK(got.size == 24 && memcmp(got.data, INT64S(2, 5, 6), 24) == 0);
	sluice_value_free(&got);

	double reals[] = {rank, -rank};
	OK(sluice_group_all_reduce_value(world, SLUICE_FLOAT64, reals, 2, SLUICE_MIN));
	CHECK(reals[0] == 0 && reals[1] == -2);
	uint8_t bits = 1 << rank;
	OK(sluice_group_all_reduce_value(world, SLUICE_UINT8, &bits, 1, SLUICE_OR));
	EQUAL(bits, 7);
	double complex unit = I;
	OK(sluice_group_all_reduce_value(world, SLUICE_COMPLEX128, &unit, 1, SLUICE_PRODUCT));
	CHECK(unit == -I);
	uint16_t half = 0x3c00; /* This is 1, and 0x4200 is 3. */
	OK(sluice_group_all_reduce_value(world, SLUICE_FLOAT16, &half, 1, SLUICE_SUM));
	EQUAL(half, 0x4200);

	FAILS(INVALID, "", sluice_group_all_reduce_value(world, SLUICE_FLOAT64, reals, 2, SLUICE_XOR));
	CHECK(reals[0] == 0 && reals[1] == -2);
	leave();
}
