// Go cannot call a C function pointer, so each UCX function has a wrapper here. Handles, and addresses that UCX keeps,
// are passed as integers.

#ifndef SLUICE_UCX_SHIM_H
#define SLUICE_UCX_SHIM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "abi.h"

#define UCX_SYMBOLS(X) \
	X(ucs_status_string, const char *, ucs_status_t) \
	X(ucs_global_opts_set_value, ucs_status_t, const char *, const char *) \
	X(ucs_log_init, void, void) \
	X(ucs_log_cleanup, void, void) \
	X(ucs_log_push_handler, void, ucs_log_func_t) \
	X(ucp_get_version, void, unsigned *, unsigned *, unsigned *) \
	X(ucp_config_read, ucs_status_t, const char *, const char *, ucp_config_t **) \
	X(ucp_config_modify, ucs_status_t, ucp_config_t *, const char *, const char *) \
	X(ucp_config_release, void, ucp_config_t *) \
	X(ucp_init_version, ucs_status_t, unsigned, unsigned, const ucp_params_t *, const ucp_config_t *, ucp_context_h *) \
	X(ucp_cleanup, void, ucp_context_h) \
	X(ucp_context_query, ucs_status_t, ucp_context_h, ucp_context_attr_t *) \
	X(ucp_context_print_info, void, ucp_context_h, FILE *) \
	X(ucp_mem_map, ucs_status_t, ucp_context_h, const ucp_mem_map_params_t *, ucp_mem_h *) \
	X(ucp_mem_unmap, ucs_status_t, ucp_context_h, ucp_mem_h) \
	X(ucp_rkey_pack, ucs_status_t, ucp_context_h, ucp_mem_h, void **, size_t *) \
	X(ucp_rkey_buffer_release, void, void *) \
	X(ucp_rkey_destroy, void, ucp_rkey_h) \
	X(ucp_worker_create, ucs_status_t, ucp_context_h, const ucp_worker_params_t *, ucp_worker_h *) \
	X(ucp_worker_destroy, void, ucp_worker_h) \
	X(ucp_worker_get_address, ucs_status_t, ucp_worker_h, ucp_address_t **, size_t *) \
	X(ucp_worker_release_address, void, ucp_worker_h, ucp_address_t *) \
	X(ucp_worker_set_am_recv_handler, ucs_status_t, ucp_worker_h, const ucp_am_handler_param_t *) \
	X(ucp_worker_progress, unsigned, ucp_worker_h) \
	X(ucp_worker_arm, ucs_status_t, ucp_worker_h) \
	X(ucp_ep_create, ucs_status_t, ucp_worker_h, const ucp_ep_params_t *, ucp_ep_h *) \
	X(ucp_ep_print_info, void, ucp_ep_h, FILE *) \
	X(ucp_ep_rkey_unpack, ucs_status_t, ucp_ep_h, const void *, ucp_rkey_h *) \
	X(ucp_ep_flush_nbx, ucs_status_ptr_t, ucp_ep_h, const ucp_request_param_t *) \
	X(ucp_ep_close_nbx, ucs_status_ptr_t, ucp_ep_h, const ucp_request_param_t *) \
	X(ucp_am_send_nbx, ucs_status_ptr_t, ucp_ep_h, unsigned, const void *, size_t, const void *, size_t, const ucp_request_param_t *) \
	X(ucp_put_nbx, ucs_status_ptr_t, ucp_ep_h, const void *, size_t, uint64_t, ucp_rkey_h, const ucp_request_param_t *) \
	X(ucp_request_free, void, void *)

// A process has one UCX, so there is one table. It is weak because every Go file that includes this header defines it.
__attribute__((weak)) struct {
#define X(name, result, ...) result (*name)(__VA_ARGS__);
	UCX_SYMBOLS(X)
#undef X
} sluice_ucx;

// Go implements these. Their first argument is the owner that was passed to the wrappers.
extern void sluiceUCXMessage(uintptr_t, void *, size_t, void *, size_t);
extern void sluiceUCXCompleted(uintptr_t, uintptr_t, int);
extern void sluiceUCXFailed(uintptr_t, uintptr_t, int);

// A shim_message explains a failure. It is empty if there is no explanation.
typedef struct {
	char text[512];
} shim_message;

// While this is set, UCX's first error message on the thread is kept there, and none is printed. It is for failures
// that we handle and report ourselves.
__attribute__((weak)) __thread shim_message *sluice_ucx_captured;

static inline ucs_log_func_rc_t shim_on_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
	const ucs_log_component_config_t *component, const char *format, va_list args) {
	(void)file, (void)line, (void)function, (void)component;
	shim_message *message = sluice_ucx_captured;
	if (!message || level != UCS_LOG_LEVEL_ERROR) return UCS_LOG_FUNC_RC_CONTINUE;
	if (!message->text[0]) vsnprintf(message->text, sizeof message->text, format, args);
	return UCS_LOG_FUNC_RC_STOP;
}

