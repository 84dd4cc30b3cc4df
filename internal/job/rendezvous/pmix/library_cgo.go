//go:build cgo

package pmix

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include "abi.h"

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
ABI_FUNCTIONS(DECLARE, abi_proc, abi_value, void)

static abi_proc self;

// shim_load returns NULL, or a reason that the caller frees. The library's plug-ins look
// for its symbols globally.
static char *shim_load(const char *path) {
	void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
#define LOAD(result, name, ...) && (name = dlsym(library, #name))
	return library ABI_FUNCTIONS(LOAD, , , ) ? NULL : strdup(dlerror());
}

static const char *shim_error(int status) { return PMIx_Error_string(status); }
static int shim_finalize(void) { return PMIx_Finalize(NULL, 0); }
static void shim_abort(int status) { PMIx_Abort(status, "sluice watchdog", NULL, 0); }

static int shim_init(uint32_t *rank) {
	int status = PMIx_Init(&self, NULL, 0);
	*rank = self.rank;
	return status;
}

static int shim_put(const char *key, char *text) {
	abi_value value = {.type = ABI_STRING, .data.string = text};
	int status = PMIx_Put(ABI_GLOBAL, key, &value);
	return status == ABI_SUCCESS ? PMIx_Commit() : status;
}

// shim_get sets number or text, depending on the value's type. The caller frees text.
static int shim_get(uint32_t rank, const char *key, uint32_t *number, char **text) {
	abi_proc owner = self;
	owner.rank = rank;
	abi_value *value = NULL;
	int status = PMIx_Get(&owner, key, NULL, 0, &value);
	if (status == ABI_SUCCESS && value->type == ABI_STRING) *text = value->data.string;
	if (status == ABI_SUCCESS && value->type == ABI_UINT32) *number = value->data.uint32;
	free(value);
	return status;
}
*/
import "C"

import (
	"fmt"
	"unsafe"
)

func load() error {
	path := C.CString(libraryName)
	defer C.free(unsafe.Pointer(path))
	if reason := C.shim_load(path); reason != nil {
		defer C.free(unsafe.Pointer(reason))
		return fmt.Errorf("%s; install the launcher's PMIx library, or add its folder to LD_LIBRARY_PATH", C.GoString(reason))
	}
	return nil
}

func check(call string, status C.int) error {
	if status == C.ABI_SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %s", call, C.GoString(C.shim_error(status)))
}

func initialize() (rank, size int, err error) {
	var own C.uint32_t
	if err := check("PMIx_Init", C.shim_init(&own)); err != nil {
		return 0, 0, err
	}
	size, _, err = lookUp(C.ABI_RANK_WILDCARD, C.ABI_JOB_SIZE)
	if err == nil && int(own) >= size {
		err = fmt.Errorf("PMIx calls this process rank %d of %d", own, size)
	}
	return int(own), size, err
}

func put(key, text string) error {
	ckey, ctext := C.CString(key), C.CString(text)
	defer C.free(unsafe.Pointer(ckey))
	defer C.free(unsafe.Pointer(ctext))
	return check("PMIx_Put", C.shim_put(ckey, ctext))
}

func getFromRoot(key string) (string, error) {
	_, text, err := lookUp(0, key)
	return text, err
}

func lookUp(rank C.uint32_t, key string) (int, string, error) {
	ckey := C.CString(key)
	defer C.free(unsafe.Pointer(ckey))
	var (
		number C.uint32_t
		text   *C.char
	)
	status := C.shim_get(rank, ckey, &number, &text) //nolint:gocritic // The finding is in the code that cgo generates.
	defer C.free(unsafe.Pointer(text))
	err := check("PMIx_Get of "+key, status)
	if status == C.ABI_ERR_NOT_FOUND || status == C.ABI_ERR_TIMEOUT {
		err = fmt.Errorf("%w: %w", err, errNotYet)
	}
	return int(number), C.GoString(text), err
}

func finalize() error { return check("PMIx_Finalize", C.shim_finalize()) }

func abort(status int) { C.shim_abort(C.int(status)) }
