#include "guest.h"

sluice_runtime rt;
sluice_group world;
int rank;

static struct {
	const char *name;
	void (*run)(void);
} cases[32];
static int count;

void add_case(const char *name, void (*run)(void)) {
	cases[count].name = name;
	cases[count++].run = run;
}

void start(const char *flags) {
	OK(sluice_init(&(sluice_config){.flags = flags}, &rt));
	OK(sluice_rank(rt, &rank));
	OK(sluice_world(rt, &world));
}

static sluice_task_function chosen;

static sluice_code run_chosen(sluice_runtime rt, const void *argument, size_t size, void *user) { return chosen(rt, argument, size, user); }

static const sluice_task task = {.name = "chosen"};

sluice_code run_task(sluice_task_function function) {
	sluice_event done;
	chosen = function;
	OK(sluice_spawn(rt, &task, rank, NULL, 0, NULL, NULL, &done));
	return sluice_wait(rt, &done, 1, SLUICE_FOREVER);
}

int main(int argc, char **argv) {
	OK(sluice_register(&task, run_chosen, NULL));
	for (int i = 0; argc == 2 && i < count; i++) {
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return sluice_exit_status(sluice_close(rt));
		}
	}
	return 2;
}
