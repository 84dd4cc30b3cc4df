/*
 * The baseline programs share this code for their arguments, their test data and their timing loop.
 *
 * Each program prints {"ops_per_s": N} if its data arrived intact, and otherwise fails.
 */
#ifndef BASELINE_H
#define BASELINE_H

#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE_BYTES = 4096 };

/* The ranks read the clock, and agree on whether to continue, only between batches. */
static const double BATCH_SECONDS = 0.02;

__attribute__((format(printf, 1, 2))) static inline _Noreturn void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static inline int parse_count(const char *text)
{
    char *end;
    long n = strtol(text, &end, 10);
    if (*end != '\0' || n < 1 || n >= INT_MAX)
        fail("%s is not a whole number from 1 up", text);
    return (int)n;
}

static inline double parse_seconds(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);
    if (*end != '\0' || !(seconds > 0))
        fail("%s is not a number of seconds above zero", text);
    return seconds;
}

static inline void *allocate(size_t bytes)
{
    void *memory = aligned_alloc(PAGE_BYTES, (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES);
    if (memory == NULL)
        fail("cannot allocate %zu bytes", bytes);
    return memory;
}

/* The pattern has no short period, so that misplaced bytes are detected. */
static inline unsigned char pattern(size_t offset) { return (unsigned char)((offset + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 56); }

/* Writes the pattern, starting at the pattern's offset `first`. */
static inline void fill(unsigned char *memory, size_t bytes, size_t first)
{
    for (size_t i = 0; i < bytes; i++)
        memory[i] = pattern(first + i);
}

/* Makes every byte differ from what fill writes. */
static inline void invalidate(unsigned char *memory, size_t bytes, size_t first)
{
    for (size_t i = 0; i < bytes; i++)
        memory[i] = (unsigned char)~pattern(first + i);
}

static inline void verify(const unsigned char *memory, size_t bytes, size_t first)
{
    for (size_t i = 0; i < bytes; i++)
        if (memory[i] != pattern(first + i))
            fail("byte %zu did not arrive intact", first + i);
}

/* Binds the calling thread to the nth of the CPUs that it may use. */
static inline void bind_to_cpu(int nth)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        fail("sched_getaffinity: %s", strerror(errno));
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && seen++ != nth)
            CPU_CLR(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        fail("cannot have %d CPUs: %s", nth + 1, strerror(errno));
}

static inline double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

/*
 * Warms up for a fifth of the time, as Sluice does, and then measures.
 *
 * `batch` runs some rounds and returns how many seconds they took. It must return the same value on every rank.
 * `reset` overwrites the destination, so that the warm-up's data cannot pass the final check. It is NULL if there is
 * no data.
 */
static inline double rounds_per_second(double (*batch)(long rounds), void (*reset)(void), double seconds)
{
    long rounds = 1;
    batch(rounds); /* This opens connections and touches pages, which could otherwise take the whole warm-up. */
    double spent = 0, done = 0;
    while (spent < seconds / 5) {
        double took = batch(rounds);
        if (took < BATCH_SECONDS)
            rounds *= 2;
        spent += took;
    }
    if (reset != NULL)
        reset();
    for (spent = 0; spent < seconds; done += (double)rounds)
        spent += batch(rounds);
    return done / spent;
}

static inline void print_rate(double ops_per_second) { printf("{\"ops_per_s\": %.3f}\n", ops_per_second); }

#endif
