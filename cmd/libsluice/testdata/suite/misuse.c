/* Every function gets null pointers, bad handles and damaged values. Each must return an error, and none may crash. */
#include "misuse.h"

#include <sys/wait.h>

enum { GUARD = 64, UNTOUCHED = 0x5a };

/* What the valid arguments point to. Sluice may write only to `cells` of the guarded memory. */
static struct {
	struct { unsigned char before[GUARD]; int64_t cells[LENGTH]; unsigned char after[GUARD]; } guarded;
	sluice_region dst, src, index;
	sluice_event gate, fired;
	sluice_counter counter;
	sluice_options options;
	/* The other ends of the messages. */
	sluice_event partners[4];
	sluice_future inbox;
	sluice_value value;
	int64_t memory[LENGTH], out[32];
} made;

static struct arguments valid;
static const sluice_task task = {"nothing", "int64", NULL};

static sluice_code do_nothing(sluice_runtime own, const void *argument, size_t size, void *user) { return SLUICE_OK; }

static void join_for_misuse(void)
{
	static const int64_t shape = LENGTH, number = 1;
	static const sluice_block block = {.count = 1};
	OK(sluice_register(&task, do_nothing, NULL));
	join();
	valid = (struct arguments){
		.rt = rt, .gpu = 2 * rank, .dst = &made.dst, .src = &made.src, .index = &made.index, .gate = &made.gate,
		.fired = &made.fired, .counter = &made.counter, .options = &made.options, .task = &task, .function = do_nothing,
		.blocks = &block, .shape = &shape, .row_counts = &shape, .number = &number, .ranks = &rank, .text = "name",
		.signature = "int64", .count = 1, .memory = made.memory, .out = made.out, .value = &made.value, .done = &done,
	};
}

/* A call may free or use up anything, so each one gets new objects. */
static void set_up(void)
{
	static sluice_region inbox, outbox;
	static int groups;
	if (groups == 0) inbox = zeros(1, valid.shape), outbox = zeros(1, valid.shape);
	char name[32];
	snprintf(name, sizeof name, "alone %d", groups++);

	memset(&made, 0, sizeof made);
	memset(&made.guarded, UNTOUCHED, sizeof made.guarded);
	OK(sluice_attach(rt, SLUICE_HOST, made.guarded.cells, SLUICE_INT64, 1, valid.shape, NULL, &made.dst));
	made.src = numbered(0, 1, valid.shape);
	made.index = numbered(0, 1, valid.shape);
	OK(sluice_user_event(rt, NULL, &made.gate));
	OK(sluice_counter_new(rt, NULL, NULL, 0, &made.counter));
	OK(sluice_group_new(rt, name, &rank, 1, &valid.group));
	OK(sluice_plan_fields(rt, &made.dst, &made.src, 1, &valid.plan));
	OK(sluice_spawn(rt, &task, rank, valid.number, 8, NULL, &valid.future, &made.fired));
	OK(sluice_wait(rt, &made.fired, 1, SLUICE_FOREVER));
	static uint64_t token = 100;
	OK(sluice_notify(rt, &made.fired, token++));
	OK(sluice_receive(rt, rank, 1, &inbox, NULL, &made.partners[0]));
	OK(sluice_send(rt, rank, 2, &outbox, NULL, &made.partners[1]));
	OK(sluice_receive_value(rt, rank, 3, "int64", NULL, &made.inbox, &made.partners[2]));
	OK(sluice_send_value(rt, rank, 4, "int64", valid.number, 8, NULL, &made.partners[3]));
	done = (sluice_event){{0}};
}

/* Ends an operation, whatever its state, so that sluice_close finds no failure that nobody waited for. */
static void finish(sluice_event event)
{
	sluice_event safe;
	sluice_cancel(rt, &event, 1, &safe);
	sluice_wait(rt, &safe, 1, SLUICE_FOREVER);
	sluice_wait(rt, &event, 1, SLUICE_FOREVER);
}

/* The results do not matter, since the call under test may have freed any of these. */
static void tear_down(void)
{
	for (size_t i = 0; i < COUNT(made.partners); i++) finish(made.partners[i]);
	sluice_trigger(rt, &made.gate, NULL, &done);
	finish(done);
	finish(made.gate);
	sluice_unnotify(rt, 2);
	sluice_detach(rt, &made.dst, SLUICE_FOREVER);
	sluice_free(rt, &made.src);
	sluice_free(rt, &made.index);
	sluice_counter_free(rt, &made.counter);
	sluice_group_free(valid.group);
	sluice_plan_free(valid.plan);
	sluice_future_free(valid.future);
	sluice_future_free(made.inbox);
	sluice_value_free(&made.value);
	for (int i = 0; i < GUARD; i++) CHECK(made.guarded.before[i] == UNTOUCHED && made.guarded.after[i] == UNTOUCHED);
}

