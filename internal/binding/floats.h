// A thread's floating-point mode says how it rounds, whether it flushes tiny numbers to zero, and which exceptions trap.
// Simulations change it, as by -ffast-math or -ffpe-trap. Go needs the default mode, and its threads inherit that of
// whichever thread starts them. In any other mode, the ranks of an all-reduce could get different results.
#ifndef SLUICE_FLOATS_H
#define SLUICE_FLOATS_H

#include <stdint.h>

#if defined(__x86_64__)
// MXCSR also has flags for the exceptions that have occurred, which are not part of the mode.
enum { defaultFloatMode = 0x1f80, floatFlags = 0x3f };
static inline uint64_t floatMode(void) { return __builtin_ia32_stmxcsr(); }
static inline void setFloatMode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
enum { defaultFloatMode = 0, floatFlags = 0 };
static inline uint64_t floatMode(void) {
	uint64_t mode;
	__asm__ volatile("mrs %0, fpcr" : "=r"(mode));
	return mode;
}
static inline void setFloatMode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "the library needs to know how this processor keeps its floating-point mode"
#endif

static inline int isDefaultFloatMode(uint64_t mode) { return (mode & ~(uint64_t)floatFlags) == defaultFloatMode; }

// useDefaultFloatMode returns the mode that the thread had, for restoreFloatMode.
static inline uint64_t useDefaultFloatMode(void) {
	uint64_t mode = floatMode();
	if (!isDefaultFloatMode(mode)) {
		setFloatMode(defaultFloatMode);
	}
	return mode;
}

static inline void restoreFloatMode(uint64_t mode) {
	if (!isDefaultFloatMode(mode)) {
		setFloatMode(mode);
	}
}

#endif
