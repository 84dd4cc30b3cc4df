/* This is rank 1 of a job whose other ranks are ../rank.go and ../rank.py. The script ../build says how to run it. */
#include <sluice.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GO_RANK = 0, PYTHON_RANK = 2 };

static const sluice_task scaled_sum = {.name = "scaled sum", .argument = "{Region,float64}", .result = "float64"};

/* An encoding has no padding. */
struct __attribute__((packed)) request {
	sluice_region numbers;
	double scale;
};

static sluice_runtime rt;

static void check(sluice_code code)
{
	if (code != SLUICE_OK) {
		fprintf(stderr, "C: %s\n", sluice_error_message());
		sluice_abort(rt, sluice_error_message());
		exit(sluice_exit_status(code));
	}
}

static sluice_code run_scaled_sum(sluice_runtime own, const void *argument, size_t size, void *user)
{
	(void)size, (void)user;
	const struct request *request = argument;
	sluice_region_info info;
	void *first;
	sluice_code code;
	if ((code = sluice_describe(&request->numbers, &info)) || (code = sluice_address(own, &request->numbers, &first)))
		return code;
	if (info.type != SLUICE_FLOAT64 || info.dims != 1)
		return sluice_task_fail("the region is not a vector of float64");
	double sum = 0;
	for (int64_t i = 0; i < info.shape[0]; i++)
		sum += *(double *)((char *)first + i * info.strides[0]);
	sum *= request->scale;
	return sluice_task_return(&sum, sizeof sum);
}

static double ask(int rank, struct request request)
{
	sluice_future future;
	sluice_value result;
	double sum;
	check(sluice_spawn(rt, &scaled_sum, rank, &request, sizeof request, NULL, &future, NULL));
	check(sluice_future_get(future, SLUICE_FOREVER, &result));
	memcpy(&sum, result.data, sizeof sum);
	sluice_value_free(&result);
	check(sluice_future_free(future));
	return sum;
}

int main(int argc, char **argv)
{
	sluice_group world;
	check(sluice_register(&scaled_sum, run_scaled_sum, NULL));
	check(sluice_init(&(sluice_config){.argc = &argc, .argv = &argv}, &rt));
	check(sluice_world(rt, &world));

	double numbers[3] = {10, 20, 30}, received[3];
	sluice_region own, inbox;
	sluice_value all;
	check(sluice_attach(rt, SLUICE_HOST, numbers, SLUICE_FLOAT64, 1, (int64_t[]){3}, NULL, &own));
	check(sluice_attach(rt, SLUICE_HOST, received, SLUICE_FLOAT64, 1, (int64_t[]){3}, NULL, &inbox));
	check(sluice_group_all_gather_value(world, "Region", &inbox, sizeof inbox, &all));
	const sluice_region *inboxes = all.data;

	sluice_event copied, reduced;
	check(sluice_copy(rt, &inboxes[PYTHON_RANK], &own, NULL, &copied));
	check(sluice_group_all_reduce(world, &own, &own, SLUICE_SUM, &(sluice_options){.after = &copied, .after_count = 1}, &reduced));
	check(sluice_wait(rt, &reduced, 1, SLUICE_FOREVER));
	printf("C received %g %g %g, and its totals are %g %g %g\n", received[0], received[1], received[2], numbers[0], numbers[1], numbers[2]);

	double from_go = ask(GO_RANK, (struct request){inboxes[GO_RANK], 2});
	double from_python = ask(PYTHON_RANK, (struct request){inboxes[PYTHON_RANK], 2});
	printf("C asked for twice a sum: Go says %g, and Python says %g\n", from_go, from_python);
	sluice_value_free(&all);
	check(sluice_close(rt));
	return 0;
}
