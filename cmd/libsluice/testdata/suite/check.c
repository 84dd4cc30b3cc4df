#include "check.h"

#include <stdarg.h>

sluice_runtime rt;
sluice_group world;
int rank, next, previous;
int argument_count;
char **arguments;
__thread sluice_event done;

static struct {
	const char *name;
	void (*run)(void);
} cases[100];
static size_t case_count;

void add_case(const char *name, void (*run)(void))
{
	CHECK(case_count < COUNT(cases));
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

/* With no argument, the program lists its cases. */
int main(int argc, char **argv)
{
	argument_count = argc;
	arguments = argv;
	for (size_t i = 0; i < case_count; i++) {
		if (argc == 1) {
			puts(cases[i].name);
		} else if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			puts("passed");
			return 0;
		}
	}
	return argc != 1;
}

void fail(const char *file, int line, const char *format, ...)
{
	va_list rest;
	va_start(rest, format);
	fprintf(stderr, "FAIL rank %d, %s:%d: ", rank, file, line);
	vfprintf(stderr, format, rest);
	fputc('\n', stderr);
	_exit(1);
}

void expect(const char *file, int line, const char *call, sluice_code got, sluice_code want, const char *text)
{
	const char *message = got == SLUICE_OK ? "" : sluice_error_message();
	if (got != want || !strstr(message, text) || (got != SLUICE_OK && !*message))
		fail(file, line, "%s\n\tgot %s \"%s\"\n\twant %s \"%s\"", call, sluice_code_name(got), message, sluice_code_name(want), text);
}

sluice_code outcome(const char *file, int line, sluice_code submitted)
{
	sluice_code result = sluice_wait(rt, &done, 1, SLUICE_FOREVER);
	if (submitted != SLUICE_OK && result != submitted)
		fail(file, line, "the call was refused with %s, but its event has %s", sluice_code_name(submitted), sluice_code_name(result));
	return result;
}

void join_with(sluice_config config)
{
	int size;
	OK(sluice_init(&config, &rt));
	OK(sluice_rank(rt, &rank));
	OK(sluice_size(rt, &size));
	OK(sluice_world(rt, &world));
	EQUAL(size, RANKS);
	next = (rank + 1) % RANKS;
	previous = (rank + RANKS - 1) % RANKS;
}

void join(void) { join_with((sluice_config){0}); }

void leave(void) { OK(sluice_close(rt)); }

void barrier(void) { COMPLETES(sluice_group_barrier(world, NULL, &done)); }

bool over_tcp(void) { return strcmp(getenv("SUITE_NETWORK"), "tcp") == 0; }

sluice_region zeros(int dims, const int64_t *shape)
{
	sluice_region region;
	OK(sluice_alloc(rt, SLUICE_HOST, SLUICE_INT64, dims, shape, &region));
	return region;
}

static int64_t length(sluice_region region)
{
	sluice_region_info info;
	OK(sluice_describe(&region, &info));
	int64_t elements = 1;
	for (int d = 0; d < info.dims; d++) elements *= info.shape[d];
	return elements;
}

sluice_region numbered(int64_t first, int dims, const int64_t *shape)
{
	sluice_region region = zeros(dims, shape);
	int64_t *elements = address(region);
	for (int64_t i = 0, n = length(region); i < n; i++) elements[i] = first + i;
	return region;
}

sluice_region rows(sluice_region region, int64_t lo, int64_t hi)
{
	OK(sluice_range(&region, 0, lo, hi, &region));
	return region;
}

void *address(sluice_region region)
{
	void *first;
	OK(sluice_address(rt, &region, &first));
	return first;
}

static void take_from(int owner, const char *signature, void *value, size_t size)
{
	sluice_value all;
	OK(sluice_group_all_gather_value(world, signature, value, size, &all));
	EQUAL(all.size, RANKS * size);
	memcpy(value, (char *)all.data + owner * size, size);
	sluice_value_free(&all);
}

sluice_region region_of(int owner, sluice_region own)
{
	take_from(owner, "Region", &own, sizeof own);
	return own;
}

sluice_counter counter_of(int owner, sluice_counter own)
{
	take_from(owner, "Counter", &own, sizeof own);
	return own;
}

bool has_fired(sluice_event event)
{
	int fired;
	OK(sluice_fired(rt, &event, &fired));
	return fired;
}

void holds(const char *file, int line, sluice_region region, const int64_t *want, size_t count)
{
	if (length(region) != (int64_t)count) fail(file, line, "the region has %ld elements, and not %zu", (long)length(region), count);
	const int64_t *got = address(region);
	for (size_t i = 0; i < count; i++)
		if (got[i] != want[i]) fail(file, line, "element %zu is %ld, and not %ld", i, (long)got[i], (long)want[i]);
}
