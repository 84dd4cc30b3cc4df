// Compiles only if abi.h agrees with the headers of PMIx.

#include <pmix.h>

#include "../abi.h"

#define SAME(a, b) _Static_assert((a) == (b), #a " differs from " #b)
#define CONSTANT(name) SAME(ABI_##name, PMIX_##name)
#define FIELD(type, field) \
	SAME(offsetof(abi_##type, field), offsetof(pmix_##type##_t, field)); \
	SAME(sizeof((abi_##type *)0)->field, sizeof((pmix_##type##_t *)0)->field)

CONSTANT(SUCCESS);
CONSTANT(ERR_TIMEOUT);
CONSTANT(ERR_NOT_FOUND);
CONSTANT(STRING);
CONSTANT(UINT32);
CONSTANT(GLOBAL);
CONSTANT(RANK_WILDCARD);
SAME(__builtin_strcmp(ABI_JOB_SIZE, PMIX_JOB_SIZE), 0);

FIELD(proc, nspace);
FIELD(proc, rank);
SAME(sizeof(abi_proc), sizeof(pmix_proc_t));
FIELD(value, type);
FIELD(value, data.string);
FIELD(value, data.uint32);
_Static_assert(sizeof(abi_value) >= sizeof(pmix_value_t), "abi_value is too small");

#define FUNCTION(result, name, ...) result (*our_##name)(__VA_ARGS__) = name;
ABI_FUNCTIONS(FUNCTION, pmix_proc_t, pmix_value_t, pmix_info_t)
