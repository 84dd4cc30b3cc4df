// The part of Python's stable ABI that the shim uses. Declaring it here lets one build serve Python 3.10 and later.
// The interpreter that loads the shim provides the symbols.
#ifndef SHIM_PYTHON_H
#define SHIM_PYTHON_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct PyObject {
	char opaque;
} PyObject;

typedef struct {
	const char *name;
	PyObject *(*function)(PyObject *self, PyObject *const *arguments, ssize_t count);
	int flags;
	const char *doc;
} PyMethodDef;

typedef struct {
	void *buf;
	PyObject *obj;
	ssize_t len, itemsize;
	int readonly, ndim;
	char *format;
	ssize_t *shape, *strides, *suboffsets;
	void *internal;
} Py_buffer;

typedef struct {
	int slot;
	void *function;
} PyType_Slot;

typedef struct {
	const char *name;
	int basicsize, itemsize;
	unsigned flags;
	PyType_Slot *slots;
} PyType_Spec;

enum { METH_FASTCALL = 0x80, PyBUF_STRIDES = 0x18, PyBUF_RECORDS_RO = 0x1c, Py_bf_getbuffer = 1, Py_TPFLAGS_BASETYPE = 1 << 10 };

extern PyObject *PyExc_BufferError, *PyExc_TypeError, _Py_NoneStruct;

int Py_IsInitialized(void);
int Py_AddPendingCall(int (*function)(void *), void *argument);
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *thread);
int PyErr_CheckSignals(void);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
void PyErr_SetObject(PyObject *type, PyObject *value);
void PyErr_SetString(PyObject *type, const char *message);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
double PyFloat_AsDouble(PyObject *number);
unsigned long long PyLong_AsUnsignedLongLongMask(PyObject *number);
PyObject *PyLong_FromUnsignedLongLong(unsigned long long number);
PyObject *PyLong_FromVoidPtr(void *pointer);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyBytes_FromString(const char *text);
PyObject *PyBytes_FromStringAndSize(const char *bytes, ssize_t size);
PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
PyObject *PyObject_Type(PyObject *object);
int PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
void PyBuffer_Release(Py_buffer *view);
PyObject *PyCFunction_NewEx(PyMethodDef *definition, PyObject *self, PyObject *module);
PyObject *PyType_FromSpec(PyType_Spec *spec);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *capsule));
int PyCapsule_IsValid(PyObject *capsule, const char *name);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);

// This is in errors.c.
bool shim_raise(int code);

// These three are outside the stable ABI, but every version has them, and they need no GIL.
void *PyInterpreterState_Main(void);
void *PyInterpreterState_ThreadHead(void *interpreter);
void *PyThreadState_Next(void *thread);

// These are in exit.c.
bool shim_may_enter_python(void);
void shim_release(PyObject *object);

#endif
