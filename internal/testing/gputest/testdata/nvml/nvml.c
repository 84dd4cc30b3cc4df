// A stand-in for NVML, with the same GPUs as the stand-in driver. It numbers them in reverse order, so a caller
// must match them by UUID.

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "../standin/host.h"
#include "api.h"

enum { UUID_BYTES = 41, LINKS = 6, ACTIVE_LINKS = 4, XID_FALLEN_OFF_BUS = 79 };
enum { EVENT_TYPES = nvmlEventTypeXidCriticalError | nvmlEventTypeDoubleBitEccError };

struct nvmlDevice_st {
	char uuid[UUID_BYTES];
};

struct nvmlEventSet_st {
	bool awaits_xid; // It is registered for the failing GPU, and has not yet received the Xid.
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int inits, gpu_count;
static struct nvmlDevice_st gpus[MAX_GPUS]; // By CUDA's ordinal.
static nvmlDevice_t failing;                 // The GPU that is lost at lost_ns, if any.
static int64_t delay_ns, lost_ns;

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

// LOCK holds the mutex until the enclosing block ends.
#define LOCK() \
	pthread_mutex_t *held __attribute__((cleanup(unlock))) = &mutex; \
	pthread_mutex_lock(held)

#define ENTER() \
	LOCK(); \
	if (inits == 0) return NVML_ERROR_UNINITIALIZED

#define ENTER_ON(device) \
	ENTER(); \
	if (device < gpus || device >= gpus + gpu_count) return NVML_ERROR_INVALID_ARGUMENT; \
	if (is_lost(device)) return NVML_ERROR_GPU_IS_LOST

static bool is_lost(nvmlDevice_t device) { return device == failing && now_ns() >= lost_ns; }

static void name_gpu(int ordinal) {
	unsigned char bytes[16];
	gpu_uuid(bytes, ordinal);
	char *end = stpcpy(gpus[ordinal].uuid, "GPU");
	for (int i = 0; i < 16; i++) {
		if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *end++ = '-';
		end += sprintf(end, "%02x", bytes[i]);
	}
}

static void plan_loss(void) {
	failing = NULL;
	const char *text = rank_setting("SLUICE_STANDIN_LOST");
	if (!text) return;
	int ordinal;
	long long delay_ms;
	char extra;
	if (sscanf(text, "%d:%lld%c", &ordinal, &delay_ms, &extra) != 2 || ordinal < 0 || ordinal >= gpu_count) {
		malformed("SLUICE_STANDIN_LOST");
	}
	failing = &gpus[ordinal];
	delay_ns = delay_ms * 1000000;
	lost_ns = INT64_MAX;
}

// The delay starts when the GPU is first registered for events or polled. So however slowly a process starts, the
// GPU is never lost during discovery.
static void start_delay(nvmlDevice_t device) {
	if (device == failing && lost_ns == INT64_MAX) lost_ns = now_ns() + delay_ns;
}

static nvmlReturn_t initialize(void) {
	LOCK();
	if (inits == 0) {
		long long count = gpus_setting();
		if (count < 0 || count > MAX_GPUS) return NVML_ERROR_INVALID_ARGUMENT;
		gpu_count = count;
		for (int i = 0; i < gpu_count; i++) name_gpu(i);
		plan_loss();
	}
	inits++;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) { return initialize(); }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return flags == 0 ? initialize() : NVML_ERROR_NOT_SUPPORTED; }

nvmlReturn_t nvmlShutdown(void) {
	ENTER();
	inits--;
	return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t code) {
	switch (code) {
	case NVML_SUCCESS: return "success";
	case NVML_ERROR_UNINITIALIZED: return "not initialized";
	case NVML_ERROR_INVALID_ARGUMENT: return "invalid argument";
	case NVML_ERROR_NOT_SUPPORTED: return "not supported";
	case NVML_ERROR_NOT_FOUND: return "not found";
	case NVML_ERROR_INSUFFICIENT_SIZE: return "buffer too small";
	case NVML_ERROR_TIMEOUT: return "timed out";
	case NVML_ERROR_GPU_IS_LOST: return "GPU is lost";
	default: return "unknown error";
	}
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
	ENTER();
	*count = gpu_count;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
	ENTER();
	if (index >= (unsigned)gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
	nvmlDevice_t gpu = &gpus[gpu_count - 1 - index];
	if (is_lost(gpu)) return NVML_ERROR_GPU_IS_LOST;
	*device = gpu;
	return NVML_SUCCESS;
}

// As the real one may, this fails when any GPU is lost.
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
	ENTER();
	if (failing && is_lost(failing)) return NVML_ERROR_GPU_IS_LOST;
	for (int i = 0; i < gpu_count; i++) {
		if (strcmp(uuid, gpus[i].uuid) != 0) continue;
		*device = &gpus[i];
		return NVML_SUCCESS;
	}
	return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
	ENTER_ON(device);
	if (size < UUID_BYTES) return NVML_ERROR_INSUFFICIENT_SIZE;
	memcpy(uuid, device->uuid, UUID_BYTES);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
	ENTER_ON(device);
	start_delay(device);
	*rates = (nvmlUtilization_t){0};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state) {
	ENTER_ON(device);
	if (link >= LINKS) return NVML_ERROR_INVALID_ARGUMENT;
	*state = link < ACTIVE_LINKS ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
	ENTER_ON(device);
	*types = EVENT_TYPES;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
	ENTER();
	*set = calloc(1, sizeof **set);
	return *set ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
	ENTER_ON(device);
	if (!set) return NVML_ERROR_INVALID_ARGUMENT;
	if (types & ~(unsigned long long)EVENT_TYPES) return NVML_ERROR_NOT_SUPPORTED;
	if (device == failing && types & nvmlEventTypeXidCriticalError) {
		set->awaits_xid = true;
		start_delay(device);
	}
	return NVML_SUCCESS;
}

static nvmlReturn_t take_event(nvmlEventSet_t set, nvmlEventData_t *data) {
	ENTER();
	if (!set) return NVML_ERROR_INVALID_ARGUMENT;
	if (!set->awaits_xid || !is_lost(failing)) return NVML_ERROR_TIMEOUT;
	set->awaits_xid = false;
	*data = (nvmlEventData_t){failing, nvmlEventTypeXidCriticalError, XID_FALLEN_OFF_BUS, ~0u, ~0u};
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
	int64_t deadline_ns = now_ns() + timeout_ms * 1000000LL;
	for (;;) {
		nvmlReturn_t result = take_event(set, data);
		if (result != NVML_ERROR_TIMEOUT || now_ns() >= deadline_ns) return result;
		nanosleep(&(struct timespec){.tv_nsec = 5 * 1000000}, NULL);
	}
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
	ENTER();
	free(set);
	return NVML_SUCCESS;
}
