// The stand-in NVML.

#include "../nvml/api.h"
#include "cases.h"

static nvmlDevice_t by_ordinal(int ordinal) {
	CUuuid uuid;
	OK(cuDeviceGetUuid_v2(&uuid, ordinal));
	char text[] = "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
	for (int i = 0; i < 32; i++) *strchr(text, 'x') = "0123456789abcdef"[uuid.bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
	nvmlDevice_t gpu;
	OK(nvmlDeviceGetHandleByUUID(text, &gpu));
	return gpu;
}

static nvmlEventSet_t watch(nvmlDevice_t gpu) {
	nvmlEventSet_t set;
	OK(nvmlEventSetCreate(&set));
	OK(nvmlDeviceRegisterEvents(gpu, nvmlEventTypeXidCriticalError, set));
	return set;
}

CASE(nvml_healthy) {
	nvmlDevice_t first;
	nvmlEventData_t data;
	CHECK(nvmlDeviceGetHandleByIndex_v2(0, &first) == NVML_ERROR_UNINITIALIZED);
	OK(nvmlInit_v2());
	OK(nvmlDeviceGetHandleByIndex_v2(0, &first));
	CHECK(first == by_ordinal(1) && first != by_ordinal(0));
	CHECK(nvmlEventSetWait_v2(watch(first), &data, 1) == NVML_ERROR_TIMEOUT);
}

CASE(nvml_loses_gpu_1) {
	nvmlEventData_t data;
	nvmlUtilization_t rates;
	OK(nvmlInit_v2());
	nvmlDevice_t healthy = by_ordinal(0), failing = by_ordinal(1);
	nvmlEventSet_t set = watch(failing);
	OK(nvmlEventSetWait_v2(set, &data, 50 * 1000));
	CHECK(data.device == failing && data.eventData == 79);
	CHECK(nvmlEventSetWait_v2(set, &data, 0) == NVML_ERROR_TIMEOUT);
	CHECK(nvmlDeviceGetUtilizationRates(failing, &rates) == NVML_ERROR_GPU_IS_LOST);
	OK(nvmlDeviceGetUtilizationRates(healthy, &rates));
}
