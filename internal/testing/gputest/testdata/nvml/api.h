// The NVML calls that the stand-in exports, in the versions that go-nvml picks
// when a library has them. With STANDIN_REAL_HEADERS, the compiler checks each
// of them against NVIDIA's own declaration.

#ifndef STANDIN_NVML_API_H
#define STANDIN_NVML_API_H

#pragma GCC visibility push(default)

#define STANDIN_NVML_CONSTANTS(X) \
	X(NVML_SUCCESS, 0) \
	X(NVML_ERROR_UNINITIALIZED, 1) \
	X(NVML_ERROR_INVALID_ARGUMENT, 2) \
	X(NVML_ERROR_NOT_SUPPORTED, 3) \
	X(NVML_ERROR_NOT_FOUND, 6) \
	X(NVML_ERROR_INSUFFICIENT_SIZE, 7) \
	X(NVML_ERROR_TIMEOUT, 10) \
	X(NVML_ERROR_GPU_IS_LOST, 15) \
	X(NVML_ERROR_MEMORY, 20) \
	X(NVML_FEATURE_DISABLED, 0) \
	X(NVML_FEATURE_ENABLED, 1) \
	X(nvmlEventTypeDoubleBitEccError, 2) \
	X(nvmlEventTypeXidCriticalError, 8)

#ifdef STANDIN_REAL_HEADERS
#include <nvml.h>
#define X(name, value) _Static_assert(name == value, #name);
STANDIN_NVML_CONSTANTS(X)
#else
#include "types.h"
#define X(name, value) name = value,
enum { STANDIN_NVML_CONSTANTS(X) };
#endif
#undef X

nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlInitWithFlags(unsigned flags);
nvmlReturn_t nvmlShutdown(void);
const char *nvmlErrorString(nvmlReturn_t code);

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count);
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size);
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates);
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state);

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types);
nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set);
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set);
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms);
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set);

#pragma GCC visibility pop

#endif
