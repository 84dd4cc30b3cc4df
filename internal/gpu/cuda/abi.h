// The part of the CUDA driver's binary interface that we use, declared here so
// that building needs no toolkit. Names and types are those of cuda.h.

#ifndef SLUICE_GPU_ABI_H
#define SLUICE_GPU_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef int CUdevice_attribute;
typedef int CUflushGPUDirectRDMAWritesScope;
typedef int CUflushGPUDirectRDMAWritesTarget;
typedef int CUmemorytype;
typedef int CUpointer_attribute;
typedef int CUstreamCaptureMode;
typedef int CUstreamCaptureStatus;
typedef uint32_t cuuint32_t;
typedef unsigned long long CUdeviceptr;
typedef struct CUarray_st *CUarray;
typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUstream_st *CUstream;

enum {
	CU_DEVICE_ATTRIBUTE_MAX_PITCH = 11,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED = 116,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
	CU_EVENT_DISABLE_TIMING = 2,
	CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST = 1,
	CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX = 0,
	CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER = 100,
	CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES = 200,
	CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
	CU_MEMHOSTREGISTER_PORTABLE = 1,
	CU_MEMHOSTREGISTER_DEVICEMAP = 2,
	CU_MEMORYTYPE_HOST = 1,
	CU_MEMORYTYPE_DEVICE = 2,
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	CU_STREAM_CAPTURE_MODE_RELAXED = 2,
	CU_STREAM_CAPTURE_STATUS_NONE = 0,
	CU_STREAM_NON_BLOCKING = 1,
	CU_STREAM_WAIT_VALUE_GEQ = 0,
};

typedef struct {
	char bytes[16];
} CUuuid;

typedef struct {
	char reserved[64];
} CUipcMemHandle;

typedef struct {
	size_t srcXInBytes, srcY;
	CUmemorytype srcMemoryType;
	const void *srcHost;
	CUdeviceptr srcDevice;
	CUarray srcArray;
	size_t srcPitch;

	size_t dstXInBytes, dstY;
	CUmemorytype dstMemoryType;
	void *dstHost;
	CUdeviceptr dstDevice;
	CUarray dstArray;
	size_t dstPitch;

	size_t WidthInBytes, Height;
} CUDA_MEMCPY2D;

typedef struct {
	size_t srcXInBytes, srcY, srcZ, srcLOD;
	CUmemorytype srcMemoryType;
	const void *srcHost;
	CUdeviceptr srcDevice;
	CUarray srcArray;
	void *reserved0;
	size_t srcPitch, srcHeight;

	size_t dstXInBytes, dstY, dstZ, dstLOD;
	CUmemorytype dstMemoryType;
	void *dstHost;
	CUdeviceptr dstDevice;
	CUarray dstArray;
	void *reserved1;
	size_t dstPitch, dstHeight;

	size_t WidthInBytes, Height, Depth;
} CUDA_MEMCPY3D;

// CUDA_SYMBOLS lists each function with its parameters. All return a CUresult. The version suffixes are those that
// cuda.h maps the plain names to. We cannot fall back to another version of a function, because it takes other
// parameters.
#define CUDA_SYMBOLS(X) \
	X(cuInit, unsigned) \
	X(cuDriverGetVersion, int *) \
	X(cuGetErrorName, CUresult, const char **) \
	X(cuDeviceGetCount, int *) \
	X(cuDeviceGet, CUdevice *, int) \
	X(cuDeviceGetName, char *, int, CUdevice) \
	X(cuDeviceGetUuid_v2, CUuuid *, CUdevice) \
	X(cuDeviceGetPCIBusId, char *, int, CUdevice) \
	X(cuDeviceTotalMem_v2, size_t *, CUdevice) \
	X(cuDeviceCanAccessPeer, int *, CUdevice, CUdevice) \
	X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice) \
	X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice) \
	X(cuDevicePrimaryCtxRelease_v2, CUdevice) \
	X(cuCtxPushCurrent_v2, CUcontext) \
	X(cuCtxPopCurrent_v2, CUcontext *) \
	X(cuCtxEnablePeerAccess, CUcontext, unsigned) \
	X(cuCtxGetStreamPriorityRange, int *, int *) \
	X(cuStreamCreateWithPriority, CUstream *, unsigned, int) \
	X(cuStreamWaitValue32_v2, CUstream, CUdeviceptr, cuuint32_t, unsigned) \
	X(cuStreamDestroy_v2, CUstream) \
	X(cuStreamSynchronize, CUstream) \
	X(cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *) \
	X(cuStreamIsCapturing, CUstream, CUstreamCaptureStatus *) \
	X(cuStreamEndCapture, CUstream, CUgraph *) \
	X(cuGraphDestroy, CUgraph) \
	X(cuFlushGPUDirectRDMAWrites, CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope) \
	X(cuEventCreate, CUevent *, unsigned) \
	X(cuEventDestroy_v2, CUevent) \
	X(cuEventRecord, CUevent, CUstream) \
	X(cuEventQuery, CUevent) \
	X(cuMemAlloc_v2, CUdeviceptr *, size_t) \
	X(cuMemFree_v2, CUdeviceptr) \
	X(cuMemGetInfo_v2, size_t *, size_t *) \
	X(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr) \
	X(cuPointerGetAttribute, void *, CUpointer_attribute, CUdeviceptr) \
	X(cuIpcGetMemHandle, CUipcMemHandle *, CUdeviceptr) \
	X(cuIpcOpenMemHandle_v2, CUdeviceptr *, CUipcMemHandle, unsigned) \
	X(cuIpcCloseMemHandle, CUdeviceptr) \
	X(cuMemHostGetDevicePointer_v2, CUdeviceptr *, void *, unsigned) \
	X(cuMemHostRegister_v2, void *, size_t, unsigned) \
	X(cuMemHostUnregister, void *) \
	X(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream) \
	X(cuMemsetD16Async, CUdeviceptr, unsigned short, size_t, CUstream) \
	X(cuMemsetD32Async, CUdeviceptr, unsigned, size_t, CUstream) \
	X(cuMemsetD2D8Async, CUdeviceptr, size_t, unsigned char, size_t, size_t, CUstream) \
	X(cuMemsetD2D16Async, CUdeviceptr, size_t, unsigned short, size_t, size_t, CUstream) \
	X(cuMemsetD2D32Async, CUdeviceptr, size_t, unsigned, size_t, size_t, CUstream) \
	X(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
	X(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream) \
	X(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream) \
	X(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
	X(cuMemcpy2DAsync_v2, const CUDA_MEMCPY2D *, CUstream) \
	X(cuMemcpy3DAsync_v2, const CUDA_MEMCPY3D *, CUstream)

#endif
