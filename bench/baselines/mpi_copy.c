/*
 * This is the MPI baseline for `sluice bench copy` and `sluice bench face`, for two ranks:
 *
 *     mpi_copy send|put BYTES WINDOW SECONDS
 *     mpi_copy send|put x|y SECONDS
 *
 * In the first form, rank 0 moves WINDOW messages of BYTES each, and each message has its own part of both ranks'
 * buffers. In the second form, it uses a datatype to move the last face of a cube of 256x256x256 doubles to the first
 * face of rank 1's cube. A Sluice copy is complete when its bytes are visible at the destination. To match that, a
 * window of sends is complete when rank 1 acknowledges it, and a window of puts is complete when it is flushed.
 *
 * The program gives MPI its fastest case. Receives are posted before their sends and have no wildcards, one empty
 * message acknowledges a whole window, the buffers are aligned, and MPI allocates the memory for puts itself.
 */
#include "mpi_baseline.h"

enum { SENDER, RECEIVER };
enum { TAG_DATA, TAG_ACK };
enum { SIDE = 256, ROW_BYTES = SIDE * sizeof(double), FACE_BYTES = SIDE * ROW_BYTES };

/* A message consists of contiguous runs of bytes. In a window of several, each is one run and they are adjacent. */
static struct {
    int runs, run_bytes;
    size_t stride_bytes, source_offset;
    int count; /* The number of elements of `type`. */
    MPI_Datatype type;
} message;

static int window;
static unsigned char *buffer;
static MPI_Request *requests;
static MPI_Win rma_window;

static size_t offset_of(int i) { return (size_t)message.run_bytes * (size_t)i; }

static unsigned char *source(int i) { return buffer + message.source_offset + offset_of(i); }

static void post_receives(void)
{
    for (int i = 0; i < window; i++)
        MPI_Irecv(buffer + offset_of(i), message.count, message.type, SENDER, TAG_DATA, MPI_COMM_WORLD, &requests[i]);
}

static void receive_window(bool is_last)
{
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    if (!is_last) /* Post them before the acknowledgement, so that no message arrives unexpected. */
        post_receives();
    MPI_Send(NULL, 0, MPI_BYTE, SENDER, TAG_ACK, MPI_COMM_WORLD);
}

static void send_window(void)
{
    for (int i = 0; i < window; i++)
        MPI_Isend(source(i), message.count, message.type, RECEIVER, TAG_DATA, MPI_COMM_WORLD, &requests[i]);
    MPI_Irecv(NULL, 0, MPI_BYTE, RECEIVER, TAG_ACK, MPI_COMM_WORLD, &requests[window]);
    MPI_Waitall(window + 1, requests, MPI_STATUSES_IGNORE);
}

static double send_batch(long windows)
{
    if (rank == RECEIVER)
        post_receives();
    double start = start_batch();
    for (long left = windows; left > 0; left--) {
        if (rank == SENDER)
            send_window();
        else
            receive_window(left == 1);
    }
    return end_batch(start);
}

static double put_batch(long windows)
{
    MPI_Win_lock_all(MPI_MODE_NOCHECK, rma_window);
    double start = start_batch();
    for (long left = windows; rank == SENDER && left > 0; left--) {
        for (int i = 0; i < window; i++)
            MPI_Put(source(i), message.count, message.type, RECEIVER, (MPI_Aint)offset_of(i), message.count, message.type, rma_window);
        MPI_Win_flush(RECEIVER, rma_window);
    }
    double seconds = end_batch(start);
    MPI_Win_sync(rma_window);
    MPI_Win_unlock_all(rma_window);
    return seconds;
}

static void reset(void)
{
    for (size_t run = 0; run < (size_t)message.runs; run++) {
        if (rank == SENDER)
            fill(source(0) + run * message.stride_bytes, offset_of(window), run * offset_of(window));
        else
            invalidate(buffer + run * message.stride_bytes, offset_of(window), run * offset_of(window));
    }
}

/* Returns the size of a rank's buffer. */
static size_t describe_face(bool is_x)
{
    window = 1;
    message.runs = is_x ? SIDE * SIDE : SIDE;
    message.run_bytes = is_x ? (int)sizeof(double) : ROW_BYTES;
    message.stride_bytes = is_x ? ROW_BYTES : FACE_BYTES;
    message.source_offset = offset_of(SIDE - 1);
    message.count = 1;
    MPI_Type_create_hvector(message.runs, is_x ? 1 : SIDE, (MPI_Aint)message.stride_bytes, MPI_DOUBLE, &message.type);
    MPI_Type_commit(&message.type);
    return (size_t)SIDE * FACE_BYTES;
}

static size_t describe_contiguous(int bytes, int in_flight)
{
    window = in_flight;
    message.runs = 1;
    message.run_bytes = message.count = bytes;
    message.type = MPI_BYTE;
    return offset_of(window);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    bool is_face = argc == 4 && (strcmp(argv[2], "x") == 0 || strcmp(argv[2], "y") == 0);
    if (ranks != 2 || (argc != 5 && !is_face) || (strcmp(argv[1], "send") != 0 && strcmp(argv[1], "put") != 0))
        fail("usage: mpirun -n 2 mpi_copy send|put (BYTES WINDOW | x | y) SECONDS");
    bool is_put = strcmp(argv[1], "put") == 0;
    size_t bytes = is_face ? describe_face(*argv[2] == 'x') : describe_contiguous(parse_count(argv[2]), parse_count(argv[3]));
    requests = allocate(((size_t)window + 1) * sizeof(MPI_Request)); /* One for the acknowledgement. */
    if (is_put)
        MPI_Win_allocate((MPI_Aint)bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &buffer, &rma_window);
    else
        buffer = allocate(bytes);

    reset();
    double rate = window * rounds_per_second(is_put ? put_batch : send_batch, reset, parse_seconds(argv[argc - 1]));
    for (size_t run = 0; rank == RECEIVER && run < (size_t)message.runs; run++)
        verify(buffer + run * message.stride_bytes, offset_of(window), run * offset_of(window));
    if (is_put)
        MPI_Win_free(&rma_window);
    return leave_job(rate);
}
