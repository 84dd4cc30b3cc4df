//go:build cgo

package pmi

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>

// Every MPI has this signature, and allows the call from any thread at any time.
extern int MPI_Initialized(int *) __attribute__((weak));

// shim_ask returns the result of MPI_Initialized, or -1 if the function is missing.
static int shim_ask(int (*initialized)(int *)) {
	int flag = 0;
	if (!initialized) return -1;
	initialized(&flag);
	return flag != 0;
}

static int shim_ask_linked(void) { return shim_ask(MPI_Initialized); }

static int shim_ask_loaded(const char *path) {
	void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (!library) return -1;
	int answer = shim_ask(dlsym(library, "MPI_Initialized"));
	dlclose(library);
	return answer;
}
*/
import "C"

import (
	"os"
	"regexp"
	"unsafe"
)

// MPIState queries the MPI library that the program was linked with, and any that it has loaded since.
func MPIState() State {
	answer := C.shim_ask_linked()
	maps, _ := os.ReadFile("/proc/self/maps") // Without this file, only a linked library is found.
	for _, name := range regexp.MustCompile(`(?m)/.*/libmpi[^/\n]*$`).FindAll(maps, -1) {
		path := C.CString(string(name))
		answer = max(answer, C.shim_ask_loaded(path))
		C.free(unsafe.Pointer(path))
	}
	return MPILoaded + State(answer)
}
