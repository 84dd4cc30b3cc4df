//go:build cgo

package device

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

// A library implements [cuda] with the symbols of a loaded driver.
type library struct{ cu *C.symbols }

func load(path string) (cuda, error) {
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
	return &callError{call: call, code: code(result), name: C.GoString(C.shim_error_name(l.cu, result))}
}

func (l library) initialize() error { return l.check("cuInit", C.shim_init(l.cu)) }

func (l library) deviceCount() (int, error) {
	var count C.int
	if err := l.check("cuDeviceGetCount", C.shim_device_count(l.cu, &count)); err != nil {
		return 0, err
	}
	return int(count), nil
}

func (l library) identity() uintptr { return uintptr(l.cu.library) }

func (l library) version() (int, error) {
	var version C.int
	err := l.check("cuDriverGetVersion", C.shim_version(l.cu, &version))
	return int(version), err
}

func (l library) describe(ordinal int) (deviceInfo, error) {
	var (
		device    C.CUdevice
		name, bus [256]C.char
		uuid      C.CUuuid
		bytes     C.size_t
		maxPitch  C.int
	)
	if err := l.check("cuDeviceGet", C.shim_device(l.cu, &device, C.int(ordinal))); err != nil {
		return deviceInfo{}, err
	}
	if err := cmp.Or(
		l.check("cuDeviceGetName", C.shim_device_name(l.cu, &name[0], C.int(len(name)-1), device)),
		l.check("cuDeviceGetUuid", C.shim_device_uuid(l.cu, &uuid, device)),
		l.check("cuDeviceGetPCIBusId", C.shim_device_bus(l.cu, &bus[0], C.int(len(bus)-1), device)),
		l.check("cuDeviceTotalMem", C.shim_device_bytes(l.cu, &bytes, device)),
		l.check("cuDeviceGetAttribute", C.shim_attribute(l.cu, &maxPitch, C.CU_DEVICE_ATTRIBUTE_MAX_PITCH, device)),
	); err != nil {
		return deviceInfo{}, err
	}
	u := *(*[16]byte)(unsafe.Pointer(&uuid))
	return deviceInfo{
		id: int(device), name: C.GoString(&name[0]), bus: C.GoString(&bus[0]), bytes: int64(bytes), maxPitchBytes: int64(maxPitch),
		uuid: fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:]),
	}, nil
}

func (l library) canReach(device, peer int) (bool, error) {
	var can C.int
	err := l.check("cuDeviceCanAccessPeer", C.shim_can_reach(l.cu, &can, C.CUdevice(device), C.CUdevice(peer)))
	return err == nil && can != 0, err
}

// rdmaScope returns a number that cuda.h has us compare with a GPU's ordering.
func rdmaScope(allGPUs bool) C.int {
	if allGPUs {
		return C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES
	}
	return C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER
}

func (l library) describeRDMA(device int, allGPUs bool) (rdmaInfo, error) {
	var supported, options, ordering C.int
	err := l.check("cuDeviceGetAttribute", cmp.Or(
		C.shim_attribute(l.cu, &supported, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, C.CUdevice(device)),
		C.shim_attribute(l.cu, &options, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, C.CUdevice(device)),
		C.shim_attribute(l.cu, &ordering, C.CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, C.CUdevice(device)),
	))
	return rdmaInfo{
		supported: supported != 0, canFlush: options&C.CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST != 0, ordered: ordering >= rdmaScope(allGPUs),
	}, err
}

func (l library) flushRDMA(allGPUs bool) error {
	return l.check("cuFlushGPUDirectRDMAWrites", C.shim_flush_rdma(l.cu, rdmaScope(allGPUs)))
}

func (l library) exchangeCaptureMode(mode C.CUstreamCaptureMode) (captureMode, error) {
	err := l.check("cuThreadExchangeStreamCaptureMode", C.shim_exchange_capture_mode(l.cu, &mode))
	return captureMode(mode), err
}

func (l library) relaxCapture() (captureMode, error) {
	return l.exchangeCaptureMode(C.CU_STREAM_CAPTURE_MODE_RELAXED)
}

