/*
 * This is the MPI baseline for `sluice bench broadcast`. It broadcasts BYTES of float32.
 *
 * The next rank is the root of the next broadcast, so that no root can run ahead of the others.
 */
#include "mpi_baseline.h"

static int count, root;
static unsigned char *buffer;

static size_t bytes(void) { return (size_t)count * sizeof(float); }

/* Leaves the data only on the next root. */
static void reset(void) { (rank == root ? fill : invalidate)(buffer, bytes(), 0); }

static double batch(long rounds)
{
    double start = start_batch();
    for (long left = rounds; left > 0; left--) {
        MPI_Bcast(buffer, count, MPI_FLOAT, root, MPI_COMM_WORLD);
        root = (root + 1) % ranks;
    }
    return end_collective_batch(start);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    if (argc != 3)
        fail("usage: mpirun -n RANKS mpi_broadcast BYTES SECONDS");
    count = parse_floats(argv[1]);
    buffer = allocate(bytes());

    memset(buffer, 1, bytes());
    double rate = rounds_per_second(batch, reset, parse_seconds(argv[2]));
    verify(buffer, bytes(), 0);
    return leave_job(rate);
}
