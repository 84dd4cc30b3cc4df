// "guest CASE" runs one case, in which a C program does something to its process that Sluice must put up with.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sluice.h"

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: %s is false; last error: %s\n", __FILE__, __LINE__, #condition, sluice_error_message()); \
			_exit(3); \
		} \
	} while (0)
#define OK(call) CHECK((call) == SLUICE_OK)

#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
	static void name(void)
void add_case(const char *name, void (*run)(void));

// start sets these.
extern sluice_runtime rt;
extern sluice_group world;
extern int rank;
void start(const char *flags);

// run_task runs a function as a task of this rank, and returns its result.
sluice_code run_task(sluice_task_function function);
