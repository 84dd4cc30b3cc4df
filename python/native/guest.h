// What guest.c and guest_stacks.c share.
#ifndef SLUICE_GUEST_H
#define SLUICE_GUEST_H

#include "sluice.h"

// The fields are those of _Settings in _guest.py.
typedef struct {
	const char *program;
	// The files under these two folders are Python's own and Sluice's.
	const char *python_folder, *package_folder;
	unsigned long main_thread, service_thread;
	// Python 3.10's faulthandler changes reference counts, so it must never run beside a thread that runs Python.
	int dump_only_reads;
} settings;

#pragma GCC visibility push(hidden)

extern settings python;

// add_stacks gives the library the threads of a text in faulthandler's format, which it overwrites.
void add_stacks(char *text, const char *status);

#pragma GCC visibility pop

#endif
