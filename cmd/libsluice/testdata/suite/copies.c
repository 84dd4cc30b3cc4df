/* Every kind of copy, and counters. */
#include "check.h"

CASE(copy)
{
	join();
	enum { LARGE = 300 * 1000 };
	sluice_region src = numbered(1000 * rank, 1, INT64S(LARGE)), dst = zeros(1, INT64S(LARGE));
	sluice_region from = region_of(previous, src), to = region_of(next, dst);

	/* Neither end of the first copy is on the rank that asks for it. */
	COMPLETES(sluice_copy(rt, &to, &from, NULL, &done));
	barrier();
	int64_t *got = address(dst);
	for (int i = 0; i < LARGE; i++) EQUAL(got[i], 1000 * next + i);
	barrier();

	sluice_path path;
	COMPLETES(sluice_copy(rt, &to, &src, OPTIONS(.path = &path), &done));
	CHECK(strcmp(sluice_path_name(path), over_tcp() ? "tcp" : "mapped") == 0);
	for (int other = 0; other <= UINT8_MAX; other++) CHECK(sluice_path_name(other) != NULL);
	barrier();
	for (int i = 0; i < LARGE; i++) EQUAL(got[i], 1000 * previous + i);

	sluice_region shorter = rows(to, 0, 3), floats;
	ENDS_IN(INVALID, "my label", sluice_copy(rt, &shorter, &src, OPTIONS(.label = "my label"), &done));
	OK(sluice_view(&to, 0, SLUICE_FLOAT64, 1, INT64S(LARGE), NULL, &floats));
	ENDS_IN(INVALID, "float64", sluice_copy(rt, &floats, &src, NULL, &done));
	leave();
}

/* Nobody takes this copy's event, so sluice_close must wait for it. sluice_leave keeps the result readable. */
CASE(copy_without_an_event)
{
	join();
	sluice_region src = numbered(10 * rank, 1, INT64S(2)), dst = zeros(1, INT64S(2)), to = region_of(next, dst);
	int64_t *got = address(dst);
	OK(sluice_copy(rt, &to, &src, NULL, NULL));
	OK(sluice_leave(rt));
	CHECK(got[0] == 10 * previous && got[1] == 10 * previous + 1);
	FAILS(CLOSED, "", sluice_copy(rt, &to, &src, NULL, NULL));
	leave();
}

CASE(fields)
{
	join();
	struct particle { int64_t id, charge; float mass; } particles[3] = {{1, -1, 0.5f}, {2, -2, 1.5f}, {3, -3, 2.5f}};
	sluice_region structs, srcs[2], dsts[2] = {zeros(1, INT64S(3)), zeros(1, INT64S(3))};
	OK(sluice_attach(rt, SLUICE_HOST, particles, SLUICE_OPAQUE(sizeof *particles), 1, INT64S(3), NULL, &structs));
	structs = region_of(next, structs);
	OK(sluice_view(&structs, offsetof(struct particle, id), SLUICE_INT64, 1, INT64S(3), INT64S(sizeof *particles), &srcs[0]));
	OK(sluice_view(&structs, offsetof(struct particle, charge), SLUICE_INT64, 1, INT64S(3), INT64S(sizeof *particles), &srcs[1]));
	COMPLETES(sluice_copy_fields(rt, dsts, srcs, 2, NULL, &done));
	HOLDS(dsts[0], 1, 2, 3);
	HOLDS(dsts[1], -1, -2, -3);

	sluice_plan back;
	OK(sluice_plan_fields(rt, srcs, dsts, 2, &back));
	for (int64_t round = 10; round < 13; round++) {
		barrier();
		((int64_t *)address(dsts[1]))[2] = round;
		COMPLETES(sluice_plan_start(back, NULL, &done));
		barrier();
		CHECK(particles[2].id == 3 && particles[2].charge == round && particles[2].mass == 2.5f);
	}
	OK(sluice_plan_free(back));
	leave();
}

CASE(blocks)
{
	join();
	sluice_region src = region_of(next, numbered(0, 2, INT64S(5, 2))), dst = zeros(2, INT64S(4, 2));
	sluice_block blocks[] = {{.dst = 0, .src = 3, .count = 2}, {.dst = 3, .src = 1, .count = 1}};
	COMPLETES(sluice_copy_blocks(rt, &dst, &src, blocks, 2, NULL, &done));
	HOLDS(dst, 6, 7, 8, 9, 0, 0, 2, 3);

	/* A plan keeps a list of its own. */
	sluice_plan plan;
	dst = zeros(2, INT64S(4, 2));
	OK(sluice_plan_blocks(rt, &dst, &src, blocks, 2, &plan));
	blocks[0].src = 4;
	COMPLETES(sluice_plan_start(plan, NULL, &done));
	HOLDS(dst, 6, 7, 8, 9, 0, 0, 2, 3);
	ENDS_IN(INVALID, "", sluice_copy_blocks(rt, &dst, &src, blocks, 2, NULL, &done));
	FAILS(INVALID, "", sluice_plan_blocks(rt, &dst, &src, blocks, 2, &plan));
	leave();
}

