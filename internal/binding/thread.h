// The state that the library keeps for each thread, and the C functions that Go needs.
#ifndef SLUICE_THREAD_H
#define SLUICE_THREAD_H

#include <stdlib.h>
#include <string.h>

#include "floats.h"

#define SLUICE_NO_SITES
#include "sluice.h"

// A caller says where a thread is. Only that thread writes it. Reports read it without a lock, so no field's validity
// depends on another's.
typedef struct {
	// id is the thread's pthread_t, or 0 until the thread is listed. is_gos is set if Go started the thread.
	uint64_t id;
	int tid, is_gos;
	// goroutine is the number of the one whose task the thread is running, or 0.
	uint64_t goroutine;
	// call names the function of Sluice's that the thread is in, or is null.
	const char *call;
	// site is the ledger.Site of the latest call that had one, and site_call names that call.
	uintptr_t site;
	const char *site_call;
	int site_is_current;
} caller;

typedef struct threadState {
	caller caller;
	struct threadState *next;
	void *signal_stack;
	// describes_stacks is set while the thread runs the stacks function of a sluice_host.
	int describes_stacks;

	// task is the cgo.Handle of the task whose function the thread is running, or 0.
	uintptr_t task;
	int (*interrupted)(void *);
	void *interrupt_user;
	// file and line are from sluice_at. The call that uses them clears file.
	const char *file;
	int line;

	// These describe the last error. The texts are from malloc, or null.
	sluice_code code;
	char *message, *report, *json;
	sluice_event safe;
} threadState;

extern __thread threadState thisThread;
// inForkedChild is set in a process that has none of Go's threads, and so must not enter Go.
extern int inForkedChild;

// setError takes ownership of the texts, and returns the code.
sluice_code setError(threadState *t, sluice_code code, char *message, char *report, char *json);
sluice_code refuseForkedChild(void);

// ENTER calls a Go function with the thread's state.
#define ENTER(function, ...) \
	(inForkedChild ? refuseForkedChild() : ({ \
		threadState *entered = &thisThread; \
		const char *outer = noteCall(entered, __func__); \
		uint64_t hostMode = useDefaultFloatMode(); \
		sluice_code returned = function(entered, ##__VA_ARGS__); \
		restoreFloatMode(hostMode); \
		entered->caller.call = outer; \
		returned; \
	}))

// listThread adds the calling thread to those that copyCallers returns. That returns their number, which may exceed
// its capacity.
void listThread(threadState *t);
size_t copyCallers(caller *callers, size_t capacity);

// noteCall returns the call that the thread was in before, since a callback may call Sluice too.
static inline const char *noteCall(threadState *t, const char *name) {
	if (t->caller.id == 0) {
		listThread(t);
	}
	const char *outer = t->caller.call;
	t->caller.call = name;
	t->caller.site_is_current = 0;
	return outer;
}

// closeOnFork has each forked child close the descriptors that have a mark. highest is the address of an int32_t.
void closeOnFork(int mark, uintptr_t highest);

// Go cannot call a function pointer, so these do. A user's argument may hold any bits, so Go keeps it as a number.
int callInterrupted(const threadState *t);
int callAllGather(const sluice_config *config, const void *own, void *all, size_t bytes);
void callOnReport(void (*function)(const char *, const char *, void *), uintptr_t user, const char *text, const char *json);
sluice_code callTask(sluice_task_function function, uintptr_t user, uintptr_t task, uint64_t goroutine, sluice_runtime rt,
                     const void *argument, size_t size, threadState **ranOn);

#endif
