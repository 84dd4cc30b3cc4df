/*
 * This is the UCX baseline for `sluice bench copy` and `sluice bench pingpong`. It uses UCP:
 *
 *     ucx put|am BYTES WINDOW SECONDS
 *     ucx pingpong SECONDS
 *
 * It forks into a sender and a receiver, each spinning on a CPU of its own. Unlike
 * ucx_perftest, it gives each copy of a window its own buffers, waits until the whole
 * window is visible at the receiver, and verifies the data. A window of puts ends with a
 * flush, and a window of active messages ends with one empty reply.
 *
 * The receiver does all its work in UCX's callbacks, which is the quickest way.
 */
#include "baseline.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

/* The kinds of active message. The receiver sends AM_REPLY after each AM_PING, AM_RESET and window of AM_DATA. */
enum { AM_DATA, AM_PING, AM_RESET, AM_FINISH, AM_REPLY, AM_KINDS };
enum { MAX_BLOB_BYTES = 1 << 16 };

static size_t bytes = 1, window = 1;
static unsigned char *buffer;
/* The header of each AM_DATA message is its index in the window. Headers must stay valid until they are sent. */
static uint32_t *indices;

/* A socket to the other process, used only during start-up and shutdown. */
static int control;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_mem_h registration;
static ucp_rkey_h remote_key;
static uint64_t remote_buffer;

static size_t arrived;
static bool replied, finished;

static const ucp_request_param_t PLAIN = {0};

static void must(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        fail("%s: %s", what, ucs_status_string(status));
}

/* Releases a request without waiting for it. The operation still completes. */
static void release_request(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    else
        must(UCS_PTR_STATUS(request), "starting an operation");
}

static void complete(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS)
            ucp_worker_progress(worker);
        must(ucp_request_check_status(request), "completing an operation");
    }
    release_request(request);
}

static void send_empty(unsigned kind) { release_request(ucp_am_send_nbx(endpoint, kind, NULL, 0, NULL, 0, &PLAIN)); }

/* The receiver. */

static void count_arrival(void)
{
    if (++arrived == window) {
        arrived = 0;
        send_empty(AM_REPLY);
    }
}

static void on_fetched(void *request, ucs_status_t status, size_t length, void *unused)
{
    must(status, "receiving");
    ucp_request_free(request);
    count_arrival();
}

static ucs_status_t on_data(void *unused, const void *header, size_t header_bytes, void *data, size_t length,
                            const ucp_am_recv_param_t *param)
{
    uint32_t index;
    memcpy(&index, header, sizeof index);
    unsigned char *part = buffer + index * bytes;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        memcpy(part, data, length);
        count_arrival();
        return UCS_OK;
    }
    ucp_request_param_t fetch = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv_am = on_fetched,
        .memh = registration,
    };
    ucs_status_ptr_t request = ucp_am_recv_data_nbx(worker, data, part, length, &fetch);
    if (UCS_PTR_IS_ERR(request))
        must(UCS_PTR_STATUS(request), "receiving");
    return UCS_INPROGRESS;
}

static ucs_status_t on_empty(void *kind, const void *header, size_t header_bytes, void *data, size_t length,
                             const ucp_am_recv_param_t *param)
{
    switch ((uintptr_t)kind) {
    case AM_REPLY:
        replied = true;
        return UCS_OK;
    case AM_RESET:
        invalidate(buffer, bytes * window, 0);
        break;
    case AM_FINISH:
        finished = true;
        return UCS_OK;
    }
    send_empty(AM_REPLY);
    return UCS_OK;
}

/* The sender. */

static void await_reply(void)
{
    while (!replied)
        ucp_worker_progress(worker);
    replied = false;
}

static void ask(unsigned kind)
{
    send_empty(kind);
    await_reply();
}

static void reset(void) { ask(AM_RESET); }

static double put_batch(long windows)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration};
    double start = now();
    for (long left = windows; left > 0; left--) {
        for (size_t offset = 0; offset < window * bytes; offset += bytes)
            release_request(ucp_put_nbx(endpoint, buffer + offset, bytes, remote_buffer + offset, remote_key, &param));
        complete(ucp_ep_flush_nbx(endpoint, &PLAIN));
    }
    return now() - start;
}

static double message_batch(long windows)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration};
    double start = now();
    for (long left = windows; left > 0; left--) {
        for (size_t i = 0; i < window; i++)
            release_request(ucp_am_send_nbx(endpoint, AM_DATA, &indices[i], sizeof indices[i], buffer + i * bytes, bytes, &param));
        await_reply();
    }
    return now() - start;
}

static double pingpong_batch(long round_trips)
{
    double start = now();
    for (long left = round_trips; left > 0; left--)
        ask(AM_PING);
    return now() - start;
}

