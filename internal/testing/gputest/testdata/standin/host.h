// What the CUDA and NVML stand-ins must agree on.

#ifndef STANDIN_HOST_H
#define STANDIN_HOST_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_GPUS = 64 };

// setting returns a number from the environment, or -1 if it is malformed.
static inline long long setting(const char *variable, long long fallback) {
	const char *text = getenv(variable);
	if (!text || !*text) return fallback;
	char *end;
	long long value = strtoll(text, &end, 10);
	return *end ? -1 : value;
}

static inline long long gpus_setting(void) { return setting("SLUICE_STANDIN_GPUS", 2); }

// A test whose fault is ignored would prove nothing, so a misspelt one is fatal.
static inline _Noreturn void malformed(const char *variable) {
	fprintf(stderr, "stand-in: %s=%s is malformed\n", variable, getenv(variable));
	_Exit(2);
}

// rank_setting returns what follows "RANK:" in a variable, or NULL if the
// variable is unset or meant for another rank.
static inline const char *rank_setting(const char *variable) {
	const char *text = getenv(variable);
	if (!text || !*text) return NULL;
	char *end;
	long long rank = strtoll(text, &end, 10);
	if (end == text || *end != ':') malformed(variable);
	return rank == setting("SLUICE_RANK", 0) ? end + 1 : NULL;
}

// The bytes all differ, and some are above 127, to expose mistakes in formatting.
static inline void gpu_uuid(unsigned char uuid[16], int ordinal) {
	for (int i = 0; i < 15; i++) uuid[i] = 0xf0 - 0x0b * i;
	uuid[15] = ordinal;
}

static inline int64_t now_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

#endif
