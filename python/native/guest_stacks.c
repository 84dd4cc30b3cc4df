// Reads stacks in the format of Python's faulthandler, in which the name is optional:
//
//	Thread 0x00007f3a5c1d2740 [loader] (most recent call first):
//	  File "/job/train.py", line 12 in step
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "guest.h"

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static bool is_library(const char *file) {
	return starts_with(file, python.python_folder) || starts_with(file, python.package_folder) || starts_with(file, "<frozen ") ||
	       strstr(file, "/site-packages/") != NULL || strstr(file, "/dist-packages/") != NULL;
}

static void add_frame(char *file) {
	const char after_file[] = "\", line ", before_function[] = " in ";
	char *line = strstr(file, after_file);
	char *function = line != NULL ? strstr(line, before_function) : NULL;
	if (function != NULL) {
		*line = '\0';
		sluice_add_frame(function + strlen(before_function), file, atoi(line + strlen(after_file)), is_library(file));
	}
}

static void add_thread(unsigned long id, char *rest, const char *status) {
	char *name = NULL, *end = strrchr(rest, ']');
	if (id == python.main_thread) {
		name = "MainThread";
	} else if (starts_with(rest, " [") && end != NULL) {
		*end = '\0';
		name = rest + strlen(" [");
	}
	sluice_add_thread(id, name, status);
}

// add_threads adds either the main thread or all the others.
static void add_threads(char *text, const char *status, bool main) {
	const char before_file[] = "  File \"";
	bool wanted = false;
	for (char *line; (line = strsep(&text, "\n")) != NULL;) {
		if (starts_with(line, "Thread 0x") || starts_with(line, "Current thread 0x")) {
			char *rest;
			unsigned long id = strtoul(strstr(line, "0x"), &rest, 16);
			wanted = (id == python.main_thread) == main && id != python.service_thread;
			if (wanted) {
				add_thread(id, rest, status);
			}
		} else if (wanted && starts_with(line, before_file)) {
			add_frame(line + strlen(before_file));
		}
	}
}

void add_stacks(char *text, const char *status) {
	char *copy = strdup(text);
	add_threads(copy, status, true);
	free(copy);
	add_threads(text, status, false);
}
