/* Jobs that end in a verdict. ../../suite_test.go checks their output and exit status. */
#include "check.h"

static sem_t reported;
static char text_seen[1 << 16], json_seen[1 << 16];

static void on_report(const char *text, const char *json, void *user)
{
	CHECK(user == &reported);
	snprintf(text_seen, sizeof text_seen, "%s", text);
	snprintf(json_seen, sizeof json_seen, "%s", json);
	sem_post(&reported);
}

CASE(special_abort)
{
	sem_init(&reported, 0, 0);
	join_with((sluice_config){.flags = "-wd:action error", .on_report = on_report, .user = &reported});
	if (rank == 1)
		FAILS(VERDICT, "the mesh is tangled", sluice_abort(rt, "the mesh is tangled"));
	else
		ENDS_IN(VERDICT, "the mesh is tangled", sluice_group_barrier(world, NULL, &done));
	CONTAINS(sluice_error_report(), "sluice watchdog: cause=aborted culprit=1\n");
	CONTAINS(sluice_error_report_json(), "\"the mesh is tangled\"");

	while (sem_wait(&reported) != 0) {}
	CONTAINS(text_seen, "sluice watchdog: cause=aborted culprit=1\n");
	CONTAINS(json_seen, "\"the mesh is tangled\"");

	/* Another error has no report. */
	FAILS(INVALID, "", sluice_rank(rt, NULL));
	CHECK(*sluice_error_report() == '\0' && *sluice_error_report_json() == '\0');
	FAILS(VERDICT, "the mesh is tangled", sluice_close(rt));
}

/* By default a verdict ends the process, even if the program ignores it. */
CASE(special_mismatch)
{
	join();
	sluice_region region = zeros(1, INT64S(4));
	if (rank == 0)
		sluice_group_broadcast(world, 0, &region, NULL, &done);
	else if (rank == 1)
		sluice_group_all_reduce(world, &region, &region, SLUICE_SUM, NULL, &done);
	else {
		sluice_at("solver.f90", 42);
		(sluice_group_barrier)(world, NULL, &done);
	}
	sluice_wait(rt, &done, 1, SLUICE_FOREVER);
	for (;;) pause();
}

CASE(special_unmatched_receive)
{
	join_with((sluice_config){.flags = "-wd:warn 200ms -wd:timeout 1s -wd:idle 1s"});
	sluice_region region = zeros(1, INT64S(4));
	sluice_code code = SLUICE_OK;
	if (rank == 0) {
		OK(sluice_receive(rt, 1, 7, &region, NULL, &done));
		code = sluice_wait(rt, &done, 1, SLUICE_FOREVER);
	} else {
		sluice_event never;
		OK(sluice_user_event(rt, "never", &never));
		code = sluice_wait(rt, &never, 1, SLUICE_FOREVER);
	}
	exit(sluice_exit_status(code));
}
