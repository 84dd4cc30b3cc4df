//go:build cgo

package cuda

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/gpu"
)

// A library implements [API] with the symbols of a loaded driver.
type library struct{ cu *C.symbols }

// Load loads the driver library at path.
func Load(path string) (API, error) {
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	l := library{cu: new(C.symbols)}
	var detail [1024]C.char
	switch C.shim_load(l.cu, cpath, &detail[0], C.size_t(len(detail))) {
	case C.SHIM_NO_LIBRARY:
		return nil, fmt.Errorf("cannot load the NVIDIA driver: %s", C.GoString(&detail[0]))
	case C.SHIM_NO_SYMBOL:
		return nil, fmt.Errorf("%s lacks %s: Sluice needs a driver for CUDA 11.7 or later", path, C.GoString(&detail[0]))
	}
	return l, nil
}

func (l library) check(call string, result C.CUresult) error {
	if result == 0 {
		return nil
	}
	return &callError{call: call, code: Code(result), name: C.GoString(C.shim_error_name(l.cu, result))}
}

func (l library) Init() error { return l.check("cuInit", C.shim_init(l.cu)) }

func (l library) DeviceCount() (int, error) {
	var count C.int
	err := l.check("cuDeviceGetCount", C.shim_device_count(l.cu, &count))
	return int(count), err
}

func (l library) Identity() uintptr { return uintptr(l.cu.library) }

func (l library) Version() (int, error) {
	var version C.int
	err := l.check("cuDriverGetVersion", C.shim_version(l.cu, &version))
	return int(version), err
}

func (l library) Describe(ordinal int) (DeviceInfo, error) {
	var (
		device    C.CUdevice
		name, bus [256]C.char
		uuid      C.CUuuid
		bytes     C.size_t
		maxPitch  C.int
	)
	if err := l.check("cuDeviceGet", C.shim_device(l.cu, &device, C.int(ordinal))); err != nil {
		return DeviceInfo{}, err
	}
	if err := cmp.Or(
		l.check("cuDeviceGetName", C.shim_device_name(l.cu, &name[0], C.int(len(name)-1), device)),
		l.check("cuDeviceGetUuid", C.shim_device_uuid(l.cu, &uuid, device)),
		l.check("cuDeviceGetPCIBusId", C.shim_device_bus(l.cu, &bus[0], C.int(len(bus)-1), device)),
		l.check("cuDeviceTotalMem", C.shim_device_bytes(l.cu, &bytes, device)),
		l.check("cuDeviceGetAttribute", C.shim_attribute(l.cu, &maxPitch, C.CU_DEVICE_ATTRIBUTE_MAX_PITCH, device)),
	); err != nil {
		return DeviceInfo{}, err
	}
	u := *(*[16]byte)(unsafe.Pointer(&uuid))
	return DeviceInfo{
		ID: int(device), Name: C.GoString(&name[0]), Bus: C.GoString(&bus[0]), Bytes: int64(bytes), MaxPitchBytes: int64(maxPitch),
		UUID: fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]),
	}, nil
}

func (l library) CanAccessPeer(device, peer int) (bool, error) {
	var can C.int
	err := l.check("cuDeviceCanAccessPeer", C.shim_can_access_peer(l.cu, &can, C.CUdevice(device), C.CUdevice(peer)))
	return err == nil && can != 0, err
}

// rdmaScope returns the scope of a flush. cuda.h says to compare it with a GPU's ordering attribute.
func rdmaScope(allGPUs bool) C.int {
	if allGPUs {
		return C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
	}
	return C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
}

func (l library) DescribeRDMA(device int, allGPUs bool) (RDMAInfo, error) {
	var supported, options, ordering C.int
	err := l.check("cuDeviceGetAttribute", cmp.Or(
		C.shim_attribute(l.cu, &supported, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, C.CUdevice(device)),
		C.shim_attribute(l.cu, &options, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, C.CUdevice(device)),
		C.shim_attribute(l.cu, &ordering, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, C.CUdevice(device)),
	))
	return RDMAInfo{
		Supported: supported != 0, CanFlush: options&C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST != 0, Ordered: ordering >= rdmaScope(allGPUs),
	}, err
}

func (l library) FlushRDMA(allGPUs bool) error {
	return l.check("cuFlushGPUDirectRDMAWrites", C.shim_flush_rdma(l.cu, rdmaScope(allGPUs)))
}

