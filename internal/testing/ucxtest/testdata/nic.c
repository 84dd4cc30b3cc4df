// A stand-in for a CUDA build of UCX on a host with an RDMA port. It wraps a real
// libucp, which moves the bytes over TCP, and adds these rules of UCX's:
//
//   - While memory events are on, it caches registrations by address. One setting turns the
//     general cache off, and up to 1.15 another that of the InfiniBand module.
//   - Its cuda_copy transport page-locks the host memory that is mapped: up to 1.15 always, and
//     later on a thread that has a CUDA context.
//   - Mapping GPU memory succeeds even if the NIC cannot register it. A put is then fatal.
//   - From 1.21, UCX_MAX_HCA_PER_GPU can keep GPU memory from a NIC, and ours is far from the GPU.
//   - It logs an error where it cannot lock memory.
//   - A port with no route sends nothing, and reports no error.
//   - As it loads, its FUSE module starts a thread that lasts as long as the process.
//
// GPU memory is host memory that the caller labels as a GPU's. standin.go explains the variables.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>
#include <uct/api/uct.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

// The NIC's memory domain has a higher index than the real ones, and its bit is beyond a key's first byte.
enum { NIC_DOMAIN = 10, LAST_OLD_MINOR = 15 };

// An object is our state for one of UCX's handles. Most handles inherit it from the handle that they are created
// from.
typedef struct {
	const void *handle;
	bool no_general_cache, no_ib_cache, no_cuda_copy, near_nics_only, on_nic;
	char port[32];
} object;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object objects[4096];
static int object_count;

// The cache keeps the pages that an address first had, by a second mapping of them.
static struct {
	char *address, *pages;
	size_t length;
} cache[64];
static int cache_count;

static object *remember(const void *handle, object known) {
	pthread_mutex_lock(&lock);
	if (object_count == sizeof objects / sizeof *objects) abort();
	object *o = &objects[object_count++];
	*o = known;
	o->handle = handle;
	pthread_mutex_unlock(&lock);
	return o;
}

// find returns the latest object for a handle, because addresses are reused.
static object *find(const void *handle) {
	pthread_mutex_lock(&lock);
	int i = object_count - 1;
	while (i >= 0 && objects[i].handle != handle) i--;
	pthread_mutex_unlock(&lock);
	if (i < 0) abort();
	return &objects[i];
}

static unsigned long number(const char *variable) { return strtoul(getenv(variable) ?: "0", NULL, 0); }

static void record(const char *event) {
	FILE *file = fopen(getenv("SLUICE_STANDIN_EVENTS"), "a");
	fprintf(file, "%s\n", event);
	fclose(file);
}

static void *idle(void *arg) {
	sem_post(arg);
	for (;;) pause();
	return arg;
}

// This waits for the thread to run. Until then the C library keeps all its signals blocked.
__attribute__((constructor)) static void start_fuse(void) {
	static sem_t running;
	pthread_t thread;
	if (sem_init(&running, 0, 0) || pthread_create(&thread, NULL, idle, &running) || pthread_setname_np(thread, "fuse")) abort();
	while (sem_wait(&running)) {}
}

// UCX 1.13 reports version 1.15, whose settings are the same.
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch) {
	REAL(ucp_get_version)(major, minor, patch);
	if (*minor < LAST_OLD_MINOR) *minor = LAST_OLD_MINOR;
}

static const bool old = UCP_API_MINOR <= LAST_OLD_MINOR;

ucs_status_t ucp_config_read(const char *prefix, const char *file, ucp_config_t **config) {
	ucs_status_t status = REAL(ucp_config_read)(prefix, file, config);
	bool near_nics_only = strcmp(getenv("UCX_MAX_HCA_PER_GPU") ?: "inf", "inf");
	if (status == UCS_OK) remember(*config, (object){.no_ib_cache = !old, .near_nics_only = near_nics_only});
	return status;
}

// ib_takes asks the real InfiniBand module whether it has a setting.
static bool ib_takes(const char *name, const char *value) {
	uct_component_h *components;
	unsigned count;
	bool taken = false;
	if (uct_query_components(&components, &count) != UCS_OK) abort();
	for (unsigned i = 0; i < count; i++) {
		uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
		uct_md_config_t *config;
		if (uct_component_query(components[i], &attr) != UCS_OK || strcmp(attr.name, "ib")) continue;
		if (uct_md_config_read(components[i], NULL, NULL, &config) != UCS_OK) abort();
		taken = uct_config_modify(config, name, value) == UCS_OK;
		uct_config_release(config);
	}
	uct_release_component_list(components);
	return taken;
}

ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value) {
	object *o = find(config);
	if (strstr(name, "REG_METHODS") && ib_takes(name, value)) {
		o->no_ib_cache = !strstr(value, "rcache");
		return UCS_OK;
	}
	if (!strcmp(name, "RCACHE_ENABLE")) o->no_general_cache = value[0] == 'n';
	if (!strcmp(name, "ACC_DEVICES")) o->no_cuda_copy = !value[0];
	if (!strcmp(name, "MAX_HCA_PER_GPU")) o->near_nics_only = strcmp(value, "inf");
	return REAL(ucp_config_modify)(config, name, value);
}

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params, const ucp_config_t *config, ucp_context_h *context) {
	ucs_status_t status = REAL(ucp_init_version)(major, minor, params, config, context);
	if (status != UCS_OK) return status;
	if (ucm_global_opts.enable_events) record("may patch munmap");
	object *o = remember(*context, *find(config));
	snprintf(o->port, sizeof o->port, "%s", getenv("SLUICE_STANDIN_PORT") ?: "mlx5_0:1");
	return UCS_OK;
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr) {
	ucs_status_t status = REAL(ucp_context_query)(context, attr);
	if (!find(context)->no_cuda_copy) attr->memory_types |= 1 << UCS_MEMORY_TYPE_CUDA;
	return status;
}

