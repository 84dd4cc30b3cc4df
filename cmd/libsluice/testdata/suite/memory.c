/* Allocated and attached memory, and views of it. */
#include "check.h"

CASE(allocation)
{
	static const struct { sluice_type type; int bytes; } types[] = {
		{SLUICE_BOOL, 1}, {SLUICE_INT8, 1}, {SLUICE_INT16, 2}, {SLUICE_INT32, 4}, {SLUICE_INT64, 8}, {SLUICE_UINT8, 1},
		{SLUICE_UINT16, 2}, {SLUICE_UINT32, 4}, {SLUICE_UINT64, 8}, {SLUICE_FLOAT16, 2}, {SLUICE_BFLOAT16, 2},
		{SLUICE_FLOAT32, 4}, {SLUICE_FLOAT64, 8}, {SLUICE_COMPLEX64, 8}, {SLUICE_COMPLEX128, 16}, {SLUICE_OPAQUE(24), 24},
	};
	join();
	sluice_region region;
	for (size_t i = 0; i < COUNT(types); i++) {
		OK(sluice_alloc(rt, SLUICE_HOST, types[i].type, 2, INT64S(3, 5), &region));
		sluice_region theirs = region_of(next, region);
		sluice_region_info info;
		OK(sluice_describe(&theirs, &info));
		EQUAL(info.type, types[i].type);
		EQUAL(info.element_bytes, types[i].bytes);
		CHECK(info.rank == next && info.gpu == SLUICE_HOST && info.dims == 2 && info.shape[0] == 3 && info.shape[1] == 5);
		CHECK(info.strides[0] == 5 * types[i].bytes && info.strides[1] == types[i].bytes);
		for (int byte = 0; byte < 15 * types[i].bytes; byte++) EQUAL(((char *)address(region))[byte], 0);
		void *first;
		FAILS(INVALID, "", sluice_address(rt, &theirs, &first));
		OK(sluice_free(rt, &region));
	}

	CHECK(address(zeros(2, INT64S(0, 5))) == NULL);
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, 0, 1, INT64S(1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, 99, 1, INT64S(1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, INT64_MIN, 1, INT64S(1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, SLUICE_INT8, -1, INT64S(1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, SLUICE_INT8, 5, INT64S(1, 1, 1, 1, 1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, SLUICE_INT8, 1, INT64S(-1), &region));
	FAILS(INVALID, "", sluice_alloc(rt, SLUICE_HOST, SLUICE_INT64, 2, INT64S(INT64_MAX, 2), &region));
	FAILS(OUT_OF_MEMORY, "", sluice_alloc(rt, SLUICE_HOST, SLUICE_INT8, 1, INT64S(1LL << 50), &region));
	size_t count = 1;
	CHECK(sluice_gpus(rt, NULL, 0, &count) != SLUICE_OK && count == 0);
	CHECK(sluice_alloc(rt, 0, SLUICE_INT8, 1, INT64S(1), &region) != SLUICE_OK);
	leave();
}

CASE(views)
{
	join();
	sluice_region cube = region_of(next, numbered(0, 3, INT64S(2, 3, 4))), view;

	sluice_region face = zeros(2, INT64S(2, 3));
	OK(sluice_range(&cube, 2, 1, 2, &view));
	COMPLETES(sluice_copy(rt, &face, &view, NULL, &done));
	HOLDS(face, 1, 5, 9, 13, 17, 21);

	sluice_region turned = zeros(2, INT64S(3, 2));
	OK(sluice_transpose(&view, NULL, &view));
	COMPLETES(sluice_copy(rt, &turned, &view, NULL, &done));
	HOLDS(turned, 1, 13, 5, 17, 9, 21);

	sluice_region_info info;
	OK(sluice_transpose(&cube, (int[]){2, 0, 1}, &view));
	OK(sluice_describe(&view, &info));
	CHECK(memcmp(info.shape, INT64S(4, 2, 3), 24) == 0 && memcmp(info.strides, INT64S(8, 96, 32), 24) == 0);

	/* This takes every third element, from the second. */
	OK(sluice_view(&cube, 8, SLUICE_INT64, 2, INT64S(2, 3), INT64S(72, 24), &view));
	COMPLETES(sluice_copy(rt, &face, &view, NULL, &done));
	HOLDS(face, 1, 4, 7, 10, 13, 16);

	int32_t halves[4];
	sluice_region narrow;
	OK(sluice_attach(rt, SLUICE_HOST, halves, SLUICE_INT32, 1, INT64S(4), NULL, &narrow));
	OK(sluice_view(&cube, 22 * 8, SLUICE_INT32, 1, INT64S(4), NULL, &view));
	COMPLETES(sluice_copy(rt, &narrow, &view, NULL, &done));
	CHECK(memcmp(halves, INT64S(22, 23), sizeof halves) == 0);

	FAILS(INVALID, "", sluice_range(&cube, 3, 0, 1, &view));
	FAILS(INVALID, "", sluice_range(&cube, -1, 0, 1, &view));
	FAILS(INVALID, "", sluice_range(&cube, 0, 1, 3, &view));
	FAILS(INVALID, "", sluice_range(&cube, 0, 2, 1, &view));
	FAILS(INVALID, "", sluice_transpose(&cube, (int[]){0, 0, 1}, &view));
	FAILS(INVALID, "", sluice_view(&cube, 8, SLUICE_INT64, 1, INT64S(24), NULL, &view));
	FAILS(INVALID, "", sluice_view(&cube, -8, SLUICE_INT64, 1, INT64S(1), NULL, &view));
	FAILS(INVALID, "", sluice_view(&cube, INT64_MAX, SLUICE_INT64, 1, INT64S(1), NULL, &view));
	FAILS(INVALID, "", sluice_view(&cube, 0, SLUICE_INT64, 1, INT64S(3), INT64S(INT64_MAX), &view));
	FAILS(INVALID, "", sluice_view(&cube, 0, SLUICE_INT64, 1, INT64S(3), INT64S(4), &view));
	leave();
}

/* The array is in column-major order, as in Fortran, and has padding that no copy may touch. */
CASE(attached_strides)
{
	join();
	enum { PAD = -7 };
	int64_t columns[3][4];
	for (int i = 0; i < 12; i++) columns[i / 4][i % 4] = PAD;
	sluice_region own, src = numbered(100 * rank, 2, INT64S(2, 3)), bad;
	OK(sluice_attach(rt, SLUICE_HOST, &columns[0][1], SLUICE_INT64, 2, INT64S(2, 3), INT64S(8, 32), &own));
	CHECK(address(own) == &columns[0][1]);

	sluice_region theirs = region_of(next, own);
	COMPLETES(sluice_copy(rt, &theirs, &src, NULL, &done));
	barrier();
	int64_t p = 100 * previous;
	CHECK(memcmp(columns, INT64S(PAD, p, p + 3, PAD, PAD, p + 1, p + 4, PAD, PAD, p + 2, p + 5, PAD), sizeof columns) == 0);

	FAILS(INVALID, "", sluice_free(rt, &own));
	FAILS(INVALID, "", sluice_detach(rt, &src, SLUICE_FOREVER));
	OK(sluice_detach(rt, &own, SLUICE_FOREVER));
	barrier();
	ENDS_IN(HANDLE, "", sluice_copy(rt, &theirs, &src, NULL, &done));

	FAILS(INVALID, "", sluice_attach(rt, SLUICE_HOST, columns, SLUICE_INT64, 1, INT64S(2), INT64S(-8), &bad));
	FAILS(INVALID, "", sluice_attach(rt, SLUICE_HOST, columns, SLUICE_INT64, 1, INT64S(2), INT64S(0), &bad));
	FAILS(INVALID, "", sluice_attach(rt, SLUICE_HOST, columns, SLUICE_INT64, 2, INT64S(2, 2), INT64S(8, 8), &bad));
	FAILS(INVALID, "", sluice_attach(rt, SLUICE_HOST, columns, SLUICE_INT64, 1, INT64S(3), INT64S(INT64_MAX), &bad));
	leave();
}

CASE(overlapping_attachments)
{
	join();
	int64_t cells[8] = {0, 1, 2, 3, 4, 5, 6, 7};
	sluice_region all, even, odd, middle;
	OK(sluice_attach(rt, SLUICE_HOST, cells, SLUICE_INT64, 1, INT64S(8), NULL, &all));
	OK(sluice_attach(rt, SLUICE_HOST, cells, SLUICE_INT64, 1, INT64S(4), INT64S(16), &even));
	OK(sluice_attach(rt, SLUICE_HOST, cells + 1, SLUICE_INT64, 1, INT64S(4), INT64S(16), &odd));
	OK(sluice_attach(rt, SLUICE_HOST, cells + 2, SLUICE_INT64, 1, INT64S(4), NULL, &middle));

	ENDS_IN(INVALID, "overlap", sluice_copy(rt, &middle, &odd, NULL, &done));
	HOLDS(all, 0, 1, 2, 3, 4, 5, 6, 7);
	COMPLETES(sluice_copy(rt, &even, &odd, NULL, &done));
	HOLDS(all, 1, 1, 3, 3, 5, 5, 7, 7);

	/* Detaching one leaves the others usable. */
	OK(sluice_detach(rt, &all, SLUICE_FOREVER));
	sluice_region theirs = region_of(next, middle), got = zeros(1, INT64S(4));
	COMPLETES(sluice_copy(rt, &got, &theirs, NULL, &done));
	HOLDS(got, 3, 3, 5, 5);

	/* Allocated memory can be attached too. */
	sluice_region again;
	OK(sluice_attach(rt, SLUICE_HOST, address(got), SLUICE_INT64, 1, INT64S(4), NULL, &again));
	ENDS_IN(INVALID, "overlap", sluice_copy(rt, &again, &got, NULL, &done));
	OK(sluice_detach(rt, &again, SLUICE_FOREVER));
	leave();
}
