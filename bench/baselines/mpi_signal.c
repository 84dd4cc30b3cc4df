/*
 * This is the MPI baseline for `sluice bench signal`. Rank 0 sends 8 bytes, and rank 1 sends them back.
 *
 * MPI has no put that tells its destination, so this uses a send and a receive.
 */
#include "mpi_baseline.h"

static uint64_t sent, received;

static double batch(long round_trips)
{
    double start = start_batch();
    for (long left = round_trips; left > 0; left--) {
        sent++;
        if (rank == 0)
            MPI_Send(&sent, 1, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&received, 1, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(&received, 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD);
    }
    return end_batch(start);
}

int main(int argc, char **argv)
{
    join_job(&argc, &argv);
    if (ranks != 2 || argc != 2)
        fail("usage: mpirun -n 2 mpi_signal SECONDS");
    double rate = rounds_per_second(batch, NULL, parse_seconds(argv[1]));
    if (received != sent)
        fail("the last message did not arrive intact");
    return leave_job(rate);
}