func (l library) exchangeCaptureMode(mode C.CUstreamCaptureMode) (CaptureMode, error) {
	err := l.check("cuThreadExchangeStreamCaptureMode", C.shim_exchange_capture_mode(l.cu, &mode))
	return CaptureMode(mode), err
}

func (l library) RelaxCapture() (CaptureMode, error) {
	return l.exchangeCaptureMode(C.CU_STREAM_CAPTURE_MODE_RELAXED)
}

func (l library) RestoreCapture(before CaptureMode) error {
	_, err := l.exchangeCaptureMode(C.CUstreamCaptureMode(before))
	return err
}

func (l library) IsCapturing(stream Handle) (bool, error) {
	var status C.CUstreamCaptureStatus
	err := l.check("cuStreamIsCapturing", C.shim_capture_status(l.cu, &status, C.uintptr_t(stream)))
	return err == nil && status != C.CU_STREAM_CAPTURE_STATUS_NONE, err
}

func (l library) DiscardCapture(stream Handle) error {
	return l.check("cuStreamEndCapture", C.shim_discard_capture(l.cu, C.uintptr_t(stream)))
}

func (l library) RetainContext(device int) (Handle, error) {
	var context C.uintptr_t
	if err := l.check("cuDevicePrimaryCtxRetain", C.shim_retain_context(l.cu, &context, C.CUdevice(device))); err != nil {
		return 0, err
	}
	return Handle(context), nil
}

func (l library) ReleaseContext(device int) error {
	return l.check("cuDevicePrimaryCtxRelease", C.shim_release_context(l.cu, C.CUdevice(device)))
}

func (l library) PushContext(context Handle) error {
	return l.check("cuCtxPushCurrent", C.shim_push_context(l.cu, C.uintptr_t(context)))
}

func (l library) PopContext() error { return l.check("cuCtxPopCurrent", C.shim_pop_context(l.cu)) }

func (l library) EnablePeerAccess(peerContext Handle) error {
	return l.check("cuCtxEnablePeerAccess", C.shim_enable_peer_access(l.cu, C.uintptr_t(peerContext)))
}

func (l library) CreateStream(highPriority bool) (Handle, error) {
	var (
		stream   C.uintptr_t
		priority C.int
	)
	if highPriority {
		if err := l.check("cuCtxGetStreamPriorityRange", C.shim_highest_priority(l.cu, &priority)); err != nil {
			return 0, err
		}
	}
	if err := l.check("cuStreamCreateWithPriority", C.shim_create_stream(l.cu, &stream, priority)); err != nil {
		return 0, err
	}
	return Handle(stream), nil
}

func (l library) WaitValue(stream Handle, word gpu.Pointer, value uint32) error {
	return l.check("cuStreamWaitValue32", C.shim_wait_value(l.cu, C.uintptr_t(stream), C.CUdeviceptr(word), C.uint32_t(value)))
}

func (l library) DestroyStream(stream Handle) error {
	return l.check("cuStreamDestroy", C.shim_destroy_stream(l.cu, C.uintptr_t(stream)))
}

func (l library) Synchronize(stream Handle) error {
	return l.check("cuStreamSynchronize", C.shim_synchronize(l.cu, C.uintptr_t(stream)))
}

func (l library) CreateEvent() (Handle, error) {
	var event C.uintptr_t
	err := l.check("cuEventCreate", C.shim_create_event(l.cu, &event))
	return Handle(event), err
}

func (l library) DestroyEvent(event Handle) error {
	return l.check("cuEventDestroy", C.shim_destroy_event(l.cu, C.uintptr_t(event)))
}

func (l library) RecordEvent(event, stream Handle) error {
	return l.check("cuEventRecord", C.shim_record_event(l.cu, C.uintptr_t(event), C.uintptr_t(stream)))
}

func (l library) QueryEvent(event Handle) (bool, error) {
	result := C.shim_query_event(l.cu, C.uintptr_t(event))
	if Code(result) == CodeNotReady {
		return false, nil
	}
	return result == 0, l.check("cuEventQuery", result)
}

func (l library) Alloc(bytes int64) (gpu.Pointer, error) {
	var p C.CUdeviceptr
	err := l.check("cuMemAlloc", C.shim_alloc(l.cu, &p, C.size_t(bytes)))
	return gpu.Pointer(p), err
}

func (l library) Free(p gpu.Pointer) error {
	return l.check("cuMemFree", C.shim_free(l.cu, C.CUdeviceptr(p)))
}

