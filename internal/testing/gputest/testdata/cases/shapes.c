// Copies in three dimensions, and memsets.

#include "cases.h"

CASE(copy_3d) {
	memcpy(host, "abcdefgh", 8);
	CUDA_MEMCPY3D good = {
		.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = host, .srcPitch = 2, .srcHeight = 2,
		.dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = device, .dstPitch = 3, .dstHeight = 3,
		.WidthInBytes = 2, .Height = 2, .Depth = 2,
	};
	OK(cuMemsetD8Async(device, '.', BYTES, stream));
	OK(cuMemcpy3DAsync_v2(&good, stream));
	fetch(device, 16);
	CHECK(memcmp(host, "ab.cd....ef.gh..", 16) == 0);

	CUDA_MEMCPY3D bad[] = {good, good, good, good, good, good};
	bad[0].dstHeight = 1;
	bad[1].dstPitch = 1;
	bad[2].srcPitch = (1 << 20) + 4;
	bad[3].dstHeight = BYTES;
	bad[4].srcLOD = 1;
	bad[5].Depth = SIZE_MAX;
	for (int i = 0; i < 6; i++) FAILS(cuMemcpy3DAsync_v2(&bad[i], stream), INVALID_VALUE);
	CHECK(counts().copies_3d == 1 && counts().refused_copies == 6);
}

CASE(memsets) {
	OK(cuMemsetD8Async(device, '.', BYTES, stream));
	OK(cuMemsetD16Async(device + 2, 'a' | 'b' << 8, 3, stream));
	OK(cuMemsetD32Async(device + 12, 'c' | 'd' << 8 | 'e' << 16 | 'f' << 24, 3, stream));
	OK(cuMemsetD2D8Async(device + 25, 3, 'g', 1, 2, stream));
	OK(cuMemsetD2D16Async(device + 30, 4, 'h' | 'i' << 8, 1, 2, stream));
	OK(cuMemsetD2D32Async(device + 40, 8, 0x6a6a6a6a, 1, 2, stream));
	fetch(device, 53);
	CHECK(strcmp(host, "..ababab....cdefcdefcdef.g..g.hi..hi....jjjj....jjjj.") == 0);

	FAILS(cuMemsetD16Async(device + 1, 0, 1, stream), INVALID_VALUE);
	FAILS(cuMemsetD32Async(device + 2, 0, 1, stream), INVALID_VALUE);
	FAILS(cuMemsetD32Async(device, 0, BYTES / 4 + 1, stream), INVALID_VALUE);
	FAILS(cuMemsetD2D16Async(device, 3, 0, 1, 2, stream), INVALID_VALUE);
	FAILS(cuMemsetD2D32Async(device, 4, 0, 2, 2, stream), INVALID_VALUE);
	CHECK(counts().memsets == 6);
}