func (l library) restoreCapture(before captureMode) error {
	_, err := l.exchangeCaptureMode(C.CUstreamCaptureMode(before))
	return err
}

func (l library) isCapturing(stream handle) (bool, error) {
	var status C.CUstreamCaptureStatus
	err := l.check("cuStreamIsCapturing", C.shim_capture_status(l.cu, &status, C.uintptr_t(stream)))
	return err == nil && status != C.CU_STREAM_CAPTURE_STATUS_NONE, err
}

func (l library) discardCapture(stream handle) error {
	return l.check("cuStreamEndCapture", C.shim_discard_capture(l.cu, C.uintptr_t(stream)))
}

func (l library) retainContext(device int) (handle, error) {
	var context C.uintptr_t
	if err := l.check("cuDevicePrimaryCtxRetain", C.shim_retain_context(l.cu, &context, C.CUdevice(device))); err != nil {
		return 0, err
	}
	return handle(context), nil
}

func (l library) releaseContext(device int) error {
	return l.check("cuDevicePrimaryCtxRelease", C.shim_release_context(l.cu, C.CUdevice(device)))
}

func (l library) pushContext(context handle) error {
	return l.check("cuCtxPushCurrent", C.shim_push_context(l.cu, C.uintptr_t(context)))
}

func (l library) popContext() error { return l.check("cuCtxPopCurrent", C.shim_pop_context(l.cu)) }

func (l library) reach(peerContext handle) error {
	return l.check("cuCtxEnablePeerAccess", C.shim_reach(l.cu, C.uintptr_t(peerContext)))
}

func (l library) createStream(urgent bool) (handle, error) {
	var (
		stream   C.uintptr_t
		priority C.int
	)
	if urgent {
		if err := l.check("cuCtxGetStreamPriorityRange", C.shim_highest_priority(l.cu, &priority)); err != nil {
			return 0, err
		}
	}
	if err := l.check("cuStreamCreateWithPriority", C.shim_create_stream(l.cu, &stream, priority)); err != nil {
		return 0, err
	}
	return handle(stream), nil
}

func (l library) awaitValue(stream handle, word gpu.Pointer, value uint32) error {
	return l.check("cuStreamWaitValue32", C.shim_await_value(l.cu, C.uintptr_t(stream), C.CUdeviceptr(word), C.uint32_t(value)))
}

func (l library) destroyStream(stream handle) error {
	return l.check("cuStreamDestroy", C.shim_destroy_stream(l.cu, C.uintptr_t(stream)))
}

func (l library) synchronize(stream handle) error {
	return l.check("cuStreamSynchronize", C.shim_synchronize(l.cu, C.uintptr_t(stream)))
}

func (l library) createEvent() (handle, error) {
	var event C.uintptr_t
	if err := l.check("cuEventCreate", C.shim_create_event(l.cu, &event)); err != nil {
		return 0, err
	}
	return handle(event), nil
}

func (l library) destroyEvent(event handle) error {
	return l.check("cuEventDestroy", C.shim_destroy_event(l.cu, C.uintptr_t(event)))
}

func (l library) recordEvent(event, stream handle) error {
	return l.check("cuEventRecord", C.shim_record_event(l.cu, C.uintptr_t(event), C.uintptr_t(stream)))
}

func (l library) queryEvent(event handle) (bool, error) {
	result := C.shim_query_event(l.cu, C.uintptr_t(event))
	if code(result) == codeNotReady {
		return false, nil
	}
	return result == 0, l.check("cuEventQuery", result)
}

func (l library) alloc(bytes int64) (gpu.Pointer, error) {
	var p C.CUdeviceptr
	if err := l.check("cuMemAlloc", C.shim_alloc(l.cu, &p, C.size_t(bytes))); err != nil {
		return 0, err
	}
	return gpu.Pointer(p), nil
}

func (l library) free(p gpu.Pointer) error {
	return l.check("cuMemFree", C.shim_free(l.cu, C.CUdeviceptr(p)))
}

func (l library) memoryInfo() (freeBytes, totalBytes int64, err error) {
	var free, total C.size_t
	if err := l.check("cuMemGetInfo", C.shim_memory_info(l.cu, &free, &total)); err != nil {
		return 0, 0, err
	}
	return int64(free), int64(total), nil
}