void ucp_context_print_info(ucp_context_h context, FILE *stream) {
	REAL(ucp_context_print_info)(context, stream);
	fprintf(stream, "#      resource 9  :  md %-2d dev 9  flags -- rc_mlx5/%s\n", NIC_DOMAIN, find(context)->port);
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params, ucp_worker_h *worker) {
	ucs_status_t status = REAL(ucp_worker_create)(context, params, worker);
	if (status == UCS_OK) remember(*worker, *find(context));
	return status;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep) {
	record("made an endpoint");
	ucs_status_t status = REAL(ucp_ep_create)(worker, params, ep);
	if (status == UCS_OK) remember(*ep, *find(worker));
	return status;
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream) {
	REAL(ucp_ep_print_info)(ep, stream);
	fprintf(stream, "#                 lane[9]:  9:rc_mlx5/%s.0 md[%d] -> md[%d]/ib/sysdev[255] rma_bw#0\n",
		find(ep)->port, NIC_DOMAIN, NIC_DOMAIN);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length, const void *buffer, size_t count,
	const ucp_request_param_t *param) {
	if (strstr(find(ep)->port, "unrouted")) return NULL;
	return REAL(ucp_am_send_nbx)(ep, id, header, header_length, buffer, count, param);
}

// cached returns the pages that the cache has for an address, or else the address.
static const char *cached(const char *address) {
	for (int i = 0; i < cache_count; i++) {
		if (address >= cache[i].address && address < cache[i].address + cache[i].length) return cache[i].pages + (address - cache[i].address);
	}
	return address;
}

static void map_host(const object *context, char *address, size_t length) {
	if (!context->no_cuda_copy && (old || gettid() == number("SLUICE_STANDIN_CUDA_THREAD"))) record("page-locked host memory");
	if (!ucm_global_opts.enable_events || (context->no_general_cache && context->no_ib_cache) || cached(address) != address) return;
	// This works for shared mappings only.
	char *pages = mremap(address, 0, length, MREMAP_MAYMOVE);
	if (pages != MAP_FAILED) cache[cache_count++] = (__typeof__(*cache)){address, pages, length};
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params, ucp_mem_h *memh) {
	if (number("SLUICE_STANDIN_NO_LOCKED_MEMORY")) {
		ucs_log(UCS_LOG_LEVEL_ERROR, "ibv_reg_mr(length=%zu) failed: Cannot allocate memory", params->length);
		return UCS_ERR_IO_ERROR;
	}
	ucp_mem_map_params_t host = *params;
	host.memory_type = UCS_MEMORY_TYPE_HOST;
	if (params->memory_type == UCS_MEMORY_TYPE_HOST) map_host(find(context), params->address, params->length);
	ucs_status_t status = REAL(ucp_mem_map)(context, &host, memh);
	bool left_out = (uintptr_t)params->address == number("SLUICE_STANDIN_NOT_ON_NIC") ||
		(params->memory_type == UCS_MEMORY_TYPE_CUDA && find(context)->near_nics_only);
	if (status == UCS_OK) remember(*memh, (object){.on_nic = !left_out});
	return status;
}

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **key, size_t *size) {
	ucs_status_t status = REAL(ucp_rkey_pack)(context, memh, key, size);
	if (status == UCS_OK && find(memh)->on_nic) **(uint64_t **)key |= 1 << NIC_DOMAIN;
	return status;
}

ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *key, ucp_rkey_h *rkey) {
	// The key's length is not given, so it is changed in place and back.
	uint64_t *domains = (uint64_t *)key, nic = *domains & 1 << NIC_DOMAIN;
	*domains ^= nic;
	ucs_status_t status = REAL(ucp_ep_rkey_unpack)(ep, key, rkey);
	*domains ^= nic;
	if (status == UCS_OK) remember(*rkey, (object){.on_nic = nic});
	return status;
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t address, ucp_rkey_h rkey, const ucp_request_param_t *param) {
	if (!find(rkey)->on_nic || !find(param->memh)->on_nic) {
		fprintf(stderr, "stand-in: a put of memory that the NIC does not have was emulated\n");
		abort();
	}
	ucp_request_param_t host = *param;
	host.memory_type = UCS_MEMORY_TYPE_HOST;
	host.op_attr_mask &= ~UCP_OP_ATTR_FIELD_MEMH;
	return REAL(ucp_put_nbx)(ep, cached(buffer), count, (uintptr_t)cached((char *)address), rkey, &host);
}
