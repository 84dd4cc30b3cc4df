// This file declares the parts of the PMIx standard's binary interface that Sluice uses, so that building needs
// no PMIx headers. abi_test.go checks it against the real headers.
#ifndef SLUICE_PMIX_ABI_H
#define SLUICE_PMIX_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
	ABI_SUCCESS = 0,
	ABI_ERR_TIMEOUT = -24,
	ABI_ERR_NOT_FOUND = -46,
	ABI_STRING = 3,
	ABI_UINT32 = 14,
	ABI_GLOBAL = 3,
};

#define ABI_RANK_WILDCARD (UINT32_MAX - 1)
#define ABI_JOB_SIZE "pmix.job.size"

typedef struct {
	char nspace[256];
	uint32_t rank;
} abi_proc;

typedef struct {
	uint16_t type;
	union {
		char *string;
		uint32_t uint32;
		char room[120]; // More than the largest of the other members.
	} data;
} abi_value;

// Sluice passes no directives, so it needs no layout for info.
#define ABI_FUNCTIONS(X, proc, value, info) \
	X(int, PMIx_Init, proc *, info *, size_t) \
	X(int, PMIx_Finalize, const info *, size_t) \
	X(int, PMIx_Abort, int, const char *, proc *, size_t) \
	X(int, PMIx_Put, uint8_t, const char *, value *) \
	X(int, PMIx_Commit, void) \
	X(int, PMIx_Get, const proc *, const char *, const info *, size_t, value **) \
	X(const char *, PMIx_Error_string, int)

#endif
