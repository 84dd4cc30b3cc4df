// Checking and queueing copies. No byte moves here.

#include "state.h"

static struct end linear(CUmemorytype type, uintptr_t address) { return (struct end){type, address, 0, 0}; }
static struct end on_host(const void *p) { return linear(CU_MEMORYTYPE_HOST, (uintptr_t)p); }
static struct end on_device(CUdeviceptr p) { return linear(CU_MEMORYTYPE_DEVICE, p); }

static bool is_device(struct side side) { return side.memory && side.memory->kind != PIN; }

// queue_copy adds an accepted copy to *shape_count too, if that is not NULL.
static CUresult queue_copy(struct end dst, struct end src, struct extent extent, CUstream stream, int64_t *shape_count) {
	TRY(stream_find(&stream));
	if (extent.width == 0 || extent.rows == 0 || extent.slices == 0) return CUDA_SUCCESS;
	struct op op = {.kind = COPY, .extent = extent};
	TRY(resolve(&op.dst, dst, extent));
	TRY(resolve(&op.src, src, extent));
	// For copies between devices, cuda.h lets the driver refuse any pitch that it did not choose. Refusing some
	// pitches exercises the caller's fallback too.
	if (is_device(op.dst) && is_device(op.src) && (dst.pitch | src.pitch) % 4 != 0) return CUDA_ERROR_INVALID_VALUE;
	op.extent.width -= bytes_left_out(extent.width);
	queue_push(stream, op);
	if (in_app) return CUDA_SUCCESS;

	state.counts.copies++;
	state.counts.unpinned_copies += !op.dst.memory || !op.src.memory;
	if (shape_count) ++*shape_count;
	fail_if_due();
	return CUDA_SUCCESS;
}

static CUresult queue_linear(struct end dst, struct end src, size_t bytes, CUstream stream) {
	return queue_copy(dst, src, (struct extent){bytes, 1, 1}, stream, NULL);
}

CUresult copy_linear(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
	return queue_linear(linear(CU_MEMORYTYPE_UNIFIED, dst), linear(CU_MEMORYTYPE_UNIFIED, src), bytes, stream);
}

static CUresult pitched(struct end *end, CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch,
	size_t width) {
	REQUIRE(pitch >= width, INVALID_VALUE, "a pitch is below the width");
	REQUIRE(pitch <= MAX_PITCH, INVALID_VALUE, "a pitch is above the device's limit");
	*end = (struct end){type, type == CU_MEMORYTYPE_HOST ? (uintptr_t)host : device, pitch, 0};
	return CUDA_SUCCESS;
}

static CUresult queue_2d(const CUDA_MEMCPY2D *c, CUstream stream) {
	REQUIRE(!(c->srcXInBytes || c->srcY || c->dstXInBytes || c->dstY), NOT_SUPPORTED, "offsets are not modelled");
	struct end dst, src;
	TRY(pitched(&dst, c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch, c->WidthInBytes));
	TRY(pitched(&src, c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch, c->WidthInBytes));
	return queue_copy(dst, src, (struct extent){c->WidthInBytes, c->Height, 1}, stream, &state.counts.copies_2d);
}

static CUresult sliced(struct end *end, size_t height, size_t rows) {
	REQUIRE(height >= rows, INVALID_VALUE, "a slice's height is below the copy's");
	REQUIRE(!__builtin_mul_overflow(end->pitch, height, &end->slice_bytes), INVALID_VALUE, "a slice's size overflows");
	return CUDA_SUCCESS;
}

static CUresult queue_3d(const CUDA_MEMCPY3D *c, CUstream stream) {
	REQUIRE(!(c->srcLOD || c->dstLOD || c->reserved0 || c->reserved1), INVALID_VALUE, "a reserved field is not 0");
	REQUIRE(!(c->srcXInBytes || c->srcY || c->srcZ || c->dstXInBytes || c->dstY || c->dstZ), NOT_SUPPORTED,
		"offsets are not modelled");
	struct end dst, src;
	TRY(pitched(&dst, c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch, c->WidthInBytes));
	TRY(pitched(&src, c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch, c->WidthInBytes));
	TRY(sliced(&dst, c->dstHeight, c->Height));
	TRY(sliced(&src, c->srcHeight, c->Height));
	return queue_copy(dst, src, (struct extent){c->WidthInBytes, c->Height, c->Depth}, stream, &state.counts.copies_3d);
}

static CUresult tally(CUresult result) {
	state.counts.refused_copies += result != CUDA_SUCCESS;
	return result;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(copy_linear(dst, src, bytes, stream));
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t bytes, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(queue_linear(on_device(dst), on_host(src), bytes, stream));
}

CUresult cuMemcpyDtoHAsync_v2(void *dst, CUdeviceptr src, size_t bytes, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(queue_linear(on_host(dst), on_device(src), bytes, stream));
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dst, CUdeviceptr src, size_t bytes, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(queue_linear(on_device(dst), on_device(src), bytes, stream));
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(queue_2d(copy, stream));
}

CUresult cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream) {
	ENTER(NEED_CONTEXT);
	return tally(queue_3d(copy, stream));
}
