// The part of UCX's binary interface that we use, declared here so that building needs no UCX. Names and types are
// those of its headers.
//
// UCX reads only the fields that a struct's mask names, but its structs grow, so each ends in spare room. Fields that
// we never use begin with "_".

#ifndef SLUICE_UCX_ABI_H
#define SLUICE_UCX_ABI_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef int8_t ucs_status_t;
typedef void *ucs_status_ptr_t;
typedef unsigned ucs_log_func_rc_t;
typedef unsigned ucs_log_level_t;
typedef unsigned ucs_memory_type_t;
typedef unsigned ucs_thread_mode_t;
typedef unsigned ucp_err_handling_mode_t;

typedef struct ucs_log_component_config ucs_log_component_config_t;
typedef struct ucp_address ucp_address_t;
typedef struct ucp_am_recv_param ucp_am_recv_param_t;
typedef struct ucp_config ucp_config_t;
typedef struct ucp_context *ucp_context_h;
typedef struct ucp_ep *ucp_ep_h;
typedef struct ucp_mem *ucp_mem_h;
typedef struct ucp_rkey *ucp_rkey_h;
typedef struct ucp_worker *ucp_worker_h;

typedef ucs_log_func_rc_t (*ucs_log_func_t)(const char *, unsigned, const char *, ucs_log_level_t, const ucs_log_component_config_t *,
	const char *, va_list);

enum {
	UCS_OK = 0,
	UCS_ERR_BUSY = -15,
	UCS_LOG_FUNC_RC_STOP = 0,
	UCS_LOG_FUNC_RC_CONTINUE = 1,
	UCS_LOG_LEVEL_ERROR = 1,
	UCS_MEMORY_TYPE_HOST = 0,
	UCS_MEMORY_TYPE_CUDA = 1,
	UCS_THREAD_MODE_SERIALIZED = 1,
	UCP_AM_FLAG_WHOLE_MSG = 1 << 0,
	UCP_AM_HANDLER_PARAM_FIELD_ID = 1 << 0,
	UCP_AM_HANDLER_PARAM_FIELD_FLAGS = 1 << 1,
	UCP_AM_HANDLER_PARAM_FIELD_CB = 1 << 2,
	UCP_AM_HANDLER_PARAM_FIELD_ARG = 1 << 3,
	UCP_AM_SEND_FLAG_EAGER = 1 << 1,
	UCP_ATTR_FIELD_MEMORY_TYPES = 1 << 2,
	UCP_EP_CLOSE_FLAG_FORCE = 1 << 0,
	UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = 1 << 0,
	UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = 1 << 1,
	UCP_EP_PARAM_FIELD_ERR_HANDLER = 1 << 2,
	UCP_ERR_HANDLING_MODE_PEER = 1,
	UCP_FEATURE_RMA = 1 << 1,
	UCP_FEATURE_WAKEUP = 1 << 4,
	UCP_FEATURE_AM = 1 << 6,
	UCP_MEM_MAP_PARAM_FIELD_ADDRESS = 1 << 0,
	UCP_MEM_MAP_PARAM_FIELD_LENGTH = 1 << 1,
	UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE = 1 << 4,
	UCP_OP_ATTR_FIELD_CALLBACK = 1 << 1,
	UCP_OP_ATTR_FIELD_USER_DATA = 1 << 2,
	UCP_OP_ATTR_FIELD_FLAGS = 1 << 4,
	UCP_OP_ATTR_FIELD_MEMORY_TYPE = 1 << 6,
	UCP_OP_ATTR_FIELD_MEMH = 1 << 8,
	UCP_PARAM_FIELD_FEATURES = 1 << 0,
	UCP_PARAM_FIELD_MT_WORKERS_SHARED = 1 << 5,
	UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = 1 << 6,
	UCP_WORKER_PARAM_FIELD_THREAD_MODE = 1 << 0,
	UCP_WORKER_PARAM_FIELD_EVENT_FD = 1 << 4,
};

typedef struct {
	ucs_log_level_t _log_level;
	int enable_events;
	uint64_t _spare[16];
} ucm_global_config_t;

typedef struct {
	uint64_t field_mask;
	uint64_t features;
	uint64_t _requests_and_tags[4];
	int mt_workers_shared;
	size_t estimated_num_eps;
	uint64_t _spare[16];
} ucp_params_t;

typedef struct {
	uint64_t field_mask;
	uint64_t _request_size_and_thread_mode[2];
	uint64_t memory_types;
	uint64_t _spare[16];
} ucp_context_attr_t;

typedef struct {
	uint64_t field_mask;
	ucs_thread_mode_t thread_mode;
	uint64_t _cpu_mask_events_and_user_data[18];
	int event_fd;
	uint64_t _spare[16];
} ucp_worker_params_t;

typedef struct {
	uint64_t field_mask;
	unsigned id;
	uint32_t flags;
	ucs_status_t (*cb)(void *, const void *, size_t, void *, size_t, const ucp_am_recv_param_t *);
	void *arg;
	uint64_t _spare[16];
} ucp_am_handler_param_t;

typedef struct {
	void (*cb)(void *, ucp_ep_h, ucs_status_t);
	void *arg;
} ucp_err_handler_t;

typedef struct {
	uint64_t field_mask;
	const ucp_address_t *address;
	ucp_err_handling_mode_t err_mode;
	ucp_err_handler_t err_handler;
	uint64_t _spare[16];
} ucp_ep_params_t;

typedef struct {
	uint64_t field_mask;
	void *address;
	size_t length;
	unsigned _flags_and_prot[2];
	ucs_memory_type_t memory_type;
	uint64_t _spare[16];
} ucp_mem_map_params_t;

typedef struct {
	uint32_t op_attr_mask;
	uint32_t flags;
	void *_request;
	union { void (*send)(void *, ucs_status_t, void *); } cb;
	uint64_t _datatype;
	void *user_data;
	void *_reply_buffer;
	ucs_memory_type_t memory_type;
	void *_recv_info;
	ucp_mem_h memh;
	uint64_t _spare[8];
} ucp_request_param_t;

#endif