// shim_on_new_thread runs f on a thread that ends with it. It returns an error number if it cannot start one.
static inline int shim_on_new_thread(void *(*f)(void *), void *arg) {
	pthread_t thread;
	int error = pthread_create(&thread, NULL, f, arg);
	return error ? error : pthread_join(thread, NULL);
}

static inline const char *shim_status(int status) { return sluice_ucx.ucs_status_string(status); }

static inline void shim_version(unsigned version[3]) { sluice_ucx.ucp_get_version(&version[0], &version[1], &version[2]); }

static inline int shim_read_config(uintptr_t *config) { return sluice_ucx.ucp_config_read(NULL, NULL, (ucp_config_t **)config); }

static inline int shim_modify_config(uintptr_t config, const char *name, const char *value) {
	return sluice_ucx.ucp_config_modify((ucp_config_t *)config, name, value);
}

static inline void shim_release_config(uintptr_t config) { sluice_ucx.ucp_config_release((ucp_config_t *)config); }

// The context is shared so that memory can be registered while the worker is in use.
static inline int shim_init(uintptr_t *context, uintptr_t config, unsigned major, unsigned minor, size_t peers) {
	ucp_params_t params = {
		.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
		.features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP, .mt_workers_shared = 1, .estimated_num_eps = peers,
	};
	return sluice_ucx.ucp_init_version(major, minor, &params, (ucp_config_t *)config, (ucp_context_h *)context);
}

static inline void shim_cleanup(uintptr_t context) { sluice_ucx.ucp_cleanup((ucp_context_h)context); }

static inline bool shim_has_cuda(uintptr_t context) {
	ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
	return sluice_ucx.ucp_context_query((ucp_context_h)context, &attr) == UCS_OK && attr.memory_types >> UCS_MEMORY_TYPE_CUDA & 1;
}

// shim_print returns what UCX says of an endpoint, or else of a context. Free it.
static inline char *shim_print(uintptr_t context, uintptr_t ep) {
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);
	if (!stream) return NULL;
	if (ep) sluice_ucx.ucp_ep_print_info((ucp_ep_h)ep, stream);
	else sluice_ucx.ucp_context_print_info((ucp_context_h)context, stream);
	fclose(stream);
	return text;
}

static inline ucs_memory_type_t shim_memory_type(bool on_gpu) { return on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST; }

// A shim_mapping has the arguments of ucp_mem_map, and then its results.
typedef struct {
	uintptr_t context, address;
	size_t length;
	bool on_gpu;
	int status;
	uintptr_t memh;
	shim_message message;
} shim_mapping;

static inline void *shim_map_here(void *arg) {
	shim_mapping *m = arg;
	ucp_mem_map_params_t params = {
		.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
		.address = (void *)m->address, .length = m->length, .memory_type = shim_memory_type(m->on_gpu),
	};
	sluice_ucx_captured = &m->message;
	m->status = sluice_ucx.ucp_mem_map((ucp_context_h)m->context, &params, (ucp_mem_h *)&m->memh);
	sluice_ucx_captured = NULL;
	return NULL;
}

// On a thread with a CUDA context, UCX also has the driver page-lock host memory, and the driver then refuses any copy
// that lies partly in that range. The application may have left a context on any of Go's threads, so host memory is
// mapped on a new one.
static inline int shim_map(shim_mapping *m) {
	if (!m->on_gpu) return shim_on_new_thread(shim_map_here, m);
	shim_map_here(m);
	return 0;
}

static inline void shim_unmap(uintptr_t context, uintptr_t memh) { sluice_ucx.ucp_mem_unmap((ucp_context_h)context, (ucp_mem_h)memh); }

// A shim_blob is bytes that UCX has allocated, or the status of its failure.
typedef struct {
	int status;
	void *data;
	size_t size;
} shim_blob;

static inline shim_blob shim_pack_key(uintptr_t context, uintptr_t memh) {
	shim_blob key = {0};
	key.status = sluice_ucx.ucp_rkey_pack((ucp_context_h)context, (ucp_mem_h)memh, &key.data, &key.size);
	return key;
}

static inline void shim_release_key(void *key) { sluice_ucx.ucp_rkey_buffer_release(key); }

static inline int shim_unpack_key(uintptr_t ep, const void *key, uintptr_t *rkey) {
	return sluice_ucx.ucp_ep_rkey_unpack((ucp_ep_h)ep, key, (ucp_rkey_h *)rkey);
}

static inline void shim_destroy_key(uintptr_t rkey) { sluice_ucx.ucp_rkey_destroy((ucp_rkey_h)rkey); }

static inline ucs_status_t shim_on_message(void *owner, const void *header, size_t header_size, void *data, size_t size,
	const ucp_am_recv_param_t *param) {
	(void)param;
	sluiceUCXMessage((uintptr_t)owner, (void *)header, header_size, data, size);
	return UCS_OK;
}

