// go-nvml calls NVML's functions by name, and leaves them undefined until it loads the library. A program whose
// symbols are bound at load time would then not start, and one that calls a function that its driver lacks would
// crash. So symbols.c defines each function with FORWARD.
//
// The definitions are weak, so that an application may have its own. They are hidden, so that the dynamic loader
// still finds only NVML's. They also serve the application's own calls to NVML.

#ifndef SLUICE_GPU_NVML_FORWARD_H
#define SLUICE_GPU_NVML_FORWARD_H

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { NVML_ERROR_LIBRARY_NOT_FOUND = 12, NVML_ERROR_FUNCTION_NOT_FOUND = 13 };

// find returns NVML's function, or else sets failure. Nothing is cached, because go-nvml
// unloads the library at its last Shutdown.
static void *find(const char *name, int *failure) {
	void *function = dlsym(RTLD_DEFAULT, name);
	if (function) return function;
	// An application that links against NVML expects it to be loaded. But our definitions satisfy the linker,
	// which with --as-needed then drops the library. So load it here.
	void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_GLOBAL);
	*failure = library ? NVML_ERROR_FUNCTION_NOT_FOUND : NVML_ERROR_LIBRARY_NOT_FOUND;
	return library ? dlsym(library, name) : NULL;
}

#define LOCAL __attribute__((weak, visibility("hidden")))

// The generator checks that no function has more than six parameters, and that each fits in an integer register.
// So one signature can forward the arguments of every function.
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f

static __attribute__((noinline)) int forward(WORDS, const char *name) {
	int failure;
	int (*function)(WORDS) = find(name, &failure);
	return function ? function(a, b, c, d, e, f) : failure;
}

#define FORWARD(name) \
	LOCAL int name(WORDS) { return forward(a, b, c, d, e, f, #name); }

// This is the one function that returns no status.
LOCAL const char *nvmlErrorString(int result) {
	int failure;
	const char *(*function)(int) = find("nvmlErrorString", &failure);
	return function ? function(result) : "NVML is missing, or lacks nvmlErrorString";
}

#endif
