// Keeps other threads out of an interpreter that is finalizing, which would end them in the middle of a C function.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "python.h"
#include "sluice.h"

static atomic_bool exiting;
static atomic_int releasing;

bool shim_may_enter_python(void) { return !exiting && Py_IsInitialized(); }

// Drops a reference, on any thread, with or without the GIL. Once Python is exiting, it leaks the object instead.
void shim_release(PyObject *object) {
	releasing++;
	if (shim_may_enter_python()) {
		int state = PyGILState_Ensure();
		Py_DecRef(object);
		PyGILState_Release(state);
	}
	releasing--;
}

// The package's exit handler calls this last, without the GIL.
void shim_begin_exit(void) {
	exiting = true;
	while (releasing > 0) {
		usleep(100);
	}
}

// In these two, user is the Python function to call.

sluice_code shim_run_task(sluice_runtime rt, const void *argument, size_t size, void *user) {
	if (!shim_may_enter_python()) {
		return sluice_task_fail("the rank's Python interpreter is exiting");
	}
	return ((sluice_task_function)user)(rt, argument, size, NULL);
}

void shim_on_report(const char *text, const char *json, void *user) {
	if (shim_may_enter_python()) {
		((void (*)(const char *, const char *))user)(text, json);
	}
}

static void replace_success(int status, void *failure) {
	if (status == 0) {
		fflush(NULL);
		_exit((int)(intptr_t)failure);
	}
}

// Makes the process exit with this status, unless it has a failure of its own. An exit handler in Python cannot.
void shim_fail_at_exit(int status) { on_exit(replace_success, (void *)(intptr_t)status); }

// The GNU C library lets an exit handler call exit again, and then goes on with the remaining handlers.
static void replace_failure(int status, void *unused) {
	(void)unused;
	if (status == 1) {
		exit(sluice_exit_status(SLUICE_ERR_VERDICT));
	}
}

// Makes the process exit with a verdict's status, in place of the one that Python gives to any uncaught exception.
void shim_exit_for_verdict(void) { on_exit(replace_failure, NULL); }
