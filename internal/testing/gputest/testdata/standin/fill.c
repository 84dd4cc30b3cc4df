// Checking and queueing memsets. No byte moves here.

#include "state.h"

CUresult fill(CUdeviceptr dst, size_t pitch, uint32_t value, size_t element_bytes, size_t count, size_t rows,
	CUstream stream) {
	TRY(stream_find(&stream));
	REQUIRE((dst | pitch) % element_bytes == 0, INVALID_VALUE, "the pointer or the pitch is not aligned to the element");
	if (count == 0 || rows == 0) return CUDA_SUCCESS;
	struct op op = {.kind = FILL, .extent = {0, rows, 1}, .value = value};
	REQUIRE(!__builtin_mul_overflow(count, element_bytes, &op.extent.width), INVALID_VALUE, "the width overflows");
	REQUIRE(rows == 1 || pitch >= op.extent.width, INVALID_VALUE, "the pitch is below the width");
	for (size_t bytes = element_bytes; bytes < sizeof op.value; bytes *= 2) op.value |= op.value << 8 * bytes;
	TRY(resolve(&op.dst, (struct end){CU_MEMORYTYPE_DEVICE, dst, pitch, 0}, op.extent));
	state.counts.memsets += !in_app;
	queue_push(stream, op);
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, 0, value, sizeof value, count, 1, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr dst, size_t pitch, unsigned char value, size_t count, size_t rows, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, pitch, value, sizeof value, count, rows, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, 0, value, sizeof value, count, 1, stream);
}

CUresult cuMemsetD2D16Async(CUdeviceptr dst, size_t pitch, unsigned short value, size_t count, size_t rows, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, pitch, value, sizeof value, count, rows, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, 0, value, sizeof value, count, 1, stream);
}

CUresult cuMemsetD2D32Async(CUdeviceptr dst, size_t pitch, unsigned value, size_t count, size_t rows, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return fill(dst, pitch, value, sizeof value, count, rows, stream);
}
