/*
 * The C tests are one program. Its first argument names a case, which every rank runs as if it were main.
 * ../../suite_test.go runs each case as a job of three ranks, over shared memory and over TCP.
 *
 * A case whose name starts with gpu_ gets the stand-in for the CUDA driver. One that starts with special_ is run only by
 * a Go test that names it.
 */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <sluice.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS = 3 };

/* join sets these. */
extern sluice_runtime rt;
extern sluice_group world;
extern int rank, next, previous;
/* The arguments of main. */
extern int argument_count;
extern char **arguments;
/* Pass &done to the call inside COMPLETES or ENDS_IN. */
extern __thread sluice_event done;

void add_case(const char *name, void (*run)(void));
#define CASE(name) \
	static void case_##name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, case_##name); } \
	static void case_##name(void)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define INT64S(...) ((const int64_t[]){__VA_ARGS__})
#define OPTIONS(...) (&(sluice_options){__VA_ARGS__})
#define AFTER(event) OPTIONS(.after = &(event), .after_count = 1)

__attribute__((format(printf, 3, 4), noreturn)) void fail(const char *file, int line, const char *format, ...);
void expect(const char *file, int line, const char *call, sluice_code got, sluice_code want, const char *text);
sluice_code outcome(const char *file, int line, sluice_code submitted);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "this is false: %s", #condition))
#define EQUAL(a, b) \
	do { \
		double got_ = (double)(a), want_ = (double)(b); \
		if (got_ != want_) fail(__FILE__, __LINE__, "%s is %.17g, and not %.17g", #a, got_, want_); \
	} while (0)
#define CONTAINS(text, part) (strstr(text, part) ? (void)0 : fail(__FILE__, __LINE__, "\"%s\" is not in: %s", part, text))
#define OK(call) expect(__FILE__, __LINE__, #call, call, SLUICE_OK, "")
/* The call must return the code, with a message that contains the text. */
#define FAILS(code, text, call) expect(__FILE__, __LINE__, #call, call, SLUICE_ERR_##code, text)
/* These also wait for `done`. */
#define COMPLETES(call) expect(__FILE__, __LINE__, #call, outcome(__FILE__, __LINE__, call), SLUICE_OK, "")
#define ENDS_IN(code, text, call) expect(__FILE__, __LINE__, #call, outcome(__FILE__, __LINE__, call), SLUICE_ERR_##code, text)

void join(void);
void join_with(sluice_config config);
void leave(void);
void barrier(void);
/* Says whether the ranks behave as if each had a host of its own. */
bool over_tcp(void);

/* These make regions of int64 in host memory. Element i of `numbered` is first + i. */
sluice_region zeros(int dims, const int64_t *shape);
sluice_region numbered(int64_t first, int dims, const int64_t *shape);
sluice_region rows(sluice_region region, int64_t lo, int64_t hi);
void *address(sluice_region region);
/* Returns the region that the given rank passes. Every rank must call it. */
sluice_region region_of(int owner, sluice_region own);
sluice_counter counter_of(int owner, sluice_counter own);
bool has_fired(sluice_event event);

/* The elements of a contiguous region of int64 must be exactly the given ones. */
void holds(const char *file, int line, sluice_region region, const int64_t *want, size_t count);
#define HOLDS(region, ...) holds(__FILE__, __LINE__, region, INT64S(__VA_ARGS__), COUNT(INT64S(__VA_ARGS__)))

#endif
