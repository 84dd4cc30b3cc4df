#include "guest.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

static int rounds_up(void) {
	volatile double one = 1, tiny = DBL_MIN;
	return one + tiny > 1;
}

static sluice_code change_rounding(sluice_runtime rt, const void *argument, size_t size, void *user) {
	CHECK(!rounds_up());
	fesetround(FE_UPWARD);
	return SLUICE_OK;
}

// A small reduction runs on the calling thread, but must give the same sums as it would on any other.
CASE(float_mode) {
	fesetround(FE_UPWARD);
	feenableexcept(FE_OVERFLOW | FE_INVALID | FE_DIVBYZERO);
	start("");
	double sums[2] = {1, DBL_MAX}, terms[2] = {DBL_MIN, DBL_MAX};
	sluice_region dst, src;
	sluice_event done;
	OK(sluice_attach(rt, SLUICE_HOST, sums, SLUICE_FLOAT64, 1, (int64_t[]){2}, NULL, &dst));
	OK(sluice_attach(rt, SLUICE_HOST, terms, SLUICE_FLOAT64, 1, (int64_t[]){2}, NULL, &src));
	OK(sluice_reduce(rt, &dst, &src, SLUICE_SUM, NULL, &done));
	OK(sluice_wait(rt, &done, 1, SLUICE_FOREVER));
	CHECK(sums[0] == 1 && isinf(sums[1]));
	for (int i = 0; i < 100; i++) {
		OK(run_task(change_rounding));
	}
	CHECK(rounds_up());
}
