// The functions that need only the thread's own state, and so never enter Go.
#include "thread.h"

#include <pthread.h>

#include "signals.h"

__thread threadState thisThread;

// A thread that has had an error has a value under this key, so that its texts are freed when it ends.
static pthread_key_t textsKey;

static void freeTexts(void *state) {
	threadState *t = state;
	free(t->message);
	free(t->report);
	free(t->json);
	t->message = t->report = t->json = NULL;
}

__attribute__((constructor)) static void prepare(void) { pthread_key_create(&textsKey, freeTexts); }

sluice_code setError(threadState *t, sluice_code code, char *message, char *report, char *json) {
	freeTexts(t);
	pthread_setspecific(textsKey, t);
	t->code = code;
	t->message = message;
	t->report = report;
	t->json = json;
	memset(&t->safe, 0, sizeof t->safe);
	return code;
}

static sluice_code fail(sluice_code code, const char *message) { return setError(&thisThread, code, strdup(message), NULL, NULL); }

sluice_code refuseForkedChild(void) {
	return fail(SLUICE_ERR_FORKED, "this process was forked after Sluice was loaded, and has none of its threads; "
	                               "call Sluice only in the parent, or start the child by exec or by Python's \"spawn\" method");
}

const char *sluice_error_message(void) { return thisThread.message ? thisThread.message : ""; }
const char *sluice_error_report(void) { return thisThread.report ? thisThread.report : ""; }
const char *sluice_error_report_json(void) { return thisThread.json ? thisThread.json : ""; }

sluice_code sluice_error_memory_safe(sluice_event *safe) {
	if (safe == NULL) {
		return fail(SLUICE_ERR_INVALID, "the argument safe is a null pointer");
	}
	*safe = thisThread.safe;
	return SLUICE_OK;
}

sluice_code sluice_task_fail(const char *message) {
	return message ? fail(SLUICE_ERR_TASK, message) : fail(SLUICE_ERR_INVALID, "the argument message of sluice_task_fail is a null pointer");
}

sluice_code sluice_set_interrupt(int (*interrupted)(void *user), void *user) {
	thisThread.interrupted = interrupted;
	thisThread.interrupt_user = user;
	return SLUICE_OK;
}

void sluice_at(const char *file, int line) {
	thisThread.file = file;
	thisThread.line = line;
}

void sluice_value_free(sluice_value *value) {
	if (value != NULL) {
		free(value->data);
		value->data = NULL;
		value->size = 0;
	}
}

const char *sluice_code_name(sluice_code code) {
#define NAME(code) \
	case code: return #code
	switch (code) {
		NAME(SLUICE_OK);
		NAME(SLUICE_ERR_INVALID);
		NAME(SLUICE_ERR_HANDLE);
		NAME(SLUICE_ERR_OUT_OF_MEMORY);
		NAME(SLUICE_ERR_GPU);
		NAME(SLUICE_ERR_CLOSED);
		NAME(SLUICE_ERR_NOT_SUBMITTED);
		NAME(SLUICE_ERR_FORGOTTEN);
		NAME(SLUICE_ERR_MISMATCH);
		NAME(SLUICE_ERR_VERDICT);
		NAME(SLUICE_ERR_USAGE);
		NAME(SLUICE_ERR_CANCELED);
		NAME(SLUICE_ERR_TASK);
		NAME(SLUICE_ERR_LIMIT);
		NAME(SLUICE_ERR_TIMEOUT);
		NAME(SLUICE_ERR_INTERRUPTED);
		NAME(SLUICE_ERR_FORKED);
		NAME(SLUICE_ERR_SYSTEM);
	}
	return "an unknown code";
}

int sluice_exit_status(sluice_code code) {
	switch (code) {
	case SLUICE_OK: return 0;
	case SLUICE_ERR_VERDICT: return 70;
	case SLUICE_ERR_USAGE: return 2;
	default: return 1;
	}
}

// An earlier call of the function may have removed it.
int callInterrupted(const threadState *t) { return t->interrupted != NULL && t->interrupted(t->interrupt_user); }

int callAllGather(const sluice_config *config, const void *own, void *all, size_t bytes) {
	return config->all_gather(own, all, bytes, config->user);
}

void callOnReport(void (*function)(const char *, const char *, void *), uintptr_t user, const char *text, const char *json) {
	sigset_t mask;
	thisThread.caller.is_gos = 1;
	useHostMask(&mask);
	function(text, json, (void *)user);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	useDefaultFloatMode();
}

sluice_code callTask(sluice_task_function function, uintptr_t user, uintptr_t task, uint64_t goroutine, sluice_runtime rt,
                     const void *argument, size_t size, threadState **ranOn) {
	// Tasks share threads, so this one must inherit nothing from the last.
	thisThread.task = task;
	thisThread.code = SLUICE_OK;
	thisThread.interrupted = NULL;
	thisThread.file = NULL;
	thisThread.caller.is_gos = 1;
	thisThread.caller.site = 0;
	thisThread.caller.goroutine = goroutine;
	noteCall(&thisThread, NULL);
	sigset_t mask;
	useHostMask(&mask);
	sluice_code code = function(rt, argument, size, (void *)user);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	useDefaultFloatMode();
	thisThread.caller.goroutine = 0;
	*ranOn = &thisThread;
	thisThread.task = 0;
	return code;
}
