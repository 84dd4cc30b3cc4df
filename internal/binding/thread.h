// The state that the library keeps for each thread, and the C functions that Go needs.
#ifndef SLUICE_THREAD_H
#define SLUICE_THREAD_H

#include <stdlib.h>
#include <string.h>

#define SLUICE_NO_SITES
#include "sluice.h"

typedef struct {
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
#define ENTER(function, ...) (inForkedChild ? refuseForkedChild() : function(&thisThread, ##__VA_ARGS__))

// Go cannot call a function pointer, so these do. A user's argument may hold any bits, so Go keeps it as a number.
int callInterrupted(const threadState *t);
int callAllGather(const sluice_config *config, const void *own, void *all, size_t bytes);
void callOnReport(void (*function)(const char *, const char *, void *), uintptr_t user, const char *text, const char *json);
sluice_code callTask(sluice_task_function function, uintptr_t user, uintptr_t task, sluice_runtime rt, const void *argument, size_t size,
                     threadState **ranOn);

#endif
