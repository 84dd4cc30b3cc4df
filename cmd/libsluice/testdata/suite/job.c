/* Starting and ending a job, and what a process may do besides. */
#include "check.h"

#include <sys/mman.h>
#include <sys/wait.h>

CASE(codes)
{
	CHECK(strcmp(sluice_code_name(SLUICE_OK), "SLUICE_OK") == 0);
	CHECK(strcmp(sluice_code_name(SLUICE_ERR_HANDLE), "SLUICE_ERR_HANDLE") == 0);
	CHECK(strcmp(sluice_code_name(SLUICE_ERR_SYSTEM), "SLUICE_ERR_SYSTEM") == 0);
	for (int code = -2; code < 300; code++) CHECK(*sluice_code_name(code) != '\0');
	EQUAL(sluice_exit_status(SLUICE_OK), 0);
	EQUAL(sluice_exit_status(SLUICE_ERR_VERDICT), 70);
	EQUAL(sluice_exit_status(SLUICE_ERR_USAGE), 2);
	EQUAL(sluice_exit_status(SLUICE_ERR_TASK), 1);
	CHECK(*sluice_version() != '\0');
	CHECK(*sluice_error_message() == '\0' && *sluice_error_report() == '\0' && *sluice_error_report_json() == '\0');
}

CASE(flags)
{
	FAILS(USAGE, "-wd:timeout", sluice_init(&(sluice_config){.flags = "-wd:timeout soon"}, &rt));
	FAILS(INVALID, "", sluice_init(&(sluice_config){.reserved[3] = &rt}, &rt));
	FAILS(INVALID, "", sluice_init(NULL, NULL));

	/* The command line overrides the program's default. */
	char *words[] = {"program", "input", "-gex:obcount", "7", "-steps", "3", NULL}, **argv = words;
	int argc = 6;
	join_with((sluice_config){.argc = &argc, .argv = &argv, .flags = "-gex:obcount 5"});
	CHECK(argc == 4 && argv[4] == NULL);
	CHECK(!strcmp(argv[0], "program") && !strcmp(argv[1], "input") && !strcmp(argv[2], "-steps") && !strcmp(argv[3], "3"));
	sluice_value json;
	OK(sluice_stats(rt, &json));
	CONTAINS((char *)json.data, "ount\":7");
	sluice_value_free(&json);
	leave();
}

/* Each rank leaves its bytes in a file, and reads those of the others. */
static int all_gather_by_files(const void *own, void *all, size_t bytes, void *calls)
{
	char name[20];
	++*(int *)calls;
	snprintf(name, sizeof name, "rank %d", rank);
	FILE *file = fopen(name, "w");
	CHECK(file && fwrite(own, bytes, 1, file) == 1 && fclose(file) == 0);
	for (int other = 0; other < RANKS;) {
		snprintf(name, sizeof name, "rank %d", other);
		file = fopen(name, "r");
		if (file && fread((char *)all + other * bytes, bytes, 1, file) == 1) other++;
		else usleep(1000);
		if (file) fclose(file);
	}
	return 0;
}

static int broken_all_gather(const void *own, void *all, size_t bytes, void *user) { return 1; }

/* The ranks number themselves in the reverse of the launcher's order. */
CASE(rendezvous)
{
	int calls = 0, wanted = rank = RANKS - 1 - atoi(getenv("SLUICE_RANK"));
	sluice_config config = {.rank = RANKS, .size = RANKS, .all_gather = broken_all_gather, .user = &calls};
	CHECK(sluice_init(&config, &rt) != SLUICE_OK);
	config.rank = wanted;
	FAILS(SYSTEM, "all_gather", sluice_init(&config, &rt));

	config.all_gather = all_gather_by_files;
	join_with(config);
	CHECK(rank == wanted && calls == 1);
	int64_t sum = rank;
	OK(sluice_group_all_reduce_value(world, SLUICE_INT64, &sum, 1, SLUICE_SUM));
	EQUAL(sum, 3);
	leave();
}

CASE(forked_child)
{
	join();
	sluice_region src = numbered(10 * rank, 1, INT64S(2)), dst = zeros(1, INT64S(2)), to = region_of(next, dst);
	pid_t child = fork();
	CHECK(child >= 0);
	if (child == 0) {
		sluice_runtime other;
		FAILS(FORKED, "fork", sluice_copy(rt, &to, &src, NULL, &done));
		FAILS(FORKED, "fork", sluice_init(NULL, &other));
		FAILS(FORKED, "fork", sluice_close(rt));
		CHECK(sluice_version() != NULL && sluice_path_name(1) != NULL);
		EQUAL(sluice_exit_status(SLUICE_ERR_FORKED), 1);
		_exit(0);
	}
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	COMPLETES(sluice_copy(rt, &to, &src, NULL, &done));
	barrier();
	HOLDS(dst, 10 * previous, 10 * previous + 1);
	leave();
}

/* The library must survive a fault in its own code, on a thread that the application started. */
CASE(unmapped_memory)
{
	join();
	enum { BYTES = 1 << 16 };
	void *page = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sluice_region gone, src = numbered(0, 1, INT64S(BYTES / 8));
	OK(sluice_attach(rt, SLUICE_HOST, page, SLUICE_INT64, 1, INT64S(BYTES / 8), NULL, &gone));
	CHECK(mprotect(page, BYTES, PROT_NONE) == 0);
	sluice_region theirs = region_of(next, gone);
	ENDS_IN(INVALID, "", sluice_copy(rt, &gone, &src, NULL, &done));
	ENDS_IN(INVALID, "", sluice_copy(rt, &theirs, &src, NULL, &done));
	leave();
}