CASE(gather_and_scatter)
{
	join();
	int32_t order[] = {3, 0, 2};
	sluice_region table = numbered(0, 2, INT64S(4, 2)), theirs = region_of(next, table), picked = zeros(2, INT64S(3, 2)), index;
	OK(sluice_attach(rt, SLUICE_HOST, order, SLUICE_INT32, 1, INT64S(3), NULL, &index));
	COMPLETES(sluice_gather(rt, &picked, &theirs, &index, NULL, &done));
	HOLDS(picked, 6, 7, 0, 1, 4, 5);
	barrier();

	sluice_region wide = numbered(1, 1, INT64S(3));
	COMPLETES(sluice_scatter(rt, &theirs, &picked, &wide, NULL, &done));
	barrier();
	HOLDS(table, 0, 1, 6, 7, 0, 1, 4, 5);

	order[1] = 4;
	ENDS_IN(INVALID, "", sluice_gather(rt, &picked, &theirs, &index, NULL, &done));
	leave();
}

CASE(fill_and_reduce)
{
	join();
	sluice_region grid = zeros(2, INT64S(2, 3)), column = region_of(next, grid);
	OK(sluice_range(&column, 1, 1, 2, &column));
	COMPLETES(sluice_fill(rt, &column, &(int64_t){-5}, 8, NULL, &done));
	ENDS_IN(INVALID, "", sluice_fill(rt, &column, &(int32_t){1}, 4, NULL, &done));
	barrier();
	HOLDS(grid, 0, -5, 0, 0, -5, 0);

	/* The ranks combine 3, 4 and 5 into 6. */
	const int64_t results[] = {[SLUICE_SUM] = 18, [SLUICE_PRODUCT] = 360, [SLUICE_MIN] = 3, [SLUICE_MAX] = 6,
	                           [SLUICE_AND] = 0, [SLUICE_OR] = 7, [SLUICE_XOR] = 4};
	sluice_region term = numbered(3 + rank, 1, INT64S(1));
	for (sluice_operator op = SLUICE_SUM; op <= SLUICE_XOR; op++) {
		sluice_region total = region_of(0, numbered(6, 1, INT64S(1)));
		if (op == SLUICE_AVERAGE) {
			ENDS_IN(INVALID, "", sluice_reduce(rt, &total, &term, op, NULL, &done));
			continue;
		}
		COMPLETES(sluice_reduce(rt, &total, &term, op, NULL, &done));
		barrier();
		if (rank == 0) HOLDS(total, results[op]);
	}
	/* The low byte of the last is a valid operator. */
	const int unknown[] = {0, 9, -1, 256 + SLUICE_SUM};
	sluice_region own = zeros(1, INT64S(1));
	for (size_t i = 0; i < COUNT(unknown); i++) ENDS_IN(INVALID, "", sluice_reduce(rt, &own, &term, unknown[i], NULL, &done));
	leave();
}

CASE(counters)
{
	join();
	sluice_counter own;
	OK(sluice_counter_new(rt, "arrivals", &previous, 1, &own));
	sluice_counter theirs = counter_of(next, own);
	sluice_region src = numbered(10 * rank, 1, INT64S(2)), dst = zeros(1, INT64S(2)), to = region_of(next, dst);

	sluice_event sixth;
	OK(sluice_counter_reached(rt, &own, 6, NULL, &sixth));
	OK(sluice_copy(rt, &to, &src, OPTIONS(.signal = &theirs), NULL));
	COMPLETES(sluice_counter_reached(rt, &own, 1, NULL, &done));
	HOLDS(dst, 10 * previous, 10 * previous + 1);
	CHECK(!has_fired(sixth));
	barrier();

	COMPLETES(sluice_counter_add(rt, &theirs, 5, NULL, &done));
	OK(sluice_wait(rt, &sixth, 1, SLUICE_FOREVER));
	uint64_t count;
	OK(sluice_counter_count(rt, &own, &count));
	EQUAL(count, 6);
	FAILS(INVALID, "", sluice_counter_count(rt, &theirs, &count));

	/* A refused copy fails the counter, so that its owner does not wait for ever. */
	barrier();
	sluice_region shorter = rows(to, 0, 1);
	ENDS_IN(INVALID, "", sluice_copy(rt, &shorter, &src, OPTIONS(.signal = &theirs), &done));
	ENDS_IN(INVALID, "", sluice_counter_reached(rt, &own, 7, NULL, &done));
	OK(sluice_counter_free(rt, &own));

	/* So does a copy whose region is missing. */
	OK(sluice_counter_new(rt, NULL, NULL, 0, &own));
	theirs = counter_of(next, own);
	ENDS_IN(INVALID, "", sluice_copy(rt, &to, NULL, OPTIONS(.signal = &theirs), &done));
	ENDS_IN(INVALID, "", sluice_counter_reached(rt, &own, 1, NULL, &done));

	FAILS(INVALID, "", sluice_counter_new(rt, NULL, &(int){RANKS}, 1, &own));
	leave();
}