static inline void shim_on_completed(void *request, ucs_status_t status, void *owner) {
	sluiceUCXCompleted((uintptr_t)owner, (uintptr_t)request, status);
	sluice_ucx.ucp_request_free(request);
}

static inline void shim_on_failed(void *owner, ucp_ep_h ep, ucs_status_t status) { sluiceUCXFailed((uintptr_t)owner, (uintptr_t)ep, status); }

// The worker adds its descriptors to the epoll set.
static inline int shim_create_worker(uintptr_t context, uintptr_t *worker, int epoll, shim_message *failure) {
	ucp_worker_params_t params = {
		.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_EVENT_FD,
		.thread_mode = UCS_THREAD_MODE_SERIALIZED, .event_fd = epoll,
	};
	sluice_ucx_captured = failure;
	int status = sluice_ucx.ucp_worker_create((ucp_context_h)context, &params, (ucp_worker_h *)worker);
	sluice_ucx_captured = NULL;
	return status;
}

static inline int shim_listen(uintptr_t worker, uintptr_t owner) {
	ucp_am_handler_param_t param = {
		.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_CB |
			UCP_AM_HANDLER_PARAM_FIELD_ARG,
		.id = 0, .flags = UCP_AM_FLAG_WHOLE_MSG, .cb = shim_on_message, .arg = (void *)owner,
	};
	return sluice_ucx.ucp_worker_set_am_recv_handler((ucp_worker_h)worker, &param);
}

static inline void shim_destroy_worker(uintptr_t worker) { sluice_ucx.ucp_worker_destroy((ucp_worker_h)worker); }

static inline shim_blob shim_address(uintptr_t worker) {
	ucp_address_t *address = NULL;
	size_t size = 0;
	int status = sluice_ucx.ucp_worker_get_address((ucp_worker_h)worker, &address, &size);
	return (shim_blob){status, address, size};
}

static inline void shim_release_address(uintptr_t worker, void *address) { sluice_ucx.ucp_worker_release_address((ucp_worker_h)worker, address); }

static inline unsigned shim_progress(uintptr_t worker) { return sluice_ucx.ucp_worker_progress((ucp_worker_h)worker); }

static inline int shim_arm(uintptr_t worker) { return sluice_ucx.ucp_worker_arm((ucp_worker_h)worker); }

static inline int shim_connect(uintptr_t worker, uintptr_t *ep, const void *address, uintptr_t owner) {
	ucp_ep_params_t params = {
		.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
		.address = address, .err_mode = UCP_ERR_HANDLING_MODE_PEER, .err_handler = {.cb = shim_on_failed, .arg = (void *)owner},
	};
	return sluice_ucx.ucp_ep_create((ucp_worker_h)worker, &params, (ucp_ep_h *)ep);
}

// The calls below return 0 if they have completed, a negative status if they have failed, and else a request for
// sluiceUCXCompleted.

static inline ucp_request_param_t shim_request(uintptr_t owner, uint32_t flags, uintptr_t memh, bool on_gpu) {
	return (ucp_request_param_t){
		.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS |
			UCP_OP_ATTR_FIELD_MEMORY_TYPE | (memh ? UCP_OP_ATTR_FIELD_MEMH : 0),
		.cb = {.send = shim_on_completed}, .user_data = (void *)owner, .flags = flags,
		.memory_type = shim_memory_type(on_gpu), .memh = (ucp_mem_h)memh,
	};
}

// The payload follows the header. It goes eagerly, since the receiver has room.
static inline intptr_t shim_send(uintptr_t ep, uintptr_t header, size_t header_size, size_t size, uintptr_t memh, uintptr_t owner) {
	ucp_request_param_t param = shim_request(owner, UCP_AM_SEND_FLAG_EAGER, memh, false);
	return (intptr_t)sluice_ucx.ucp_am_send_nbx((ucp_ep_h)ep, 0, (void *)header, header_size, (void *)(header + header_size), size, &param);
}

static inline intptr_t shim_put(uintptr_t ep, uint64_t dst, uintptr_t rkey, uintptr_t src, size_t size, uintptr_t memh, bool on_gpu,
	uintptr_t owner) {
	ucp_request_param_t param = shim_request(owner, 0, memh, on_gpu);
	return (intptr_t)sluice_ucx.ucp_put_nbx((ucp_ep_h)ep, (void *)src, size, dst, (ucp_rkey_h)rkey, &param);
}

static inline intptr_t shim_flush(uintptr_t ep, uintptr_t owner) {
	ucp_request_param_t param = shim_request(owner, 0, 0, false);
	return (intptr_t)sluice_ucx.ucp_ep_flush_nbx((ucp_ep_h)ep, &param);
}

static inline intptr_t shim_force_close(uintptr_t ep, uintptr_t owner) {
	ucp_request_param_t param = shim_request(owner, UCP_EP_CLOSE_FLAG_FORCE, 0, false);
	return (intptr_t)sluice_ucx.ucp_ep_close_nbx((ucp_ep_h)ep, &param);
}

#endif
