/* This is the MPI baseline for `sluice bench allreduce`. The ranks sum BYTES of float32, out of place. */
#include "mpi_baseline.h"

static int count;
static float *src, *dst;

/* The terms are small whole numbers, so their sum is exact in any order. */
static float term(int of_rank, int i) { return (float)(pattern((size_t)i) + of_rank + 1); }

static void reset(void) { memset(dst, 0, (size_t)count * sizeof *dst); }

static double batch(long rounds)
{
    double start = start_batch();
    for (long left = rounds; left > 0; left--)
        MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return end_collective_batch(start);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    if (argc != 3)
        fail("usage: mpirun -n RANKS mpi_allreduce BYTES SECONDS");
    count = parse_floats(argv[1]);
    src = allocate((size_t)count * sizeof *src);
    dst = allocate((size_t)count * sizeof *dst);
    for (int i = 0; i < count; i++)
        src[i] = term(rank, i);

    double rate = rounds_per_second(batch, reset, parse_seconds(argv[2]));
    for (int i = 0; i < count; i++)
        if (dst[i] != (term(0, i) + term(ranks - 1, i)) * (float)ranks / 2)
            fail("element %d of the sum is wrong", i);
    return leave_job(rate);
}