/* Start-up and shutdown. */

/* Sends some bytes to the other process, and returns the bytes that it sent. They are valid until the next call. */
static const void *swap(const void *own, size_t length)
{
    static _Alignas(uint64_t) char other[MAX_BLOB_BYTES];
    if (send(control, own, length, MSG_NOSIGNAL) != (ssize_t)length || recv(control, other, sizeof other, 0) <= 0)
        fail("the other process has gone");
    return other;
}

static void start_worker(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA | UCP_FEATURE_AM};
    must(ucp_init(&params, NULL, &context), "starting UCX");
    ucp_worker_params_t single = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = UCS_THREAD_MODE_SINGLE};
    must(ucp_worker_create(context, &single, &worker), "creating a worker");
    for (unsigned kind = 0; kind < AM_KINDS; kind++) {
        ucp_am_handler_param_t handler = {
            .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            .id = kind,
            .cb = kind == AM_DATA ? on_data : on_empty,
            .arg = (void *)(uintptr_t)kind,
        };
        must(ucp_worker_set_am_recv_handler(worker, &handler), "setting a handler");
    }
}

/* UCX allocates the buffer, since only then can a peer on this machine map it. */
static void allocate_buffer(void)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = bytes * window,
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    must(ucp_mem_map(context, &params, &registration), "allocating the buffer");
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    must(ucp_mem_query(registration, &attributes), "finding the buffer");
    buffer = attributes.address;
    indices = allocate(window * sizeof *indices);
    for (uint32_t i = 0; i < window; i++)
        indices[i] = i;
}

static void connect_to_other(void)
{
    ucp_address_t *address;
    size_t length;
    must(ucp_worker_get_address(worker, &address, &length), "finding the worker's address");
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = swap(address, length)};
    must(ucp_ep_create(worker, &params, &endpoint), "connecting");
    ucp_worker_release_address(worker, address);

    void *key;
    must(ucp_rkey_pack(context, registration, &key, &length), "packing the buffer's key");
    must(ucp_ep_rkey_unpack(endpoint, swap(key, length), &remote_key), "unpacking the other buffer's key");
    ucp_rkey_buffer_release(key);
    memcpy(&remote_buffer, swap(&buffer, sizeof buffer), sizeof buffer);
}

/* Neither side makes progress after this, so neither sees the other's connections close. */
static void stop_worker(void)
{
    swap("", 1);
    ucp_rkey_destroy(remote_key);
    ucp_worker_destroy(worker);
    ucp_mem_unmap(context, registration);
    ucp_cleanup(context);
}

/* The sender would otherwise spin forever if the receiver failed. */
static void on_child_exit(int signal)
{
    int status;
    if (waitpid(-1, &status, WNOHANG) > 0 && status != 0)
        _exit(EXIT_FAILURE);
}

static bool fork_receiver(void)
{
    int ends[2];
    signal(SIGCHLD, on_child_exit);
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        fail("cannot start the receiver: %s", strerror(errno));
    bool is_receiver = child == 0;
    if (is_receiver)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    control = ends[is_receiver];
    close(ends[!is_receiver]);
    bind_to_cpu(is_receiver);
    return is_receiver;
}

int main(int argc, char **argv)
{
    bool is_copy = argc == 5 && (strcmp(argv[1], "put") == 0 || strcmp(argv[1], "am") == 0);
    if (!is_copy && !(argc == 3 && strcmp(argv[1], "pingpong") == 0))
        fail("usage: ucx (put|am BYTES WINDOW | pingpong) SECONDS");
    double (*batch)(long) = pingpong_batch;
    if (is_copy) {
        bytes = (size_t)parse_count(argv[2]);
        window = (size_t)parse_count(argv[3]);
        batch = strcmp(argv[1], "put") == 0 ? put_batch : message_batch;
    }
    double seconds = parse_seconds(argv[argc - 1]);

    bool is_receiver = fork_receiver();
    start_worker();
    allocate_buffer();
    connect_to_other();
    if (is_receiver) {
        while (!finished)
            ucp_worker_progress(worker);
        if (is_copy)
            verify(buffer, bytes * window, 0);
        stop_worker();
        return EXIT_SUCCESS;
    }
    fill(buffer, bytes * window, 0);
    double rate = (double)window * rounds_per_second(batch, is_copy ? reset : NULL, seconds);
    complete(ucp_am_send_nbx(endpoint, AM_FINISH, NULL, 0, NULL, 0, &PLAIN));
    stop_worker(); /* Returns only if the receiver found its data intact. */
    print_rate(rate);
    wait(NULL);
    return EXIT_SUCCESS;
}
