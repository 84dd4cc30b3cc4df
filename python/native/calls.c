// Makes Python functions of C functions. ctypes would spend longer on the arguments than the library does on a small copy.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "python.h"

enum { MAX_WORDS = 8 };

// On amd64 and arm64, each integer, pointer and handle is passed as one word, a double goes in a register of its own,
// and a function ignores what it does not declare. So this one type can call every function of the library.
typedef uint64_t (*any_function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, double);

// The letters of `kinds` stand for the result and then for each argument. _library.py lists them.
typedef struct {
	PyMethodDef definition;
	any_function function;
	bool releases_gil;
	ssize_t count;
	char kinds[MAX_WORDS + 3];
} callable;

// The address stays valid after the release, because the caller holds the object, and passes none that can be resized.
static bool buffer_address(PyObject *object, uint64_t *word) {
	Py_buffer view;
	if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) < 0) {
		return false;
	}
	*word = (uintptr_t)view.buf;
	PyBuffer_Release(&view);
	return true;
}

static bool convert(char kind, PyObject *object, uint64_t *word) {
	switch (kind) {
	case 'p':
		return object == &_Py_NoneStruct || buffer_address(object, word);
	case 'h':
		if (!buffer_address(object, word)) {
			return false;
		}
		*word = *(const uint64_t *)(uintptr_t)*word;
		return true;
	default:
		*word = PyLong_AsUnsignedLongLongMask(object);
		return *word != UINT64_MAX || PyErr_Occurred() == NULL;
	}
}

static PyObject *call(PyObject *self, PyObject *const *arguments, ssize_t count) {
	const callable *c = PyLong_AsVoidPtr(self);
	if (count != c->count) {
		return PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, not %zd", c->definition.name, c->count, count);
	}
	uint64_t words[MAX_WORDS] = {0}, *next = words;
	double real = 0;
	for (ssize_t i = 0; i < count; i++) {
		if (c->kinds[i + 1] == 'd') {
			real = PyFloat_AsDouble(arguments[i]);
			if (real == -1 && PyErr_Occurred() != NULL) {
				return NULL;
			}
		} else if (!convert(c->kinds[i + 1], arguments[i], next++)) {
			return NULL;
		}
	}
	void *thread = c->releases_gil ? PyEval_SaveThread() : NULL;
	uint64_t result = c->function(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7], real);
	if (thread != NULL) {
		PyEval_RestoreThread(thread);
	}
	if (c->kinds[0] == 'n') {
		return PyLong_FromUnsignedLongLong(result);
	}
	if (c->kinds[0] == 'c' && shim_raise((int)result)) {
		return NULL;
	}
	Py_IncRef(&_Py_NoneStruct);
	return &_Py_NoneStruct;
}

// Returns a function that lives as long as the process.
PyObject *shim_new_function(const char *name, any_function function, const char *kinds, int releases_gil) {
	size_t count = strlen(kinds) - 1;
	if (count - (strchr(kinds, 'd') != NULL) > MAX_WORDS) {
		return PyErr_Format(PyExc_TypeError, "%s has too many arguments", name);
	}
	callable *c = malloc(sizeof *c);
	char *kept_name = strdup(name);
	PyObject *self = c == NULL || kept_name == NULL ? PyErr_NoMemory() : PyLong_FromVoidPtr(c);
	if (self == NULL) {
		return NULL;
	}
	*c = (callable){{kept_name, call, METH_FASTCALL, NULL}, function, releases_gil, (ssize_t)count, ""};
	strcpy(c->kinds, kinds);
	PyObject *made = PyCFunction_NewEx(&c->definition, self, NULL);
	Py_DecRef(self);
	return made;
}
