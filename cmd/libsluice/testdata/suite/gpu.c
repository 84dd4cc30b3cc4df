/* GPU memory, streams and GPU tasks, on the stand-in for the CUDA driver. */
#include "check.h"

#include <control.h>
#include <dlfcn.h>

static int gpu;

/* Makes one of the application's own CUDA calls, and returns the pointer, stream or kernel that it made. */
static uint64_t cuda(enum standin_action action, struct standin_request request, void *data)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	CHECK(driver != NULL);
	__typeof__(standin_app) *app = dlsym(driver, "standin_app");
	EQUAL(app(gpu, action, &request, data), 0);
	return request.value;
}

#define CUDA(action, data, ...) cuda(STANDIN_APP_##action, (struct standin_request){__VA_ARGS__}, data)

static void join_with_gpus(void)
{
	join();
	int gpus[2] = {-5, -5};
	size_t count;
	OK(sluice_gpus(rt, gpus, 1, &count));
	CHECK(count == 2 && gpus[0] == 2 * rank && gpus[1] == -5);
	gpu = gpus[0];
}

static sluice_region on_gpu(int64_t length)
{
	sluice_region region;
	OK(sluice_alloc(rt, gpu, SLUICE_INT64, 1, &length, &region));
	return region;
}

static sluice_region downloaded(sluice_region region, int64_t length)
{
	sluice_region host = zeros(1, &length);
	CUDA(READ, address(host), .p = (uintptr_t)address(region), .bytes = 8 * length);
	return host;
}

CASE(gpu_memory)
{
	join_with_gpus();
	sluice_region pinned, first = on_gpu(3), second = on_gpu(3), theirs = region_of(next, second);
	sluice_region_info info;
	OK(sluice_describe(&theirs, &info));
	CHECK(info.rank == next && info.gpu == 2 * next);
	HOLDS(downloaded(first, 3), 0, 0, 0);

	sluice_path path;
	OK(sluice_alloc_pinned(rt, gpu, SLUICE_INT64, 1, INT64S(3), &pinned));
	memcpy(address(pinned), INT64S(rank, 10, 20), 24);
	COMPLETES(sluice_copy(rt, &first, &pinned, OPTIONS(.path = &path), &done));
	CHECK(strcmp(sluice_path_name(path), "host-gpu") == 0);
	COMPLETES(sluice_copy(rt, &theirs, &first, OPTIONS(.path = &path), &done));
	CHECK(strcmp(sluice_path_name(path), over_tcp() ? "staged-tcp" : "gpu-ipc") == 0);
	barrier();
	HOLDS(downloaded(second, 3), previous, 10, 20);

	COMPLETES(sluice_group_all_reduce(world, &first, &first, SLUICE_SUM, NULL, &done));
	HOLDS(downloaded(first, 3), 3, 30, 60);
	COMPLETES(sluice_fill(rt, &first, INT64S(-2), 8, NULL, &done));
	COMPLETES(sluice_reduce(rt, &first, &pinned, SLUICE_PRODUCT, NULL, &done));
	HOLDS(downloaded(first, 3), -2 * rank, -20, -40);
	OK(sluice_free(rt, &first));
	OK(sluice_free(rt, &pinned));

	FAILS(INVALID, "", sluice_alloc(rt, 2 * next, SLUICE_INT64, 1, INT64S(1), &first));
	FAILS(INVALID, "", sluice_alloc(rt, -2, SLUICE_INT64, 1, INT64S(1), &first));
	FAILS(INVALID, "", sluice_alloc(rt, gpu + (1 << 16), SLUICE_INT64, 1, INT64S(1), &first));
	FAILS(INVALID, "", sluice_alloc_pinned(rt, SLUICE_HOST, SLUICE_INT64, 1, INT64S(1), &first));
	FAILS(OUT_OF_MEMORY, "", sluice_alloc(rt, gpu, SLUICE_INT64, 1, INT64S(1LL << 40), &first));
	leave();
}

