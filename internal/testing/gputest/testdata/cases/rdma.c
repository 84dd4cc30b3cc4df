// Which work sees an RDMA write.

#include "cases.h"

// seen queues a read, delivers an RDMA write of value, and returns the byte that the read got.
static char seen(char value, int flush) {
	struct standin_request write = {.p = device, .bytes = 1};
	standin_order(STANDIN_PAUSE);
	OK(cuMemcpyDtoHAsync_v2(host, device, 1, stream));
	OK(standin_app(0, STANDIN_APP_RDMA_WRITE, &write, &value));
	if (flush) OK(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
	standin_order(STANDIN_RESUME);
	OK(cuStreamSynchronize(stream));
	return host[0];
}

CASE(rdma_write_after_queued_work) {
	OK(cuMemHostRegister_v2(host, BYTES, CU_MEMHOSTREGISTER_PORTABLE));
	CHECK(seen(1, 0) != 1);
	fetch(device, 1);
	CHECK(host[0] == 1);
	CHECK(seen(2, 1) == 2);
	standin_order_rdma(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 0);
	CHECK(seen(3, 0) == 3);
	FAILS(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER), NOT_SUPPORTED);
}
