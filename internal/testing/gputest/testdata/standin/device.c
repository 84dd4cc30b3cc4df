// Start-up, and what the driver says about its devices.

#include "state.h"

CUresult initialize(void) {
	if (!state.configured) {
		long long gpus = gpus_setting();
		long long bytes = setting("SLUICE_STANDIN_MEMORY", 16LL << 30);
		if (gpus < 0 || gpus > MAX_GPUS || bytes < 0) return CUDA_ERROR_INVALID_VALUE;
		if (!state.renumbered) state.gpu_count = gpus;
		state.memory_bytes = bytes;
		state.configured = true;
	}
	if (state.gpu_count == 0) return CUDA_ERROR_NO_DEVICE;
	state.initialized = true;
	return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
	ENTER(NEED_NOTHING);
	REQUIRE(flags == 0, INVALID_VALUE, "the flags are not 0");
	return initialize();
}

CUresult cuDriverGetVersion(int *version) {
	ENTER(NEED_NOTHING);
	*version = 13020;
	return CUDA_SUCCESS;
}

CUresult device_check(CUdevice device) {
	REQUIRE(device >= 0 && device < state.gpu_count, INVALID_DEVICE, "there is no such GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
	ENTER(NEED_INIT);
	*count = state.gpu_count;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	ENTER(NEED_INIT);
	TRY(device_check(ordinal));
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	REQUIRE(size > 0, INVALID_VALUE, "there is no room for the name");
	snprintf(name, size, "Stand-in GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	gpu_uuid((unsigned char *)uuid->bytes, physical_of(device));
	return CUDA_SUCCESS;
}

// The domain is an unlikely one, so that no device of the host has this address.
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	REQUIRE(size >= 13, INVALID_VALUE, "there is no room for the address");
	snprintf(id, size, "5A1C:%02X:00.0", (unsigned char)(0x1a + physical_of(device)));
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	*bytes = state.memory_bytes;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
		*value = MAX_PITCH;
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
	case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
		*value = 1;
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		*value = state.cannot_flush ? 0 : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		*value = state.rdma_ordering;
		return CUDA_SUCCESS;
	default:
		return refuse(CUDA_ERROR_NOT_SUPPORTED, "this attribute is not modelled");
	}
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
	ENTER(NEED_INIT);
	TRY(device_check(device));
	TRY(device_check(peer));
	*can = device != peer && !state.peers_denied;
	return CUDA_SUCCESS;
}