/* No stride is a multiple of 4 or of another stride, so the driver's 2-D and 3-D copies refuse most of them. */
CASE(gpu_attached_odd_strides)
{
	join_with_gpus();
	enum { BYTES = 1024, OFFSET = 3, PAD = 0xee };
	const int64_t shape[] = {3, 4, 5}, layouts[][3] = {{211, 47, 7}, {3, 13, 61}, {101, 17, 2}};
	uint8_t want[BYTES], got[BYTES];
	uint16_t elements[3][4][5], returned[3][4][5];
	uint64_t memory = CUDA(ALLOC, NULL, .bytes = BYTES);
	sluice_region host, back, dense, own;
	OK(sluice_attach(rt, SLUICE_HOST, elements, SLUICE_UINT16, 3, shape, NULL, &host));
	OK(sluice_attach(rt, SLUICE_HOST, returned, SLUICE_UINT16, 3, shape, NULL, &back));
	OK(sluice_alloc(rt, gpu, SLUICE_UINT16, 3, shape, &dense));

	for (size_t layout = 0; layout < COUNT(layouts); layout++) {
		const int64_t *strides = layouts[layout];
		OK(sluice_attach(rt, gpu, (void *)(memory + OFFSET), SLUICE_UINT16, 3, shape, strides, &own));
		CHECK(address(own) == (void *)(memory + OFFSET));
		for (int from_gpu = 0; from_gpu < 2; from_gpu++) {
			memset(want, PAD, BYTES);
			CUDA(WRITE, want, .p = memory, .bytes = BYTES);
			for (int i = 0; i < 60; i++) {
				int z = i / 20, y = i / 5 % 4, x = i % 5;
				elements[z][y][x] = 1000 * rank + 100 * from_gpu + i;
				memcpy(want + OFFSET + z * strides[0] + y * strides[1] + x * strides[2], &(uint16_t){1000 * previous + 100 * from_gpu + i}, 2);
			}
			sluice_region theirs = region_of(next, own);
			COMPLETES(sluice_copy(rt, &dense, &host, NULL, &done));
			COMPLETES(sluice_copy(rt, &theirs, from_gpu ? &dense : &host, NULL, &done));
			COMPLETES(sluice_copy(rt, &back, &theirs, NULL, &done));
			CHECK(memcmp(returned, elements, sizeof elements) == 0);
			barrier();
			CUDA(READ, got, .p = memory, .bytes = BYTES);
			CHECK(memcmp(got, want, BYTES) == 0);

			COMPLETES(sluice_copy(rt, &dense, &own, NULL, &done));
			COMPLETES(sluice_copy(rt, &back, &dense, NULL, &done));
			for (int i = 0; i < 60; i++) EQUAL(returned[i / 20][i / 5 % 4][i % 5], 1000 * previous + 100 * from_gpu + i);
		}
		OK(sluice_detach(rt, &own, SLUICE_FOREVER));
	}

	FAILS(INVALID, "", sluice_attach(rt, gpu, (void *)memory, SLUICE_UINT8, 1, INT64S(2), INT64S(1 << 30), &own));
	FAILS(INVALID, "", sluice_attach(rt, gpu, got, SLUICE_UINT8, 1, INT64S(BYTES), NULL, &own));
	CUDA(FREE, NULL, .p = memory);
	leave();
}

CASE(gpu_streams)
{
	join_with_gpus();
	uint64_t stream = CUDA(NEW_STREAM, NULL, 0);
	sluice_region a = on_gpu(1), b = on_gpu(1), host = zeros(1, INT64S(1));

	/* The copy must wait for a kernel, and for the memset behind it. */
	sluice_event computed, copied, gate;
	uint64_t kernel = CUDA(KERNEL, NULL, .stream = stream);
	CUDA(MEMSET, NULL, .stream = stream, .p = (uintptr_t)address(a), .bytes = 1, .value = 42);
	OK(sluice_record_stream(rt, gpu, (void *)stream, &computed));
	OK(sluice_copy(rt, &host, &a, AFTER(computed), &copied));
	FAILS(TIMEOUT, "", sluice_wait(rt, &copied, 1, 0.05));
	CUDA(FINISH, NULL, .value = kernel);
	OK(sluice_wait(rt, &copied, 1, SLUICE_FOREVER));
	HOLDS(host, 42);

	/* The stream's copy must wait for Sluice's. The test sets CUDA_MODULE_LOADING, so holding it does not block. */
	*(int64_t *)address(host) = 43;
	OK(sluice_user_event(rt, NULL, &gate));
	OK(sluice_copy(rt, &a, &host, AFTER(gate), &copied));
	OK(sluice_hold_stream(rt, gpu, (void *)stream, &copied, 1));
	CUDA(COPY, NULL, .stream = stream, .p = (uintptr_t)address(b), .src = (uintptr_t)address(a), .bytes = 8);
	OK(sluice_record_stream(rt, gpu, (void *)stream, &computed));
	FAILS(TIMEOUT, "", sluice_wait(rt, &computed, 1, 0.05));
	OK(sluice_trigger(rt, &gate, NULL, NULL));
	OK(sluice_wait(rt, &computed, 1, SLUICE_FOREVER));
	HOLDS(downloaded(b, 1), 43);

	COMPLETES(sluice_record_stream(rt, gpu, NULL, &done));
	ENDS_IN(INVALID, "", sluice_record_stream(rt, SLUICE_HOST, NULL, &done));
	leave();
}

static sem_t launched;
static uint64_t task_kernel;

static sluice_code run_on_gpu(sluice_runtime own, const void *argument, size_t size, void *user)
{
	void *stream, *first;
	FAILS(INVALID, "", sluice_task_stream(NULL));
	OK(sluice_task_stream(&stream));
	OK(sluice_address(own, argument, &first));
	task_kernel = CUDA(KERNEL, NULL, .stream = (uintptr_t)stream);
	CUDA(MEMSET, NULL, .stream = (uintptr_t)stream, .p = (uintptr_t)first, .bytes = 1, .value = 7);
	sem_post(&launched);
	return SLUICE_OK;
}

/* A GPU task completes only when the work on its stream has. */
CASE(gpu_tasks)
{
	const sluice_task task = {"on a GPU", "Region", NULL};
	sem_init(&launched, 0, 0);
	OK(sluice_register(&task, run_on_gpu, NULL));
	join_with_gpus();
	sluice_region own = on_gpu(1), theirs = region_of(next, own);
	sluice_event ran;
	OK(sluice_spawn(rt, &task, next, &theirs, sizeof theirs, OPTIONS(.gpu = &(int){2 * next}), NULL, &ran));
	while (sem_wait(&launched) != 0) {}
	FAILS(TIMEOUT, "", sluice_wait(rt, &ran, 1, 0.05));
	barrier();
	CUDA(FINISH, NULL, .value = task_kernel);
	OK(sluice_wait(rt, &ran, 1, SLUICE_FOREVER));
	barrier();
	HOLDS(downloaded(own, 1), 7);
	ENDS_IN(INVALID, "", sluice_spawn(rt, &task, next, &theirs, sizeof theirs, OPTIONS(.gpu = &gpu), NULL, &done));
	leave();
}
