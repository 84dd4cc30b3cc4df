// When libucs loads, it installs handlers for SIGSEGV, SIGBUS, SIGFPE, SIGILL and SIGHUP, and a signal stack for the
// calling thread. Only the environment can turn that off, and it cannot be changed while other threads run. So a new
// thread loads the library, and then restores the handlers.
//
// That thread must be an ordinary one, with no seccomp filter and no blocked signal: the threads that UCX's modules
// start as they load inherit both, and last as long as the process.

#ifndef SLUICE_UCX_LOAD_H
#define SLUICE_UCX_LOAD_H

#include <dlfcn.h>

#include "shim.h"

// load_configure changes the settings that apply to all users of UCX in the process.
static inline void load_configure(ucm_global_config_t *memory_events) {
	// UCX would patch the C library's munmap while other threads run it, and would still miss Go's own calls.
	if (!getenv("UCX_MEM_EVENTS")) memory_events->enable_events = 0;

	// UCX logs to standard output by default, which is the application's.
	if (!getenv("UCX_LOG_FILE")) {
		sluice_ucx.ucs_global_opts_set_value("LOG_FILE", "stderr");
		sluice_ucx.ucs_log_cleanup();
		sluice_ucx.ucs_log_init();
	}
}

static inline void *load_here(void *arg) {
	shim_message *failure = arg;
	// A UCX that the application or its MPI has loaded keeps its handlers and settings.
	bool first = !dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD);
	void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
	// Restore the handlers at once, even if this UCX turns out to be too old.
	void (*restore_handlers)(void) = first && library ? dlsym(library, "ucs_debug_disable_signals") : NULL;
	if (restore_handlers) restore_handlers();

	ucm_global_config_t *memory_events = library ? dlsym(library, "ucm_global_opts") : NULL;
	bool loaded = memory_events;
#define X(name, ...) loaded = loaded && (sluice_ucx.name = dlsym(library, #name));
	UCX_SYMBOLS(X)
#undef X
	if (!loaded) {
		snprintf(failure->text, sizeof failure->text, "%s", dlerror());
		return NULL;
	}
	if (first) load_configure(memory_events);
	sluice_ucx.ucs_log_push_handler(shim_on_log);
	return NULL;
}

// load_ucx fills in the table of functions, or else failure. It returns an error number if it cannot start its thread.
static inline int load_ucx(shim_message *failure) { return shim_on_new_thread(load_here, failure); }

#endif