/* Makes each call that takes the argument, after `spoil`. `verify` may use `call` and `a`. */
#define EACH_CALL(argument, spoil, verify) \
	for (int number = 0, calls = 0, more = 1; more; number++) { \
		set_up(); \
		struct arguments a = valid; \
		struct call call; \
		spoil; \
		more = make_call(number, argument, &a, &call); \
		if (more && call.text != NULL) { \
			calls++; \
			verify; \
		} \
		CHECK(more || calls > 0); \
		tear_down(); \
	}

/* Returns the call's error, or else that of its event. A refused operation's event must not look like a success. */
static sluice_code result_of(struct call call, const struct arguments *a)
{
	/* A plan finds out that its regions have been freed only when it starts. */
	if (call.code == SLUICE_OK && (strstr(call.text, "plan_fields") || strstr(call.text, "plan_blocks")))
		call.code = sluice_plan_start(*(sluice_plan *)a->out, NULL, &done);
	else if (!strstr(call.text, "a->done"))
		return call.code;
	sluice_code waited = sluice_wait(rt, &done, 1, SLUICE_FOREVER);
	if (call.code != SLUICE_OK && waited == SLUICE_OK) fail(__FILE__, __LINE__, "%s failed, but its event succeeded", call.text);
	return call.code != SLUICE_OK ? call.code : waited;
}

#define GIVES(want, argument, spoil) EACH_CALL(argument, spoil, expect(__FILE__, __LINE__, call.text, result_of(call, &a), want, ""))
#define REFUSED(code, field, spoil) GIVES(SLUICE_ERR_##code, "a->" #field, spoil)
#define NOT_NULL(field) REFUSED(INVALID, field, a.field = NULL)

/* Without this, a spoiled call could fail for another reason. */
CASE(gpu_valid_calls)
{
	join_for_misuse();
	GIVES(SLUICE_OK, NULL, );
	GIVES(SLUICE_OK, "a->options", a.options = NULL);
	leave();
}

CASE(gpu_null_pointers)
{
	join_for_misuse();
	NOT_NULL(dst) NOT_NULL(src) NOT_NULL(index) NOT_NULL(gate) NOT_NULL(fired) NOT_NULL(counter) NOT_NULL(task)
	NOT_NULL(function) NOT_NULL(blocks) NOT_NULL(shape) NOT_NULL(row_counts) NOT_NULL(number) NOT_NULL(ranks)
	NOT_NULL(text) NOT_NULL(signature) NOT_NULL(memory) NOT_NULL(out) NOT_NULL(value)
	REFUSED(INVALID, task, a.task = &(sluice_task){0});
	REFUSED(INVALID, options, made.options.after_count = 1);
	REFUSED(INVALID, options, made.options.reserved[0] = &made);
	/* A negative count arrives as a huge one. */
	REFUSED(INVALID, count, a.count = -1);
	leave();
}

/* Each handle is given zero, a number that was never used, one that was freed, and handles of the other kinds. */
#define BAD_IDS(field, other, another, third) \
	REFUSED(HANDLE, field, a.field.id = 0) \
	REFUSED(HANDLE, field, a.field.id = UINT64_MAX) \
	REFUSED(HANDLE, field, a.field.id = valid.other.id) \
	REFUSED(HANDLE, field, a.field.id = valid.another.id) \
	REFUSED(HANDLE, field, a.field.id = valid.third.id)

CASE(gpu_bad_handles)
{
	join_for_misuse();
	BAD_IDS(rt, group, plan, future)
	BAD_IDS(group, rt, plan, future)
	BAD_IDS(plan, rt, group, future)
	BAD_IDS(future, rt, group, plan)
	REFUSED(HANDLE, group, OK(sluice_group_free(a.group)))
	REFUSED(HANDLE, plan, OK(sluice_plan_free(a.plan)))
	REFUSED(HANDLE, future, OK(sluice_future_free(a.future)))
	REFUSED(HANDLE, counter, OK(sluice_counter_free(rt, a.counter)))
	REFUSED(HANDLE, src, OK(sluice_free(rt, a.src)))
	REFUSED(HANDLE, index, OK(sluice_free(rt, a.index)))
	EACH_CALL("a->dst", a.dst = &(sluice_region){{0}}, CHECK(result_of(call, &a) != SLUICE_OK))
	EACH_CALL("a->counter", a.counter = &(sluice_counter){{0}}, CHECK(result_of(call, &a) != SLUICE_OK))

	/* Closing frees all the runtime's handles. */
	set_up();
	for (size_t i = 0; i < COUNT(made.partners); i++) finish(made.partners[i]);
	leave();
	const char *handles[] = {"a->rt", "a->group", "a->plan", "a->future"};
	struct call call;
	for (size_t i = 0; i < COUNT(handles); i++)
		for (int number = 0; make_call(number, handles[i], &valid, &call); number++)
			if (call.text != NULL) expect(__FILE__, __LINE__, call.text, call.code, SLUICE_ERR_HANDLE, "");
}

