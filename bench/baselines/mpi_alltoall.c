/* This is the MPI baseline for `sluice bench alltoall`. Every rank sends BYTES to every rank. */
#include "mpi_baseline.h"

static size_t bytes;
static unsigned char *out, *in;

/* Returns the offset in the pattern of the bytes that one rank sends to another. */
static size_t first_of(int from, int to) { return ((size_t)from * (size_t)ranks + (size_t)to) * bytes; }

static void reset(void)
{
    for (int other = 0; other < ranks; other++) {
        fill(out + (size_t)other * bytes, bytes, first_of(rank, other));
        invalidate(in + (size_t)other * bytes, bytes, first_of(other, rank));
    }
}

static double batch(long exchanges)
{
    double start = start_batch();
    for (long left = exchanges; left > 0; left--)
        MPI_Alltoall(out, (int)bytes, MPI_BYTE, in, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    return end_collective_batch(start);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    if (argc != 3)
        fail("usage: mpirun -n RANKS mpi_alltoall BYTES SECONDS");
    bytes = (size_t)parse_count(argv[1]);
    out = allocate(bytes * (size_t)ranks);
    in = allocate(bytes * (size_t)ranks);

    reset();
    double rate = rounds_per_second(batch, reset, parse_seconds(argv[2]));
    for (int other = 0; other < ranks; other++)
        verify(in + (size_t)other * bytes, bytes, first_of(other, rank));
    return leave_job(rate);
}