func (l library) locate(p gpu.Pointer) (ordinal int, base gpu.Pointer, bytes int64, err error) {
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

func (l library) export(base gpu.Pointer) (ipcHandle, error) {
	var h C.CUipcMemHandle
	err := l.check("cuIpcGetMemHandle", C.shim_export(l.cu, &h, C.CUdeviceptr(base)))
	return *(*ipcHandle)(unsafe.Pointer(&h)), err
}

func (l library) open(h ipcHandle) (gpu.Pointer, error) {
	var base C.CUdeviceptr
	if err := l.check("cuIpcOpenMemHandle", C.shim_import(l.cu, &base, *(*C.CUipcMemHandle)(unsafe.Pointer(&h)))); err != nil {
		return 0, err
	}
	return gpu.Pointer(base), nil
}

func (l library) close(base gpu.Pointer) error {
	return l.check("cuIpcCloseMemHandle", C.shim_unimport(l.cu, C.CUdeviceptr(base)))
}

func (l library) pin(host gpu.Pointer, bytes int64, mapped bool) error {
	return l.check("cuMemHostRegister", C.shim_pin(l.cu, C.uintptr_t(host), C.size_t(bytes), C.bool(mapped)))
}

func (l library) mappedPointer(host gpu.Pointer) (gpu.Pointer, error) {
	var p C.CUdeviceptr
	err := l.check("cuMemHostGetDevicePointer", C.shim_mapped_pointer(l.cu, &p, C.uintptr_t(host)))
	return gpu.Pointer(p), err
}

func (l library) unpin(host gpu.Pointer) error {
	return l.check("cuMemHostUnregister", C.shim_unpin(l.cu, C.uintptr_t(host)))
}

func (l library) fill(t *Transfer, stream handle) error {
	return l.check("cuMemset", C.shim_fill(l.cu, C.CUdeviceptr(t.Dst), C.size_t(t.DstPitch), C.uint32_t(t.Value), C.int(t.Unit),
		C.size_t(t.Width/int64(t.Unit)), C.size_t(t.Rows), C.uintptr_t(stream)))
}

func (l library) copyAny(dst, src gpu.Pointer, bytes int64, stream handle) error {
	return l.check("cuMemcpyAsync", C.shim_copy_any(l.cu, C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)))
}

func (l library) copy(kind Kind, dst, src gpu.Pointer, bytes int64, stream handle) error {
	to, from, size, on := C.uintptr_t(dst), C.uintptr_t(src), C.size_t(bytes), C.uintptr_t(stream)
	switch kind {
	case HostToDevice:
		return l.check("cuMemcpyHtoDAsync", C.shim_copy_htod(l.cu, to, from, size, on))
	case DeviceToHost:
		return l.check("cuMemcpyDtoHAsync", C.shim_copy_dtoh(l.cu, to, from, size, on))
	default:
		return l.check("cuMemcpyDtoDAsync", C.shim_copy_dtod(l.cu, to, from, size, on))
	}
}

func (l library) copyStrided(t *Transfer, stream handle) error {
	dst := C.shim_rows{address: C.uintptr_t(t.Dst), pitch: C.size_t(t.DstPitch), on_host: t.Kind == DeviceToHost}
	src := C.shim_rows{address: C.uintptr_t(t.Src), pitch: C.size_t(t.SrcPitch), on_host: t.Kind == HostToDevice}
	if t.slices <= 1 {
		return l.check("cuMemcpy2DAsync", C.shim_copy_2d(l.cu, dst, src, C.size_t(t.Width), C.size_t(t.Rows), C.uintptr_t(stream)))
	}
	dst.height, src.height = C.size_t(t.dstSlicePitch/t.DstPitch), C.size_t(t.srcSlicePitch/t.SrcPitch)
	return l.check("cuMemcpy3DAsync", C.shim_copy_3d(l.cu, dst, src, C.size_t(t.Width), C.size_t(t.Rows), C.size_t(t.slices), C.uintptr_t(stream)))
}