CASE(gpu_every_call_in_a_forked_child)
{
	join_for_misuse();
	set_up();
	pid_t child = fork();
	CHECK(child >= 0);
	if (child == 0) {
		struct call call;
		for (int number = 0; make_call(number, NULL, &valid, &call); number++)
			expect(__FILE__, __LINE__, call.text, call.code, SLUICE_ERR_FORKED, "");
		_exit(0);
	}
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
	tear_down();
	leave();
}

/* Changes one to three bytes, or all of them. The seed is in the environment, and the Go test prints it. */
static void *damage(void *copy, const void *value, size_t size)
{
	unsigned char *bytes = memcpy(copy, value, size);
	if (random() % 16 == 0)
		for (size_t i = 0; i < size; i++) bytes[i] = random();
	for (int changes = 1 + random() % 3; changes > 0; changes--) {
		const unsigned char values[] = {0, 1, 0x7f, 0x80, 0xff, random(), random()};
		bytes[random() % size] = values[random() % COUNT(values)];
	}
	return copy;
}

/*
 * Damage can turn a value into another valid one, so a call may succeed, or wait for an event that is still to come.
 * It must not crash, write outside its region or give an error without a message.
 */
static void survives(struct call call)
{
	if (call.code != SLUICE_OK && *sluice_error_message() == '\0') fail(__FILE__, __LINE__, "%s gave no message", call.text);
	if (call.code == SLUICE_OK && strstr(call.text, "sluice_address")) {
		char *first = *(char **)made.out, *cells = (char *)made.guarded.cells;
		CHECK(first == NULL || (first >= cells && first < cells + sizeof made.guarded.cells));
	}
	finish(done);
}

#define DAMAGED(field) EACH_CALL("a->" #field, a.field = damage(&copy, &made.field, sizeof made.field), survives(call))

CASE(gpu_damaged_values)
{
	join_for_misuse();
	srandom(atoi(getenv("SUITE_SEED")) + rank);
	sluice_region copy;
	for (int round = atoi(getenv("SUITE_ROUNDS")); round > 0; round--) {
		DAMAGED(dst) DAMAGED(src) DAMAGED(index) DAMAGED(gate) DAMAGED(fired) DAMAGED(counter)
		EACH_CALL("a->options", (made.options.after = damage(&copy, &made.fired, sizeof made.fired), made.options.after_count = 1), survives(call))
		EACH_CALL("a->options", made.options.signal = damage(&copy, &made.counter, sizeof made.counter), survives(call))
	}
	/* An operation that was canceled first leaves the error of its damaged precondition for sluice_close. */
	sluice_code code = sluice_close(rt);
	if (code != SLUICE_ERR_HANDLE) OK(code);
}

/* Some of these make the region far larger than its memory. Planning the transfer of that would take hours. */
CASE(gpu_each_byte_of_a_collectives_region_damaged)
{
	join_for_misuse();
	set_up();
	for (size_t i = 0; i < sizeof made.dst; i++) {
		sluice_region damaged = made.dst;
		damaged.bytes[i]++;
		outcome(__FILE__, __LINE__, sluice_group_broadcast(valid.group, rank, &damaged, NULL, &done));
	}
	tear_down();
	leave();
}

/* Only the owner can tell that another rank's region or counter is damaged. */
CASE(gpu_damaged_remote_values)
{
	join_for_misuse();
	srandom(atoi(getenv("SUITE_SEED")) + rank);
	set_up();
	sluice_region own = zeros(1, valid.shape), copy, on_gpu;
	OK(sluice_alloc(rt, valid.gpu, SLUICE_INT64, 1, valid.shape, &on_gpu));
	sluice_region theirs[] = {region_of(next, made.dst), region_of(next, made.src), region_of(next, on_gpu)};
	sluice_counter counter = counter_of(next, made.counter);
	int refused = 0;
	for (int round = 50 * atoi(getenv("SUITE_ROUNDS")); round > 0; round--) {
		const sluice_region *damaged = damage(&copy, &theirs[round % 3], sizeof copy);
		refused += outcome(__FILE__, __LINE__, sluice_copy(rt, damaged, &own, NULL, &done)) != SLUICE_OK;
		outcome(__FILE__, __LINE__, sluice_copy(rt, &own, damaged, NULL, &done));
		outcome(__FILE__, __LINE__, sluice_fill(rt, damaged, valid.number, 8, NULL, &done));
		outcome(__FILE__, __LINE__, sluice_reduce(rt, damaged, &own, SLUICE_SUM, NULL, &done));
		outcome(__FILE__, __LINE__, sluice_counter_add(rt, damage(&copy, &counter, sizeof counter), 1, NULL, &done));
	}
	CHECK(refused > 0);
	barrier();
	tear_down();
	leave();
}
