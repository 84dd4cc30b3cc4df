// As libucs loads, it installs handlers of SIGSEGV, SIGBUS, SIGFPE, SIGILL and SIGHUP. Only
// the environment can tell it not to, and that cannot be changed while other threads run.
// Putting Go's handlers back afterwards is not enough either: a fault that Go would have
// recovered from ends the process if it comes in between.
//
// So UCX is loaded by a thread of its own, on which the kernel ignores changes of handlers.

#ifndef SLUICE_UCX_LOAD_H
#define SLUICE_UCX_LOAD_H

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "shim.h"

// load_ignore_sigaction makes sigaction, on this thread alone, succeed without effect
// whenever it is given a new action.
static inline void load_ignore_sigaction(void) {
	enum { action = offsetof(struct seccomp_data, args[1]) };
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigaction, 0, 4),
		// The pointer is compared with NULL half by half.
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, action),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, action + 4),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
	};
	struct sock_fprog filter = {.len = sizeof steps / sizeof *steps, .filter = steps};
	// Where the kernel has no seccomp these fail, and load_configure puts the handlers back.
	prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
	prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &filter, 0L, 0L);
}

// load_configure changes what holds for all users of UCX in the process.
static inline void load_configure(ucm_global_config_t *memory_events) {
	// UCX would otherwise restore, at exit, the handlers that it believes it has replaced.
	sluice_ucx.ucs_debug_disable_signals();

	// UCX would patch the C library's munmap while other threads run it, and Go's own calls
	// would still pass it by.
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
	load_ignore_sigaction();
	bool first = !dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD);
	void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
	ucm_global_config_t *memory_events = library ? dlsym(library, "ucm_global_opts") : NULL;
	bool loaded = memory_events;
#define X(name, ...) loaded = loaded && (sluice_ucx.name = dlsym(library, #name));
	UCX_SYMBOLS(X)
#undef X
	if (!loaded) {
		snprintf(failure->text, sizeof failure->text, "%s", dlerror());
		return NULL;
	}
	// A UCX that the application or its MPI has loaded keeps the settings that it has.
	if (first) load_configure(memory_events);
	sluice_ucx.ucs_log_push_handler(shim_on_log);
	return NULL;
}

// load_ucx fills the table of functions, or else failure, unless it returns an error number.
static inline int load_ucx(shim_message *failure) { return shim_on_new_thread(load_here, failure); }

#endif
