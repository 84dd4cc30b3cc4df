// Turns the library's error codes into exceptions, and runs Python's signal handlers while the main thread waits.
#include <stddef.h>

#include "python.h"
#include "sluice.h"

// The exception that a signal handler has raised during this thread's current call.
static __thread struct {
	PyObject *type, *value, *traceback;
} raised;

static int run_signal_handlers(void *unused) {
	(void)unused;
	if (raised.type == NULL) {
		int state = PyGILState_Ensure();
		if (PyErr_CheckSignals() < 0) {
			PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
		}
		PyGILState_Release(state);
	}
	return raised.type != NULL;
}

static int set_interrupt(void *unused) {
	(void)unused;
	sluice_set_interrupt(run_signal_handlers, NULL);
	return 0;
}

// The setting belongs to a thread, and only the main thread runs signal handlers. It also runs the pending calls.
void shim_handle_signals(int on_main_thread) {
	if (on_main_thread) {
		set_interrupt(NULL);
	} else {
		Py_AddPendingCall(set_interrupt, NULL);
	}
}

static PyObject *make_error;

void shim_set_error_maker(PyObject *function) {
	Py_IncRef(function);
	make_error = function;
}

// Sets the exception of a call that has just returned, and reports whether it has one. Python code could not: a finalizer
// or a signal handler may run before its first line, call the library, and replace the thread's last error.
bool shim_raise(int code) {
	if (raised.type != NULL) {
		PyObject *type = raised.type;
		raised.type = NULL;
		PyErr_Restore(type, raised.value, raised.traceback);
		return true;
	}
	if (code == SLUICE_OK) {
		return false;
	}
	// Making a number or a bytes object never starts the garbage collector.
	sluice_event safe = {{0}};
	PyObject *parts[5] = {
		PyLong_FromUnsignedLongLong(code),
		PyBytes_FromString(sluice_error_message()),
		PyBytes_FromString(sluice_error_report()),
		PyBytes_FromString(sluice_error_report_json()),
	};
	sluice_error_memory_safe(&safe);
	parts[4] = PyBytes_FromStringAndSize((const char *)safe.bytes, sizeof safe.bytes);
	PyObject *error = NULL;
	if (parts[0] && parts[1] && parts[2] && parts[3] && parts[4]) {
		error = PyObject_CallFunctionObjArgs(make_error, parts[0], parts[1], parts[2], parts[3], parts[4], NULL);
	}
	for (int i = 0; i < 5; i++) {
		Py_DecRef(parts[i]);
	}
	if (error != NULL) {
		PyObject *type = PyObject_Type(error);
		PyErr_SetObject(type, error);
		Py_DecRef(type);
		Py_DecRef(error);
	}
	return true;
}
