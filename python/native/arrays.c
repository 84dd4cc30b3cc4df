// The parts of DLPack and of the buffer protocol that Python code cannot provide. _dlpack.py has the structures.
#include <stddef.h>

#include "python.h"

// A DLManagedTensor has its manager_ctx after a DLTensor of six words, and a DLManagedTensorVersioned after its version
// of one word. The deleter comes next in both. Here the context is the Python object that owns the structure.
enum { LEGACY_CONTEXT = 6, VERSIONED_CONTEXT = 1 };

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static void delete_legacy(void **tensor) { shim_release(tensor[LEGACY_CONTEXT]); }

static void delete_versioned(void **tensor) { shim_release(tensor[VERSIONED_CONTEXT]); }

// A consumer renames the capsule, and then calls the deleter itself.
static void destroy_capsule(PyObject *capsule) {
	if (PyCapsule_IsValid(capsule, legacy_name)) {
		delete_legacy(PyCapsule_GetPointer(capsule, legacy_name));
	} else if (PyCapsule_IsValid(capsule, versioned_name)) {
		delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
	}
}

// Returns the capsule of a tensor, which keeps owner alive until it is deleted.
PyObject *shim_new_capsule(void **tensor, int versioned, PyObject *owner) {
	PyObject *capsule = PyCapsule_New(tensor, versioned ? versioned_name : legacy_name, destroy_capsule);
	if (capsule != NULL) {
		void **context = tensor + (versioned ? VERSIONED_CONTEXT : LEGACY_CONTEXT);
		context[0] = owner;
		context[1] = versioned ? (void *)delete_versioned : (void *)delete_legacy;
		Py_IncRef(owner);
	}
	return capsule;
}

// Returns the tensor in a capsule that nobody has consumed, or null if the object is not such a capsule.
void *shim_capsule_tensor(PyObject *capsule, int versioned) {
	const char *name = versioned ? versioned_name : legacy_name;
	return PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
}

static void release_hidden(PyObject *capsule) { Py_DecRef(PyCapsule_GetPointer(capsule, NULL)); }

// Returns a holder of an object. The garbage collector cannot see into it, so the object lives until the holder is freed.
PyObject *shim_hide_from_collector(PyObject *object) {
	PyObject *capsule = PyCapsule_New(object, NULL, release_hidden);
	if (capsule != NULL) {
		Py_IncRef(object);
	}
	return capsule;
}

// Returns its argument. Called through calls.c, it gives the address of a buffer's first element.
void *shim_address(void *first) { return first; }

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
	if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) {
		PyErr_SetString(PyExc_BufferError, "use the memoryview, and not the object behind it");
		return -1;
	}
	PyObject *address = PyObject_GetAttrString(self, "_description_address");
	const Py_buffer *description = address == NULL ? NULL : PyLong_AsVoidPtr(address);
	Py_DecRef(address);
	if (description == NULL) {
		return -1;
	}
	*view = *description;
	view->obj = self;
	Py_IncRef(self);
	return 0;
}

// Returns a base class whose instances export the Py_buffer at their _description_address. Before Python 3.12, a class
// that is written in Python cannot export a buffer.
PyObject *shim_new_exporter_class(void) {
	static PyType_Slot slots[] = {{Py_bf_getbuffer, (void *)get_buffer}, {0, NULL}};
	static PyType_Spec spec = {"sluice.Exporter", 0, 0, Py_TPFLAGS_BASETYPE, slots};
	return PyType_FromSpec(&spec);
}