func (l library) MemoryInfo() (freeBytes, totalBytes int64, err error) {
	var free, total C.size_t
	err = l.check("cuMemGetInfo", C.shim_memory_info(l.cu, &free, &total))
	return int64(free), int64(total), err
}

func (l library) Locate(p gpu.Pointer) (ordinal int, base gpu.Pointer, bytes int64, err error) {
	var (
		owner C.int
		start C.CUdeviceptr
		size  C.size_t
	)
	if err := l.check("cuPointerGetAttribute", C.shim_owner(l.cu, &owner, C.CUdeviceptr(p))); err != nil || owner < 0 {
		return -1, 0, 0, err
	}
	err = l.check("cuMemGetAddressRange", C.shim_address_range(l.cu, &start, &size, C.CUdeviceptr(p)))
	return int(owner), gpu.Pointer(start), int64(size), err
}

func (l library) GetIPCHandle(base gpu.Pointer) (IPCHandle, error) {
	var h C.CUipcMemHandle
	err := l.check("cuIpcGetMemHandle", C.shim_get_ipc_handle(l.cu, &h, C.CUdeviceptr(base)))
	return *(*IPCHandle)(unsafe.Pointer(&h)), err
}

func (l library) OpenIPCHandle(h IPCHandle) (gpu.Pointer, error) {
	var base C.CUdeviceptr
	err := l.check("cuIpcOpenMemHandle", C.shim_open_ipc_handle(l.cu, &base, *(*C.CUipcMemHandle)(unsafe.Pointer(&h))))
	return gpu.Pointer(base), err
}

func (l library) CloseIPCHandle(base gpu.Pointer) error {
	return l.check("cuIpcCloseMemHandle", C.shim_close_ipc_handle(l.cu, C.CUdeviceptr(base)))
}

func (l library) PageLock(host gpu.Pointer, bytes int64, mapped bool) error {
	return l.check("cuMemHostRegister", C.shim_pin(l.cu, C.uintptr_t(host), C.size_t(bytes), C.bool(mapped)))
}

func (l library) MappedPointer(host gpu.Pointer) (gpu.Pointer, error) {
	var p C.CUdeviceptr
	err := l.check("cuMemHostGetDevicePointer", C.shim_mapped_pointer(l.cu, &p, C.uintptr_t(host)))
	return gpu.Pointer(p), err
}

func (l library) PageUnlock(host gpu.Pointer) error {
	return l.check("cuMemHostUnregister", C.shim_unpin(l.cu, C.uintptr_t(host)))
}

func (l library) Memset(dst gpu.Pointer, pitch int64, value uint32, unit uint8, width, rows int64, stream Handle) error {
	return l.check("cuMemset", C.shim_memset(l.cu, C.CUdeviceptr(dst), C.size_t(pitch), C.uint32_t(value), C.int(unit),
		C.size_t(width/int64(unit)), C.size_t(rows), C.uintptr_t(stream)))
}

func (l library) Copy(dst, src gpu.Pointer, bytes int64, stream Handle) error {
	return l.check("cuMemcpyAsync", C.shim_copy_any(l.cu, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)))
}

func (l library) CopyHtoD(dst, src gpu.Pointer, bytes int64, stream Handle) error {
	return l.check("cuMemcpyHtoDAsync", C.shim_copy_htod(l.cu, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)))
}

func (l library) CopyDtoH(dst, src gpu.Pointer, bytes int64, stream Handle) error {
	return l.check("cuMemcpyDtoHAsync", C.shim_copy_dtoh(l.cu, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)))
}

func (l library) CopyDtoD(dst, src gpu.Pointer, bytes int64, stream Handle) error {
	return l.check("cuMemcpyDtoDAsync", C.shim_copy_dtod(l.cu, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)))
}

func (l library) CopyRows(dst, src Rows, width, rows, slices int64, stream Handle) error {
	if slices <= 1 {
		return l.check("cuMemcpy2DAsync", C.shim_copy_2d(l.cu, dst.toC(), src.toC(), C.size_t(width), C.size_t(rows), C.uintptr_t(stream)))
	}
	return l.check("cuMemcpy3DAsync", C.shim_copy_3d(l.cu, dst.toC(), src.toC(), C.size_t(width), C.size_t(rows), C.size_t(slices), C.uintptr_t(stream)))
}

func (r Rows) toC() C.shim_rows {
	return C.shim_rows{address: C.uintptr_t(r.Start), pitch: C.size_t(r.Pitch), height: C.size_t(r.Height), on_host: C.bool(r.OnHost)}
}
